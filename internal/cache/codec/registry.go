package codec

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// A registeredType is a concrete type that an interface may hold.
type registeredType struct {
	typ     reflect.Type
	id      uint64                // a hash of its name and shape, so that a reader with another definition misses
	getPlan func() (*plan, error) // compiled on first use, since its fields' types may be registered later
}

var (
	registeredByType sync.Map // reflect.Type to *registeredType
	registeredByID   sync.Map // uint64 to *registeredType
)

// Register implements larder.Register.
func Register[T any]() {
	t := reflect.TypeFor[T]()
	if t.Kind() == reflect.Interface {
		panic(fmt.Sprintf("larder: Register: %s is an interface; register each concrete type that implements it", t))
	}
	r := &registeredType{
		typ:     t,
		id:      xxhash.Sum64String(indirectType(t).PkgPath()+" "+t.String()) ^ Shape[T](),
		getPlan: sync.OnceValues(func() (*plan, error) { return compile(t) }),
	}
	if other, _ := registeredByID.LoadOrStore(r.id, r); other.(*registeredType).typ != t {
		panic(fmt.Sprintf("larder: Register: two types have the name %s and the same fields; rename one", t))
	}
	registeredByType.LoadOrStore(t, r)
}

// listImplementations returns the registered types that implement the interface t.
func listImplementations(t reflect.Type) []reflect.Type {
	var types []reflect.Type
	for key := range registeredByType.Range {
		types = append(types, key.(reflect.Type))
	}
	return slices.DeleteFunc(types, func(concrete reflect.Type) bool { return !concrete.Implements(t) })
}

// planInterface plans an interface that is not an element of type any. Inside a struct that marshals itself, it is
// left to that struct's methods, which may handle types that are not registered.
func (c *compiler) planInterface(p *plan, path place) error {
	p.kind = kindAny
	if path.marshaler == nil && p.typ.NumMethod() == 0 {
		return nil
	}
	implementations := listImplementations(p.typ)
	if path.marshaler != nil || len(implementations) == 0 {
		return refuse(path, "is an interface that no registered type implements",
			"call larder.Register for each concrete type before New (for a protobuf message, use larderproto.NewCodec)")
	}
	for _, concrete := range implementations {
		c.later = append(c.later, func() error {
			_, err := c.plan(concrete, path.in(".("+concrete.String()+")"))
			return err
		})
	}
	return nil
}
