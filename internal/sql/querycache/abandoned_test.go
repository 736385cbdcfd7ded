package querycache

import (
	"testing"
	"time"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

func TestAbandonedWriteSchedule(t *testing.T) {
	start := time.Now()
	write := &abandonedWrite{abandonedAt: start, connection: "7"}
	for _, poll := range []struct {
		ageMillis            int
		connections, running string
		expectedInvalidation bool
	}{
		{5, "7", "a b", true}, // it may have committed before the first scan
		{100, "7", "a b c", false},
		{200, "7", "a b", false}, // c began after the scan
		{300, "7", "a", true},
		{400, "", "a", true},
		{500, "", "", true},
		{600, "", "queued", false},
		{1100, "", "queued", true}, // the second scan finds a write that a pooler started late
		{1200, "", "queued", false},
		{1300, "", "", true},
		{2100, "", "", false},
		{2200, "", "", true},
	} {
		activity := catalog.Activity{Connections: sqltext.WordSet(poll.connections), Running: sqltext.WordSet(poll.running)}
		if actual := write.update(activity, start.Add(time.Duration(poll.ageMillis)*time.Millisecond)); actual != poll.expectedInvalidation {
			t.Fatalf("%+v: got %t", poll, actual)
		}
	}
}
