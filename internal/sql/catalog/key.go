package catalog

import (
	"database/sql/driver"
	"encoding/hex"
	"math"
	"reflect"
	"strconv"
	"strings"
	"uuid"
)

// maxKeyLength is the length in bytes of the longest text that names a row.
const maxKeyLength = 1024

// OtherKeys is the canonical key of all rows whose own keys have no canonical form.
const OtherKeys = "\x00"

type keyKind uint8

const (
	unusable    keyKind = iota
	integerKey          // whole numbers
	exactKey            // text or bytes that are equal only if their bytes are, padding aside
	collatedKey         // text under a collation that may equate more, but among ASCII only by case
	uuidKey
	byteaKey // PostgreSQL's bytes; drivers disagree on whether a string is the bytes or their escaped form
)

// KeyColumn is a column, with the rules by which its values are compared.
type KeyColumn struct {
	Name      string
	Quoted    string // its name as SQL spells it
	Position  int    // among the table's columns
	Generated bool   // an insert that gives no value gets one, which the driver reports

	kind     keyKind
	binary   bool // it holds bytes, not text
	bits     int  // MySQL, which stores the nearest value that fits: an integer's size,
	unsigned bool
	length   int // and the longest text
}

// Collated reports whether a key with a canonical form may equal one that has none, as 'e' may equal 'é', or
// a bytea's bytes a string. A write by the first must then invalidate OtherKeys too.
func (k KeyColumn) Collated() bool { return k.kind == collatedKey || k.kind == byteaKey }

// ComparesExactlyWith reports whether two values that are equal in a join of k and other have one canonical form.
// A collation can equate values through a third that has none.
func (k KeyColumn) ComparesExactlyWith(other KeyColumn) bool {
	return k.kind == other.kind && k.kind != unusable && k.kind != collatedKey
}

// postgresKinds maps the names of PostgreSQL's types, without modifiers, to their kinds.
var postgresKinds = map[string]keyKind{
	"int2": integerKey, "int4": integerKey, "int8": integerKey, "smallint": integerKey, "int": integerKey, "integer": integerKey,
	"bigint": integerKey, "text": exactKey, "varchar": exactKey, "bpchar": exactKey, "uuid": uuidKey, "bytea": byteaKey,
}

// IsPreservedByCast reports whether a PostgreSQL cast to typeName keeps the canonical form of k's values, or fails.
func (k KeyColumn) IsPreservedByCast(typeName string) bool { return postgresKinds[typeName] == k.kind }

// FormatLiteral returns a MySQL literal that compares with k as value does, in every SQL mode and character set.
func (k KeyColumn) FormatLiteral(value any) (string, bool) {
	key, ok := k.Canonical(value)
	if !ok || k.kind == integerKey {
		return key, ok
	}
	if b, isBytes := Plain(value).([]byte); isBytes && k.binary {
		return "x'" + hex.EncodeToString(b) + "'", true
	}
	s, ok := Plain(value).(string)
	return "'" + s + "'", ok && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '\\' })
}

// GetSampleValue returns a value that has a canonical form in k, if any has.
func (k KeyColumn) GetSampleValue() any {
	switch k.kind {
	case uuidKey:
		return uuid.UUID{}.String()
	case byteaKey:
		return []byte{1}
	}
	return "1"
}

// FromUUID returns the argument by which a program stores id in k.
func (k KeyColumn) FromUUID(id uuid.UUID) any {
	if k.binary {
		return id[:]
	}
	return id.String()
}

// Canonical returns one spelling for all values that the database takes to be the same key. Different keys
// may share it. It returns false for a value of which it cannot be sure.
func (k KeyColumn) Canonical(value any) (string, bool) {
	if n, ok := value.(int); ok && k.kind == integerKey { // the usual case, without boxing it again
		return strconv.Itoa(n), true
	}
	value = Plain(value)
	if k.kind == integerKey {
		return canonicalInteger(value)
	}
	if k.kind == byteaKey {
		return canonicalBytea(value)
	}
	s, ok := value.(string)
	if b, isBytes := value.([]byte); isBytes {
		s, ok = string(b), true
		if k.kind == uuidKey && len(b) == 16 {
			s = hex.EncodeToString(b)
		}
	}
	if !ok || len(s) > maxKeyLength {
		return "", false
	}
	switch k.kind {
	case uuidKey:
		s = strings.ReplaceAll(strings.Trim(s, "{}"), "-", "")
		if _, err := hex.DecodeString(s); err != nil || len(s) != 32 {
			return "", false
		}
	case collatedKey:
		if strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
			return "", false
		}
	}
	return strings.ToLower(strings.TrimRight(s, " \x00")), true
}

// CanonicalOutput is Canonical for a value that PostgreSQL returned, perhaps as text.
func (k KeyColumn) CanonicalOutput(value any) (string, bool) {
	switch s, isText := value.(string); {
	case isText && k.kind == integerKey:
		value = Digits(s)
	case isText && k.kind == byteaKey:
		digits, isHex := strings.CutPrefix(s, `\x`) // false if bytea_output is escape
		if b, err := hex.DecodeString(digits); isHex && err == nil {
			value = b
		}
	}
	return k.Canonical(value)
}

// Stored is Canonical for a value that is being inserted, which the database may have to make fit.
func (k KeyColumn) Stored(value any) (string, bool) {
	key, ok := k.Canonical(value)
	switch {
	case !ok:
	case k.bits > 0 && k.unsigned:
		_, err := strconv.ParseUint(key, 10, k.bits)
		ok = err == nil
	case k.bits > 0:
		_, err := strconv.ParseInt(key, 10, k.bits)
		ok = err == nil
	case k.length > 0: // counts bytes for characters, to be safe
		ok = reflect.ValueOf(Plain(value)).Len() <= k.length
	}
	return key, ok
}

// Logged is Canonical for a value from MySQL's binary log, where every integer is signed and a UUID is
// in an order of the server's own.
func (k KeyColumn) Logged(value any) (string, bool) {
	if n, ok := Plain(value).(int64); ok && k.unsigned {
		value = uint64(n) & (math.MaxUint64 >> (64 - k.bits))
	}
	if k.kind == uuidKey {
		return "", false
	}
	return k.Canonical(value)
}

func canonicalBytea(value any) (string, bool) {
	b, ok := value.([]byte)
	if !ok || hex.EncodedLen(len(b)) > maxKeyLength {
		return "", false
	}
	return hex.EncodeToString(b), true
}

func canonicalInteger(value any) (string, bool) {
	const exact = 1 << 53 // MySQL may compare as floats, and beyond this several integers equal one float
	switch v := value.(type) {
	case int64:
		return strconv.FormatInt(v, 10), true
	case uint64:
		return strconv.FormatUint(v, 10), true
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < exact {
			return strconv.FormatInt(int64(v), 10), true
		}
	case Digits:
		if n, err := strconv.ParseInt(string(v), 10, 64); err == nil {
			return strconv.FormatInt(n, 10), true
		}
		return canonicalInteger(string(v))
	case string:
		whole, fraction, _ := strings.Cut(v, ".")
		if n, err := strconv.ParseInt(whole, 10, 64); err == nil && strings.Trim(fraction, "0") == "" && -exact < n && n < exact {
			return strconv.FormatInt(n, 10), true
		}
	}
	return "", false
}

// Digits is a number as SQL text spells it.
type Digits string

// Plain reduces an argument to nil, int64, uint64, float64, string or []byte, as a driver would.
// It returns other values, and those that a driver might send differently, as they are.
func Plain(value any) any {
	switch v := value.(type) {
	case nil, int64, uint64, float64, string, []byte, Digits:
		return value
	case int:
		return int64(v)
	case uuid.UUID:
		return v.String()
	}
	v := reflect.ValueOf(value)
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	if valuer, ok := value.(driver.Valuer); ok {
		if plain, err := valuer.Value(); err == nil && driver.IsValue(plain) {
			return plain
		}
		return value
	}
	switch {
	case v.Kind() == reflect.Pointer && v.Elem().Kind() != reflect.Pointer && v.Elem().Kind() != reflect.Interface:
		return Plain(v.Elem().Interface())
	case v.NumMethod() > 0: // pgx may send what one of its methods returns
		return value
	}
	return Underlying(v)
}

// Underlying is Plain without regard to methods.
func Underlying(v reflect.Value) any {
	switch {
	case v.CanInt():
		return v.Int()
	case v.CanUint():
		return v.Uint()
	case v.Kind() == reflect.String:
		return v.String()
	case (v.Kind() == reflect.Array || v.Kind() == reflect.Slice) && v.Type().Elem() == reflect.TypeFor[byte]():
		b := make([]byte, v.Len())
		reflect.Copy(reflect.ValueOf(b), v)
		return b
	}
	return v.Interface()
}

// JoinKey makes one key of its columns' canonical values.
func JoinKey(parts []string) string { return strings.Join(parts, "\x1f") }

// Accepts reports whether values of a Plain value's type can have a canonical form.
func (k KeyColumn) Accepts(value any) bool {
	switch value.(type) {
	case nil, string:
		return true
	case int64, uint64:
		return k.kind == integerKey
	case []byte:
		return k.kind != integerKey
	}
	return false
}
