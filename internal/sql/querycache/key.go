package querycache

import (
	"crypto/sha256"
	"database/sql/driver"
	"encoding/binary"
	"math"
	"reflect"
	"time"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// MaxPointerDepth bounds the pointers and slices that are followed in one argument or scan destination.
const MaxPointerDepth = 8

// resultKey is a digest of the session, the text and the arguments, so that none of them is readable in Redis.
type resultKey [sha256.Size]byte

// keyOf returns false if an argument cannot be part of a key.
func (p *plan) keyOf(r Request) (resultKey, bool) {
	var buffer [256]byte
	b := append(buffer[:0], p.digest[:]...)
	b = appendBool(b, r.Prepared != nil) // MySQL answers a prepared statement in other types
	b = append(b, r.Protocol)
	for _, arg := range r.Args {
		var ok bool
		if b, ok = p.appendArgument(appendText(b, arg.Name), arg.Value, 0); !ok {
			return resultKey{}, false
		}
	}
	return sha256.Sum256(b), true
}

// appendArgument encodes v so that two arguments are encoded alike only if the driver sends them alike.
func (p *plan) appendArgument(b []byte, v any, depth int) ([]byte, bool) {
	switch v := v.(type) {
	case nil:
		return append(b, '0'), true
	case int:
		return binary.AppendVarint(append(b, 'i'), int64(v)), true
	case int32:
		return binary.AppendVarint(append(b, 'j'), int64(v)), true
	case int64:
		return binary.AppendVarint(append(b, 'I'), v), true
	case string:
		return appendText(append(b, 's'), v), !sqltext.NamesTime(v, p.Catalog.Engine)
	case []byte:
		return appendText(appendBool(append(b, 'b'), v == nil), v), len(v) > sqltext.MaxTimeLength || !sqltext.NamesTime(string(v), p.Catalog.Engine)
	case time.Time:
		zone, _ := v.Zone()
		return appendText(append(v.AppendFormat(append(b, 't'), "2006-01-02 15:04:05.999999999Z07:00:00"), 0), zone), true
	}
	value := reflect.ValueOf(v)
	t := value.Type()
	b = appendText(appendText(append(b, 'T'), t.PkgPath()), t.String())
	nilable := t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice
	if b = appendBool(b, nilable && value.IsNil()); nilable && value.IsNil() {
		return b, true
	}
	if depth == MaxPointerDepth {
		return b, false
	}
	if valuer, ok := v.(driver.Valuer); ok {
		plain, err := valuer.Value()
		if err != nil {
			return b, false
		}
		return p.appendArgument(b, plain, depth+1)
	}
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return appendBool(b, value.Bool()), true
	case value.CanInt():
		return binary.AppendVarint(b, value.Int()), true
	case value.CanUint():
		return binary.AppendUvarint(b, value.Uint()), true
	case value.CanFloat():
		return binary.AppendUvarint(b, math.Float64bits(value.Float())), true
	case kind == reflect.String:
		return p.appendArgument(b, value.String(), depth+1)
	case kind == reflect.Pointer:
		return p.appendArgument(b, value.Elem().Interface(), depth+1)
	case kind == reflect.Slice, kind == reflect.Array:
		b, ok := binary.AppendUvarint(b, uint64(value.Len())), true
		for i := 0; i < value.Len() && ok; i++ {
			b, ok = p.appendArgument(b, value.Index(i).Interface(), depth+1)
		}
		return b, ok
	}
	return b, false
}

func appendText[T string | []byte](b []byte, s T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}
