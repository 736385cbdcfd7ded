package cache

import (
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/larder-go/larder/internal/cache/codec"
)

// Codec is identical to larder.Codec, which documents it.
type Codec[V any] = codec.Custom[V]

// values encodes, copies and measures a cache's values, with the user's codec
// or the built-in one.
type values[V any] struct {
	custom *codec.Verified[V]
	native *codec.Type[V] // nil if only the user's codec can handle V
	shape  uint64
	shared bool // assignment is all the copying that a value needs
}

func newValues[V any](custom Codec[V], immutable bool) (values[V], error) {
	native, err := codec.For[V]()
	vs := values[V]{native: native, shape: codec.Shape[V](), shared: immutable || codec.Flat[V]()}
	if custom == nil {
		return vs, err
	}
	vs.shape ^= xxhash.Sum64String("codec " + custom.Name())
	vs.custom, err = codec.NewVerified(custom)
	return vs, err
}

// adopt puts into *own a version of a loader's value that the loader cannot edit
// later, and appends its encoding to buf.
func (vs *values[V]) adopt(own *V, v V, buf []byte) (encoded []byte, err error) {
	if vs.custom != nil {
		encoded, *own, err = vs.custom.Encode(buf, v)
		return encoded, err
	}
	*own = v
	if encoded, err = vs.native.Append(buf, own); err != nil {
		return nil, err
	}
	// Unlike Clone, decoding also copies strings, which may be substrings of much larger ones.
	*own = *new(V)
	return encoded, vs.native.Decode(string(encoded[len(buf):]), own)
}

func (vs *values[V]) decode(encoded string, v *V) (err error) {
	if vs.custom == nil {
		return vs.native.Decode(encoded, v)
	}
	*v, err = vs.custom.Decode(encoded)
	return err
}

// copy returns a value that the caller may edit.
func (vs *values[V]) copy(v *V) (V, error) {
	if vs.shared {
		return *v, nil
	}
	if vs.native != nil {
		if clone, err := vs.native.Clone(v); err == nil || vs.custom == nil {
			return clone, err
		}
	}
	return vs.custom.Clone(*v)
}

// size returns about how much memory v takes.
func (vs *values[V]) size(v *V, encoded int) int {
	if vs.native != nil {
		return vs.native.Size(v)
	}
	return int(unsafe.Sizeof(*v)) + 2*encoded
}
