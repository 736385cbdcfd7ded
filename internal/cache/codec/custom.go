package codec

import (
	"fmt"
	"reflect"
)

// Custom is an encoding that the user supplies: see larder.Codec.
type Custom[V any] = interface {
	Name() string
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// Verified wraps a Custom codec, so that a value that it changes, or a panic, is an error.
type Verified[V any] struct{ custom Custom[V] }

// NewVerified wraps custom. It fails if custom is known to lose a part of every V.
func NewVerified[V any](custom Custom[V]) (*Verified[V], error) {
	if _, isJSON := custom.(JSON[V]); isJSON {
		if err := checkJSONType(reflect.TypeFor[V]()); err != nil {
			return nil, err
		}
	}
	return &Verified[V]{custom}, nil
}

// Encode appends the encoding of v to dst, and returns the value that decoding it gives.
// It fails unless that value equals v.
func (c *Verified[V]) Encode(dst []byte, v V) (encoded []byte, decoded V, err error) {
	defer c.recoverPanic(&err)
	data, err := c.custom.Marshal(v)
	if err != nil {
		return nil, decoded, fmt.Errorf("codec %q: Marshal: %w", c.custom.Name(), err)
	}
	if decoded, err = c.Decode(string(data)); err != nil {
		return nil, decoded, err
	}
	if path, found := c.findDifference(&v, &decoded); found {
		return nil, decoded, fmt.Errorf("codec %q: %s%s differs after Marshal and Unmarshal: use the built-in encoding, "+
			"or give the codec an Equal method if the difference is intended", c.custom.Name(), reflect.TypeFor[V](), path)
	}
	return append(dst, data...), decoded, nil
}

// Decode returns the value in src. The codec gets its own copy of the bytes, and may keep it.
func (c *Verified[V]) Decode(src string) (v V, err error) {
	defer c.recoverPanic(&err)
	if v, err = c.custom.Unmarshal([]byte(src)); err != nil {
		return v, fmt.Errorf("codec %q: Unmarshal: %w", c.custom.Name(), err)
	}
	return v, nil
}

// Clone copies v, which came from Encode or Decode, by marshalling and unmarshalling it.
func (c *Verified[V]) Clone(v V) (clone V, err error) {
	defer c.recoverPanic(&err)
	data, err := c.custom.Marshal(v)
	if err != nil {
		return clone, fmt.Errorf("codec %q: Marshal: %w", c.custom.Name(), err)
	}
	return c.Decode(string(data)) // data may be v's own memory
}

func (c *Verified[V]) findDifference(original, decoded *V) (path string, found bool) {
	if comparer, ok := c.custom.(interface{ Equal(a, b V) bool }); ok {
		return "", !comparer.Equal(*original, *decoded)
	}
	return findDifference(reflect.ValueOf(original).Elem(), reflect.ValueOf(decoded).Elem())
}

func (c *Verified[V]) recoverPanic(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("codec %q panicked: %v", c.custom.Name(), r)
	}
}
