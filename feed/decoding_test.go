package feed

import (
	"slices"
	"strings"
	"testing"

	"github.com/larder-go/larder/internal/testing/sqltest"
)

// FuzzDecoder checks that no line makes the decoder fail badly, and that no text in a row can hide its key.
func FuzzDecoder(f *testing.F) {
	_, cat := sqltest.Memory(f, "CREATE TABLE t (note TEXT, id INTEGER PRIMARY KEY)")
	for _, seed := range []string{"", "it's", "' id[integer]:9", " new-tuple:", `table main.t, main."T": TRUNCATE: (no-flags)`,
		"table main.t: DELETE: id[integer]:1", `table main.t: INSERT: "a[text[]]:null`, "COMMIT 5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		in := &inbox{}
		in.catalog.Store(cat)
		_ = (&decoder{in: in}).line(text)

		in.open = batch{}
		note := `note["odd]:""type"[]]:'` + strings.ReplaceAll(text, "'", "''") + "'"
		sqltest.Check(t, (&decoder{in: in}).line("table main.t: UPDATE: old-key: "+note+" id[integer]:1 new-tuple: "+note+" id[integer]:-2"))
		tags := cat.Tables[0].Tags
		actual := slices.DeleteFunc(in.open.Tags(), func(tag string) bool { return !strings.HasPrefix(tag, tags.Row("")) })
		if expected := []string{tags.Row("-2"), tags.Row("1")}; !slices.Equal(actual, expected) {
			t.Fatalf("got %q, expected %q", actual, expected)
		}
	})
}
