package codec

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"
)

// labels has private state that its text form keeps, unless a label holds a comma, and its JSON form always keeps.
type labels struct{ names []string }

func (l labels) MarshalText() ([]byte, error) { return []byte(strings.Join(l.names, ",")), nil }
func (l *labels) UnmarshalText(b []byte) error {
	l.names = strings.Split(string(b), ",")
	return nil
}
func (l labels) MarshalJSON() ([]byte, error)  { return json.Marshal(l.names) }
func (l *labels) UnmarshalJSON(b []byte) error { return json.Unmarshal(b, &l.names) }

// rounded loses its cents, and cannot marshal some amounts at all.
type rounded struct{ cents *int }

func (r rounded) MarshalText() ([]byte, error) {
	switch *r.cents {
	case -1:
		return nil, errors.New("negative")
	case -2:
		panic("very negative")
	}
	return []byte(strconv.Itoa(*r.cents / 100)), nil
}

func (r *rounded) UnmarshalText(b []byte) error {
	n, err := strconv.Atoi(string(b))
	r.cents = new(n * 100)
	return err
}

// noted embeds a marshaller, and has methods of its own that keep both fields.
type noted struct {
	time.Time
	note string
}

func (n noted) MarshalText() ([]byte, error) {
	return []byte(n.Format(time.RFC3339Nano) + " " + n.note), nil
}

func (n *noted) UnmarshalText(b []byte) error {
	at, note, _ := strings.Cut(string(b), " ")
	n.note = note
	return n.Time.UnmarshalText([]byte(at))
}

// memo remembers something that it can work out again, and says so with Equal. Its fields cannot be copied.
type memo struct {
	text  string
	upper func() string
}

func (m memo) Equal(other memo) bool         { return m.text == other.text }
func (m memo) MarshalText() ([]byte, error)  { return []byte(m.text), nil }
func (m *memo) UnmarshalText(b []byte) error { m.text = string(b); return nil }

// event has only exported fields, and marshals itself because one holds interfaces.
type event struct{ Causes []error }

func (e event) MarshalText() ([]byte, error) { return []byte(e.Causes[0].Error()), nil }
func (e *event) UnmarshalText(b []byte) error {
	e.Causes = []error{errors.New(string(b))}
	return nil
}

// member's text form omits a field that its Equal method does not compare.
type member struct{ id, passwordHash string }

func (m member) Equal(other member) bool       { return m.id == other.id }
func (m member) MarshalText() ([]byte, error)  { return []byte(m.id), nil }
func (m *member) UnmarshalText(b []byte) error { m.id = string(b); return nil }

// signed compares a pointer by identity, so a copy of its fields loses the sign. Its text form omits scratch.
type signed struct {
	sign    *bool
	scratch int
}

var negativeSign = new(true)

func (s signed) Equal(other signed) bool      { return s.sign == other.sign }
func (s signed) MarshalText() ([]byte, error) { return nil, nil }
func (s *signed) UnmarshalText([]byte) error  { s.sign = negativeSign; return nil }

// chain's text form omits the next link.
type chain struct{ next *chain }

func (chain) MarshalText() ([]byte, error) { return nil, nil }
func (*chain) UnmarshalText([]byte) error  { return nil }

func TestOwnMarshalling(t *testing.T) {
	assertRoundTrip(t, []event{{}, {[]error{errors.New("late")}}})
	assertEncodingFails(t, event{[]error{errors.New("kept"), errors.New("lost")}})
	assertRoundTrip(t, struct {
		labels
		Note string
	}{labels{[]string{"a"}}, "not lost to the inherited methods"})
	assertRoundTrip(t, labels{}, labels{[]string{"a", "b"}}, labels{[]string{"a,b"}})
	assertRoundTrip(t, rounded{}, rounded{new(500)})
	assertRoundTrip(t, noted{time.Unix(5, 0).UTC(), "kept"})
	if got := makeCopies(t, memo{"a", func() string { return "A" }})["decoded"]; got.text != "a" {
		t.Errorf("got %v", got)
	}
}

func TestFieldsAreCopiedWhereMarshallingWouldChangeThem(t *testing.T) {
	assertRoundTrip(t, rounded{new(550)}, rounded{new(-1)}, rounded{new(-2)})
	assertRoundTrip(t, []member{{"ada", "hash"}, {"bob", ""}})
	for method, result := range makeCopies(t, signed{negativeSign, 1}) {
		if result.sign != negativeSign {
			t.Errorf("%s: the sign is a copy", method)
		}
	}
	ring := &chain{}
	ring.next = ring
	assertEncodingFails(t, ring)
}
