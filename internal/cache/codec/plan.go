package codec

import (
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"time"
)

// kind says how a value is laid out and written.
type kind uint8

const (
	kindEmpty kind = iota
	kindBool
	kindInt8
	kindInt16
	kindInt32
	kindInt64
	kindUint8
	kindUint16
	kindUint32
	kindUint64
	kindFloat32
	kindFloat64
	kindString
	kindBytes
	kindByteArray
	kindArray
	kindStruct
	kindPointer
	kindSlice
	kindMap
	kindTime
	kindLocation
	kindBigInt
	kindMarshaled
	kindAny  // any interface
	kindLock // a mutex, which is copied unlocked
)

// A plan is what the encoder, decoder, copier and sizer need to know about one type.
type plan struct {
	kind    kind
	flat    bool
	size    uintptr
	least   int // bytes that any value takes when encoded, not counting what it points to; at least 1
	typ     reflect.Type
	length  int      // of an array
	key     *plan    // of a map
	elem    *plan    // of an array, pointer, slice or map
	fields  []field  // of a struct, with those of the structs in it
	formats []format // of a type that marshals itself
}

type field struct {
	offset uintptr
	kind   kind // plan.kind, a load nearer
	plan   *plan
}

var (
	timeType     = reflect.TypeFor[time.Time]()
	locationType = reflect.TypeFor[*time.Location]()
	bigIntType   = reflect.TypeFor[big.Int]()
	userinfoType = reflect.TypeFor[url.Userinfo]()
	addrType     = reflect.TypeFor[netip.Addr]()
)

// definedAs reports whether t is the struct type base, or is declared as in "type Date time.Time".
func definedAs(t, base reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(base)
}

// isDecimal recognises shopspring's Decimal, a *big.Int and an exponent that never change, without linking it.
func isDecimal(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 2 &&
		t.Field(0).PkgPath == "github.com/shopspring/decimal" &&
		t.Field(0).Type == reflect.PointerTo(bigIntType) && t.Field(1).Type.Kind() == reflect.Int32
}

// isMessage recognises a struct written by protoc-gen-go, without linking protobuf.
func isMessage(t reflect.Type) bool {
	return t.NumField() > 0 && t.Field(0).Type.Name() == "MessageState" &&
		t.Field(0).Type.PkgPath() == "google.golang.org/protobuf/internal/impl"
}

// isBookkeeping reports whether f, a field of t, is one that protobuf works out again when it is zero.
func isBookkeeping(t reflect.Type, f reflect.StructField) bool {
	return (f.Name == "state" || f.Name == "sizeCache") && isMessage(t)
}

func isLock(t reflect.Type) bool {
	return t == reflect.TypeFor[sync.Mutex]() || t == reflect.TypeFor[sync.RWMutex]()
}

// isHandle reports whether the unexported field f has a meaning only in this process, although its type may be plain:
// an address, or the internal state of the runtime, the operating system or protobuf.
func isHandle(f reflect.StructField) bool {
	root, _, _ := strings.Cut(f.PkgPath, "/")
	switch root {
	case "context", "internal", "os", "reflect", "runtime", "unique", "weak":
		return true
	}
	return f.Type.Kind() == reflect.Uintptr || strings.HasPrefix(f.PkgPath, "google.golang.org/protobuf/internal/")
}

func isFlat(t reflect.Type) bool {
	if t.Size() == 0 || t == locationType || definedAs(t, timeType) || definedAs(t, addrType) || isDecimal(t) {
		return true
	}
	if isLock(t) {
		return false
	}
	switch t.Kind() {
	case reflect.Array:
		return isFlat(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if !isFlat(t.Field(i).Type) {
				return false
			}
		}
		return true
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface, reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return false
	default:
		return true
	}
}

// A compiler plans what a type holds by value at once, and what it refers to later.
// A type can only contain itself by reference, so no plan is read before it is whole.
type compiler struct {
	plans     map[reflect.Type]*plan
	later     []func() error
	marshaled map[reflect.Type]bool // structs to be written by their own methods
	copied    reflect.Type          // a struct whose marshalling methods are ignored, or nil
}

// compile plans structs field by field wherever it can, whatever methods they have, since marshalling often leaves
// things out. Where it cannot, it starts again, leaving the nearest struct that has such methods to them.
func compile(t reflect.Type) (*plan, error) { return compileCopying(t, nil) }

// compileCopying is compile, except that it ignores the marshalling methods of the struct copied.
func compileCopying(t, copied reflect.Type) (*plan, error) {
	marshaled := map[reflect.Type]bool{}
	for {
		c := compiler{plans: map[reflect.Type]*plan{}, marshaled: marshaled, copied: copied}
		p, err := c.plan(t, place{text: t.String()})
		for i := 0; err == nil && i < len(c.later); i++ {
			err = c.later[i]()
		}
		r, refused := errors.AsType[refusalError](err)
		if !refused || r.marshaler == nil {
			return p, err
		}
		marshaled[r.marshaler] = true
	}
}

// A place is where in a type the compiler has got to.
type place struct {
	text      string       // such as "shop.Order.Lines[].Price"
	marshaler reflect.Type // the nearest struct around it that can marshal itself, or nil
}

func (p place) in(step string) place { return place{p.text + step, p.marshaler} }

type refusalError struct {
	place
	problem, fix string
}

func (r refusalError) Error() string {
	return fmt.Sprintf("%s %s, so a hit would not equal a miss: %s, or set Options.Codec", r.text, r.problem, r.fix)
}

func refuse(path place, problem, fix string) error { return refusalError{path, problem, fix} }

func (c *compiler) plan(t reflect.Type, path place) (*plan, error) {
	if p := c.plans[t]; p != nil {
		return p, nil
	}
	p := &plan{typ: t, size: t.Size(), flat: isFlat(t), least: 1}
	c.plans[t] = p
	var err error
	switch {
	case t == locationType:
		p.kind = kindLocation
	case definedAs(t, timeType):
		p.kind = kindTime
	case definedAs(t, bigIntType):
		p.kind = kindBigInt
	case isLock(t):
		p.kind = kindLock
	case t.Size() == 0:
		p.kind = kindEmpty
	default:
		err = c.byKind(p, path)
	}
	return p, err
}

var (
	signedBySize   = map[uintptr]kind{1: kindInt8, 2: kindInt16, 4: kindInt32, 8: kindInt64}
	unsignedBySize = map[uintptr]kind{1: kindUint8, 2: kindUint16, 4: kindUint32, 8: kindUint64}
)

func (c *compiler) byKind(p *plan, path place) error {
	switch t := p.typ; t.Kind() {
	case reflect.Bool:
		p.kind = kindBool
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		p.kind = signedBySize[p.size]
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		p.kind = unsignedBySize[p.size]
	case reflect.Float32:
		p.kind = kindFloat32
	case reflect.Float64:
		p.kind = kindFloat64
	case reflect.Complex64:
		return c.array(p, reflect.TypeFor[[2]float32](), path)
	case reflect.Complex128:
		return c.array(p, reflect.TypeFor[[2]float64](), path)
	case reflect.String:
		p.kind = kindString
	case reflect.Array:
		return c.array(p, t, path)
	case reflect.Struct:
		return c.structure(p, path)
	case reflect.Pointer:
		p.kind = kindPointer
		c.later = append(c.later, func() (err error) {
			p.elem, err = c.plan(t.Elem(), path)
			return err
		})
	case reflect.Slice:
		p.kind = kindSlice
		if t.Elem().Kind() == reflect.Uint8 {
			p.kind = kindBytes
		}
		c.later = append(c.later, func() error { return c.element(p, path) })
	case reflect.Map:
		p.kind = kindMap
		c.later = append(c.later, func() error { return c.entries(p, path) })
	case reflect.Interface:
		return c.planInterface(p, path)
	default:
		return refuse(path, fmt.Sprintf("is a %s, which cannot be stored", t.Kind()), "cache a type without it")
	}
	return nil
}

func (c *compiler) array(p *plan, t reflect.Type, path place) (err error) {
	p.kind, p.length = kindArray, t.Len()
	if t.Elem().Kind() == reflect.Uint8 {
		p.kind = kindByteArray
	}
	p.elem, err = c.plan(t.Elem(), path.in("[]"))
	p.least = p.length * p.elem.least
	return err
}

// element plans the elements of a slice or map. One of type any is accepted even in a struct that marshals itself.
func (c *compiler) element(p *plan, path place) (err error) {
	t := p.typ.Elem()
	if t.Kind() == reflect.Interface && t.NumMethod() == 0 {
		p.elem = &plan{kind: kindAny, typ: t, size: t.Size(), least: 1}
		return nil
	}
	p.elem, err = c.plan(t, path.in("[]"))
	return err
}

func (c *compiler) entries(p *plan, path place) (err error) {
	if !isFlat(p.typ.Key()) {
		return refuse(path, "has keys that hold a pointer or an interface", "key the map by a plain value")
	}
	if p.key, err = c.plan(p.typ.Key(), path.in("[key]")); err != nil {
		return err
	}
	return c.element(p, path)
}

func (c *compiler) structure(p *plan, path place) error {
	t, own := p.typ, formatsOf(p.typ)
	if c.marshaled[t] {
		p.kind, p.formats = kindMarshaled, appendFieldFormat(own, t)
		return nil
	}
	if own != nil && t != c.copied {
		path.marshaler = t
	}
	// A struct's own methods know whether its unexported fields can be copied, so they take precedence.
	if hasUnexportedData(t) && path.marshaler != nil && t != userinfoType && !isDecimal(t) {
		return refusalError{place: path} // compile starts again, and uses path.marshaler
	}
	least := 0
	for i := range t.NumField() {
		f := t.Field(i)
		if holdsNothing(f) || isBookkeeping(t, f) {
			continue
		}
		if !f.IsExported() && isHandle(f) {
			return refuse(path.in("."+f.Name), "is a handle that is valid only in this process", "cache the data that it refers to")
		}
		inner, err := c.plan(f.Type, path.in("."+f.Name))
		if err != nil {
			return err
		}
		least += inner.least
		if inner.kind != kindStruct {
			p.fields = append(p.fields, field{f.Offset, inner.kind, inner})
		}
		for _, g := range inner.fields {
			p.fields = append(p.fields, field{f.Offset + g.offset, g.kind, g.plan})
		}
	}
	if least > 0 {
		p.kind, p.least = kindStruct, least
	}
	return nil
}

func holdsNothing(f reflect.StructField) bool { return f.Name == "_" || f.Type.Size() == 0 }

// hasUnexportedData reports whether t has a field that only its own package can reach.
func hasUnexportedData(t reflect.Type) bool {
	for i := range t.NumField() {
		f := t.Field(i)
		if isBookkeeping(t, f) || isMessage(t) && f.Name == "unknownFields" {
			continue
		}
		if !isAccessible(f) && !holdsNothing(f) {
			return true
		}
	}
	return false
}

// isAccessible reports whether other packages can reach f's data. An embedded struct's exported fields are
// promoted, even if its own name is unexported.
func isAccessible(f reflect.StructField) bool {
	return f.IsExported() || f.Anonymous && indirectType(f.Type).Kind() == reflect.Struct
}

func indirectType(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// containsType reports whether matches is true of t, or of any type that t holds or refers to.
func containsType(t reflect.Type, matches func(reflect.Type) bool) bool {
	visited := map[reflect.Type]bool{}
	var visit func(reflect.Type) bool
	visit = func(t reflect.Type) bool {
		if visited[t] {
			return false
		}
		visited[t] = true
		if matches(t) {
			return true
		}
		switch t.Kind() {
		case reflect.Map:
			return visit(t.Key()) || visit(t.Elem())
		case reflect.Pointer, reflect.Slice, reflect.Array:
			return visit(t.Elem())
		case reflect.Struct:
			for f := range t.Fields() {
				if visit(f.Type) {
					return true
				}
			}
		}
		return false
	}
	return visit(t)
}
