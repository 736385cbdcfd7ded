package sqlcache

import "testing"

func TestIdentityHasOptionsButNoPassword(t *testing.T) {
	for dsn, want := range map[string]string{
		"app:p@ss/w@tcp(db:3306)/shop?parseTime=true":     "tcp(db:3306)/shop?parseTime=true",
		"app@tcp(db:3306)/shop?loc=UTC&sql_mode=@@x":      "app@tcp(db:3306)/shop?loc=UTC&sql_mode=@@x",
		"postgres://app:secret@db/shop?password=x&a=b":    "db/shop?&a=b",
		`mode=exec user=a@b password='it\'s: x@' host=db`: "mode=exec user=a@b  host=db",
	} {
		if got := withoutPassword(dsn); got != want {
			t.Errorf("%s: %q, want %q", dsn, got, want)
		}
	}
}
