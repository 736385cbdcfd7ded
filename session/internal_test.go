package session

import (
	"regexp"
	"strings"
	"testing"
)

// Remembers returns how many entries this process has read in the log of ended ids.
func (m *Manager[T]) Remembers() int {
	m.witness.mu.RLock()
	defer m.witness.mu.RUnlock()
	return len(m.witness.ended)
}

func FuzzCookie(f *testing.F) {
	f.Add(strings.Repeat("A", 26) + strings.Repeat("7", 26))
	f.Add(strings.Repeat("A", 25) + "{}" + strings.Repeat("7", 25))
	f.Add("")
	valid := regexp.MustCompile(`^[A-Z2-7]{52}$`)
	f.Fuzz(func(t *testing.T, text string) {
		var want id
		if valid.MatchString(text) {
			want = id{key: text[:26], secret: text[26:]}
		}
		if got, ok := parseID(text); got != want || ok != (want != id{}) {
			t.Fatalf("%q: got %+v and %v, want %+v", text, got, ok, want)
		}
	})
}
