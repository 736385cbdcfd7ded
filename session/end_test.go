package session_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/embedded"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/session"
)

// try runs a request, and returns the cookie that it sets and the error of f.
func (n node) try(cookie *http.Cookie, f func(context.Context) error) (set *http.Cookie, err error) {
	set = n.do(cookie, func(ctx context.Context) error { err = f(ctx); return nil })
	return set, err
}

func TestFailoverUndoesNoLogout(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (url string, primary func(key string) *testserver.Redis){
		"sentinel": func(t *testing.T) (string, func(string) *testserver.Redis) {
			s := testserver.StartSentinel(t, testserver.RedisOptions{})
			return s.URL(), func(string) *testserver.Redis { return s.Primary() }
		},
		"cluster": func(t *testing.T) (string, func(string) *testserver.Redis) {
			c := testserver.StartCluster(t, testserver.RedisOptions{})
			return c.URL(), func(key string) *testserver.Redis { return c.PrimaryOf(c.Slot(key)) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, primary := start(t)
			site := dt.At(url)
			n := open(t, site, session.Options{})
			first := n.login(nil)
			user := n.login(first)
			key := site.Namespace + ":session:__Host-session:" + user.Value[:26]
			old := primary(key)

			old.CutReplication()
			user, err := n.try(user, func(ctx context.Context) error { return n.Login(ctx, as("u2")) })
			dt.Is(t, err, session.ErrNotReplicated)
			n.sees(user, "{u2 []}")
			for range 2 { // the second finds no session on the primary
				set, err := n.try(user, n.Logout)
				dt.Is(t, err, session.ErrNotReplicated)
				dt.Equal(t, set, nil)
				n.sees(user, nobody)
			}
			// Not SYNC too: a replica that was just refused PSYNC would fall back to it, and never confirm.
			old.Must("acl", "setuser", "default", "+psync")
			dt.Eventually(t, "the replicas are back", func() bool { return replicas(t, old) > 0 })
			dt.Eventually(t, "the logout is confirmed", func() bool {
				_, err := n.try(user, n.Logout)
				return err == nil
			})

			old.Kill()
			dt.Equal(t, primary(key).Must("exists", key), any(int64(0)))
		})
	}
}

func replicas(t *testing.T, r *testserver.Redis) int {
	role, ok := r.Must("role").([]any)
	dt.Equal(t, ok, true)
	return len(role[2].([]any))
}

// Redis comes back with a session that was logged out, and with an id that a login replaced.
func TestLostLogoutsAreHandedBack(t *testing.T) {
	t.Parallel()
	// Each returns a server, and what keeps its present state to bring it back later.
	for name, start := range map[string]func(*testing.T) (url string, mark func() (lose func())){
		"backup restored": func(t *testing.T) (string, func() func()) {
			r := testserver.StartRedis(t, testserver.RedisOptions{})
			return r.URL(), func() func() {
				backup := r.Snapshot()
				return func() { r.RestartFrom(backup) }
			}
		},
		"replicas long out of touch": func(t *testing.T) (string, func() func()) {
			c := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute})
			return c.URL(), func() func() {
				slots := []int{0, 8000, 16000}
				for _, slot := range slots {
					primary := c.PrimaryOf(slot)
					dt.Eventually(t, "the replica has all", func() bool {
						return c.Partner(primary).Must("dbsize") == primary.Must("dbsize")
					})
					primary.CutReplication()
				}
				return func() {
					for _, slot := range slots {
						c.Failover(slot, "TAKEOVER")
					}
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, mark := start(t)
			site := dt.At(url)
			first := open(t, site, session.Options{})
			out, replaced, other := first.login(nil), first.login(nil), first.login(nil)
			dt.Check(t, first.Close())
			lose := mark()

			a, b := open(t, site, session.Options{}), open(t, site, session.Options{})
			a.do(out, a.Logout)
			a.login(replaced)
			dt.Check(t, a.Close())
			dt.Eventually(t, "the other process has heard", func() bool { return b.Remembers() == 2 })
			lose()

			c := open(t, site, session.Options{})
			dt.Equal(t, site.Open(t).Redis().Exists(t.Context(), site.Namespace+":session:__Host-session:"+out.Value[:26]).Val(), 1)
			for _, n := range []node{c, b} {
				n.sees(out, nobody)
				n.sees(replaced, nobody)
				n.sees(other, "{u1 []}")
			}
		})
	}
}

func TestRestartThatNoProcessSaw(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		appendonly string
		other      string // the session that was not logged out
	}{"AOF": {"yes", "{u1 []}"}, "snapshot": {"no", nobody}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"appendonly " + test.appendonly}})
			site := dt.At(server.URL())
			n := open(t, site, session.Options{})
			user, other := n.login(nil), n.login(nil)
			server.Must("save")
			server.Must("config", "set", "maxmemory", 1) // a full Redis still logs out
			n.do(user, n.Logout)
			dt.Check(t, n.Close())
			_, err := n.try(other, n.Logout)
			dt.Is(t, err, larder.ErrClosed)
			server.Restart()
			dt.Equal(t, server.Must("exists", site.Namespace+":session:__Host-session:"+other.Value[:26]), any(int64(1)))

			n = open(t, site, session.Options{})
			n.sees(user, nobody)
			n.sees(other, test.other)
			again := n.login(other)
			open(t, site, session.Options{}).sees(again, "{u1 []}")
		})
	}
}

func TestPrimaryWithoutAMajorityConfirmsNoLogout(t *testing.T) {
	t.Parallel()
	url := testserver.SentinelURL(t)
	hosts, _, _ := strings.Cut(strings.TrimPrefix(url, "redis+sentinel://"), "/")
	proxy := testserver.NewProxy(t, strings.Split(hosts, ",")...)
	n := open(t, dt.At(url).Via(proxy), session.Options{})
	proxy.Set(testserver.Refuse)
	dt.Eventually(t, "a logout fails", func() bool {
		_, err := n.try(n.login(nil), n.Logout)
		return errors.Is(err, session.ErrNotReplicated) && strings.Contains(err.Error(), "majority")
	})
}

func TestLogThatIsNeverWholeFailsALogout(t *testing.T) {
	t.Parallel()
	site := dt.Single(t)
	// Between two whole numbers, an entry is never found where it was read.
	entry := redis.Z{Score: float64(time.Now().UnixMicro()) + 0.5, Member: "odd"}
	dt.Check(t, site.Open(t).Redis().ZAdd(t.Context(), site.Namespace+":session:{__Host-session}:ended", entry).Err())
	n := open(t, site, session.Options{})
	user := n.login(nil)
	_, err := n.try(user, n.Logout)
	dt.Says(t, err, "keeps losing")
	n.sees(user, nobody)
}

func TestLongLogIsHandedBackAndThenForgotten(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start()
	dt.Check(t, err)
	t.Cleanup(server.Close)
	site := dt.Site{URL: server.URL(), Namespace: "larder", Embedded: true}
	ctx, client := t.Context(), site.Open(t).Redis()
	const log, entries = "larder:session:{__Host-session}:ended", 2100 // over two pages
	members := make([]redis.Z, entries)
	for i := range members {
		members[i] = redis.Z{Score: float64(time.Now().UnixMicro() + int64(i)), Member: i}
	}
	dt.Check(t, client.ZAdd(ctx, log, members...).Err())
	n := open(t, site, session.Options{})
	dt.Equal(t, n.Remembers(), entries)
	dt.Check(t, client.ZRemRangeByRank(ctx, log, 10, -1).Err())
	dt.Eventually(t, "the log is whole", func() bool { return client.ZCard(ctx, log).Val() == entries })
	server.Advance(32 * time.Minute)
	dt.Eventually(t, "all is forgotten", func() bool { return n.Remembers() == 0 && client.Exists(ctx, log).Val() == 0 })
}
