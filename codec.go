package larder

import "github.com/larder-go/larder/internal/cache/codec"

// A Codec replaces the built-in encoding of a cache's values. It must be safe for concurrent use.
//
// Larder unmarshals each loaded value after marshalling it, and compares the two. If they are equal, every caller,
// the first included, gets the unmarshalled one. Otherwise the loader's value is returned uncached, and the first
// such failure is logged. A Codec with a method Equal(a, b V) bool replaces that comparison.
type Codec[V any] = interface {
	// Name identifies the encoding. Entries written under another name are misses.
	Name() string
	// Marshal must not change its argument.
	Marshal(V) ([]byte, error)
	Unmarshal([]byte) (V, error)
}

// JSON returns a Codec that uses encoding/json. [New] refuses it for a type with a field that JSON would drop:
// one that is unexported, is tagged json:"-", has the JSON name of another, or has a type that JSON cannot hold.
func JSON[V any]() Codec[V] { return codec.JSON[V]{} }

// Register lets cached values hold a T in an interface, such as a field of type any. Call it before [New], in every
// program that uses the cache: an entry that holds an unregistered type is a miss. T and *T are registered separately.
// A hit holds a copy, so do not register a pointer type whose values are compared by address, as sentinel errors are.
// Register panics if T is an interface type.
func Register[T any]() { codec.Register[T]() }
