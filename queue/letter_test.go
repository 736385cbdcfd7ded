package queue

import (
	"errors"
	"testing"
	"unicode/utf8"

	"github.com/larder-go/larder/internal/data"
)

func FuzzDeadLetter(f *testing.F) {
	f.Add(`1 ID 3 {"a": 1}`, "line one\nline \"two\"")
	f.Add("\"cause\"\n2 ID\n", "\xff")
	f.Fuzz(func(t *testing.T, message, cause string) {
		if l := parseLetter(message); l.Attempts < 0 {
			t.Fatalf("%q: %+v", message, l)
		}
		got := parseLetter(letter(message, errors.New(cause)))
		want := DeadLetter{Body: message, Error: cause}
		if e, ok := data.ParseEnvelope(message); ok {
			want.Body, want.Attempts = e.Body, e.Failures
		}
		if !utf8.ValidString(cause) || len(cause) > 2048 {
			want.Error = got.Error // mended or cut
		}
		if got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}
