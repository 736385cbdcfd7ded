package codec

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"time"
	"unsafe"
)

// dynamicSamples has a value of each type that an element of []any or map[K]any may hold: what encoding/json and
// SQL drivers produce, and what people write in literals. An element is written as 0 for nil, or its type's
// position here plus 1 and then its value, so this list may only grow at its end. A registered type is written as
// its id, which is far larger than these, and then its value.
var dynamicSamples = []any{
	false, "", float64(0), int64(0), map[string]any(nil), []any(nil), []byte(nil), time.Time{},
	0, int8(0), int16(0), int32(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0), float32(0),
	json.Number(""), json.RawMessage(nil), time.Duration(0), [16]byte{},
	[]string(nil), []int(nil), []int64(nil), []float64(nil), []bool(nil),
	[]map[string]any(nil), map[string]string(nil),
}

// dynamicPlans is not a sync.OnceValue, whose initializer would refer to itself through compile.
var dynamicPlans struct {
	once  sync.Once
	plans []*plan
}

// getDynamicPlans returns the plan of each of dynamicSamples.
func getDynamicPlans() []*plan {
	dynamicPlans.once.Do(func() {
		for _, sample := range dynamicSamples {
			p, err := compile(reflect.TypeOf(sample))
			if err != nil {
				panic(err) // the list is fixed, and tested
			}
			dynamicPlans.plans = append(dynamicPlans.plans, p)
		}
	})
	return dynamicPlans.plans
}

// findDynamicPlan returns the id and plan of a type that an interface holds.
func findDynamicPlan(t reflect.Type) (id uint64, p *plan, err error) {
	for i, p := range getDynamicPlans() {
		if p.typ == t {
			return uint64(i + 1), p, nil
		}
	}
	r, ok := registeredByType.Load(t)
	if !ok {
		return 0, nil, fmt.Errorf("an interface holds a %s, which is not registered: call larder.Register[%[1]s]()", t)
	}
	p, err = r.(*registeredType).getPlan()
	return r.(*registeredType).id, p, err
}

// findPlanByID is the inverse of findDynamicPlan. id is not 0.
func findPlanByID(id uint64) (*plan, error) {
	if plans := getDynamicPlans(); id <= uint64(len(plans)) {
		return plans[id-1], nil
	}
	if r, ok := registeredByID.Load(id); ok {
		return r.(*registeredType).getPlan()
	}
	return nil, errGarbage
}

// unbox copies the content of the interface box, which is not nil, into a variable.
func unbox(box reflect.Value) (id uint64, p *plan, variable reflect.Value, err error) {
	if id, p, err = findDynamicPlan(box.Elem().Type()); err == nil {
		variable, _ = p.variable()
		variable.Set(box.Elem())
	}
	return id, p, variable, err
}

func (e *encoder) encodeInterface(box reflect.Value) error {
	if box.IsNil() {
		e.uint(0)
		return nil
	}
	id, p, variable, err := unbox(box)
	if err != nil {
		return err
	}
	e.uint(id)
	return e.value(p, addressOf(variable))
}

func (d *decoder) decodeInterface(boxPlan *plan, ptr unsafe.Pointer) {
	id := d.uint()
	if id == 0 {
		return
	}
	p, err := findPlanByID(id)
	if err != nil || !p.typ.Implements(boxPlan.typ) || !d.claim(1, p.least) {
		d.fail(errGarbage)
		return
	}
	variable, address := p.variable()
	d.value(p, address)
	boxPlan.valueAt(ptr).Set(variable)
}

func (c *copier) copyInterface(box reflect.Value) error {
	if _, p, err := findDynamicPlan(box.Elem().Type()); err != nil || p.flat {
		return err
	}
	_, p, variable, _ := unbox(box)
	err := c.detach(p, addressOf(variable))
	box.Set(variable)
	return err
}
