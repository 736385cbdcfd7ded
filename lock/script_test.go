package lock

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// The script's rings are compared with slices, over batches of random requests.
func TestLinesKeepTheirOrderAndLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	client := dt.Single(t).Open(t)
	ctx, rdb, runs := dt.Context(t), client.Redis(), 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		key, lines := fmt.Sprint(client.Namespace(), ":rings:", runs), map[string][]string{}
		for range rapid.IntRange(1, 6).Draw(t, "batches") {
			args, want := []any{3_600_000, 0, "", "nobody:"}, []bool{}
			for range rapid.IntRange(1, 12).Draw(t, "requests") {
				verb := rapid.SampledFrom([]string{"wait", "wait", "try", "renew", "leave", "pass"}).Draw(t, "verb")
				name := rapid.SampledFrom([]string{"x", "y"}).Draw(t, "name")
				ticket := fmt.Sprint(name, rapid.IntRange(1, 4).Draw(t, "ticket"))
				line := lines[name]
				at := slices.Index(line, ticket)
				switch {
				case at >= 0 && (verb == "leave" || verb == "pass" || verb == "try" && at > 0):
					line = slices.Delete(line, at, at+1)
				case at < 0 && (verb == "wait" || verb == "try" && len(line) == 0):
					line = append(line, ticket)
				}
				lines[name] = line
				args, want = append(args, verb, name, ticket, 1, 1), append(want, slices.Index(line, ticket) == 0)
			}
			replies, err := rdb.Eval(ctx, source, []string{key}, args...).Slice()
			if err != nil {
				t.Fatal(err)
			}
			for i, holds := range want {
				if replies[i+2].(int64) > 0 != holds {
					t.Fatalf("request %d got %v", i, replies[i+2])
				}
			}
		}
		fields := rdb.HGetAll(ctx, key).Val()
		delete(fields, "token")
		for name, line := range lines {
			for i, ticket := range line {
				neighbours := " " + line[(i+len(line)-1)%len(line)] + " " + line[(i+1)%len(line)]
				if fields["lock:"+name] != line[0] || !strings.HasSuffix(fields["place:"+ticket], neighbours) {
					t.Fatalf("%v is stored as %v", line, fields)
				}
				delete(fields, "place:"+ticket)
			}
			if len(line) > 0 {
				delete(fields, "lock:"+name)
			}
		}
		if len(fields) > 0 {
			t.Fatalf("left behind: %v", fields)
		}
	})
}

func TestLinesWithDeadOrMissingPlaces(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	server.Must("acl", "setuser", "default", "-publish") // a wake-up that is refused costs only time
	const lease = time.Hour
	now := time.Now()
	at := func(leases int, neighbours string) string {
		return fmt.Sprint(now.Add(time.Duration(leases)*lease).UnixMilli(), " 1 1 ", neighbours)
	}
	for name, c := range map[string]struct {
		places       map[string]string // a is first
		verb, ticket string
		holder, left string
	}{
		"dead behind the holder": {
			map[string]string{"a": at(1, "d b"), "b": at(-11, "a c"), "c": at(-11, "b d"), "d": at(-1, "c a")}, "renew", "a", "a", "a d",
		},
		"dead behind a waiter":         {map[string]string{"a": at(1, "c b"), "b": at(1, "a c"), "c": at(-11, "b a")}, "wait", "b", "a", "a b"},
		"a pass":                       {map[string]string{"a": at(1, "b b"), "b": at(1, "a a")}, "pass", "a", "b", "b"},
		"lapsed, its neighbours gone":  {map[string]string{"a": at(-1, "y z")}, "wait", "b", "b", "b"},
		"holding, its neighbours gone": {map[string]string{"a": at(1, "y z")}, "wait", "b", "a", "a b"},
	} {
		server.Must("hset", name, "lock:x", "a")
		for ticket, place := range c.places {
			server.Must("hset", name, "place:"+ticket, place)
		}
		server.Must("eval", source, 1, name, lease.Milliseconds(), 0, "", "nobody:", c.verb, "x", c.ticket, 1, 1)
		left := slices.DeleteFunc([]string{"a", "b", "c", "d"}, func(ticket string) bool { return server.Must("hget", name, "place:"+ticket) == nil })
		if holder := server.Must("hget", name, "lock:x"); holder != c.holder || strings.Join(left, " ") != c.left {
			t.Errorf("%s: %v holds the lock, and the places are %v", name, holder, left)
		}
	}
}
