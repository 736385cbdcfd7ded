package larder_test

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A twoNodes is a writer and a reader of one table, whose rows are numbered from 1.
type twoNodes struct {
	*rig
	db             *table
	ids            []int
	writing        *larder.Client
	writer, reader *larder.Cache[int, string]
	version        int
}

func newTwoNodes(r *rig, rows int) *twoNodes {
	n := &twoNodes{rig: r, db: newTable(), writing: r.node()}
	for id := range rows {
		n.ids = append(n.ids, id+1)
	}
	n.change()
	o := larder.Options[int, string]{LoadMany: n.db.loadMany, Tags: func(int, string) []string { return []string{"rows"} }}
	n.writer, n.reader = cacheOn(r, n.writing, "c", o), cacheOn(r, r.node(), "c", o)
	return n
}

// change gives every row a new value.
func (n *twoNodes) change() {
	n.version++
	for _, id := range n.ids {
		n.db.set(id, fmt.Sprint(id, " v", n.version))
	}
}

// read checks that a node has the current rows, and returns the slowest tier that answered.
func (n *twoNodes) read(c *larder.Cache[int, string]) larder.Tier {
	n.t.Helper()
	ctx, tier := larder.WithTier(n.t.Context())
	rows, err := c.GetMany(ctx, n.ids)
	noError(n.t, err)
	for _, id := range n.ids {
		if want := fmt.Sprint(id, " v", n.version); rows[id] != want {
			n.t.Fatalf("read %q, want %q", rows[id], want)
		}
	}
	return tier()
}

func (n *twoNodes) warm() {
	n.t.Helper()
	waitFor(n.t, "hits in memory", func() bool { return n.read(n.writer) == larder.Memory && n.read(n.reader) == larder.Memory })
}

// exercise checks the promise for each kind of invalidation, and that the nodes share entries through Redis.
func (n *twoNodes) exercise() {
	n.t.Helper()
	ctx := n.t.Context()
	for _, invalidate := range []func() error{
		func() error { return n.writer.InvalidateAll(ctx) },
		func() error { return n.writing.InvalidateTags(ctx, "rows") },
		func() error {
			return n.writing.Update(ctx, func(context.Context) error { return nil }, n.writer.Key(n.ids...))
		},
	} {
		n.warm()
		n.change()
		waitFor(n.t, "an invalidation to succeed", func() bool { return invalidate() == nil })
		n.read(n.reader)
	}
	waitFor(n.t, "one node to find another's entries in Redis", func() bool {
		if n.writer.Invalidate(ctx, n.ids...) != nil {
			return false
		}
		n.read(n.writer)
		return n.read(n.reader) == larder.Redis
	})
}

func tlsQuery(c *testserver.Certificates) string {
	return "tls_ca=" + url.PathEscape(c.CAFile) + "&tls_cert=" + url.PathEscape(c.CertFile) + "&tls_key=" + url.PathEscape(c.KeyFile)
}

func addresses(servers []*testserver.Redis) string {
	var list []string
	for _, s := range servers {
		list = append(list, s.Addr)
	}
	return strings.Join(list, ",")
}

func TestOtherWaysIn(t *testing.T) {
	t.Parallel()
	t.Run("unix socket", func(t *testing.T) {
		t.Parallel()
		socket := filepath.Join(testserver.Dir(t), "s")
		testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"unixsocket " + socket}})
		newTwoNodes(newRig(t, "unix://"+socket+"?db=1"), 3).exercise()
	})
	t.Run("tls.Config", func(t *testing.T) {
		t.Parallel()
		certificates := testserver.NewCertificates(t)
		s := testserver.StartSentinel(t, testserver.RedisOptions{TLS: certificates, DownAfter: time.Minute})
		r := newRig(t, "redis+sentinel://"+addresses(s.Sentinels)+"/"+testserver.MasterName)
		r.cfg.TLS = certificates.ClientConfig()
		newTwoNodes(r, 3).exercise()
	})
	t.Run("without INFO", func(t *testing.T) {
		t.Parallel()
		s := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"user app on nopass ~* &* +@all -@dangerous"}})
		r := newRig(t, "redis://app:@"+s.Addr)
		r.cfg.NeverRollsBack = true
		newTwoNodes(r, 3).exercise()
	})
}

func words(command string) (args []any) {
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	return args
}

func TestCredentialsRotate(t *testing.T) {
	t.Parallel()
	s := testserver.StartRedis(t, testserver.RedisOptions{Password: "admin", Config: []string{"user app on >token0 ~* &* +@all"}})
	var generation atomic.Int32
	r := newRig(t, "redis://"+s.Addr)
	r.cfg.Credentials = func(context.Context) (string, string, error) {
		return "app", fmt.Sprint("token", generation.Load()), nil
	}
	n := newTwoNodes(r, 3)
	n.exercise()

	generation.Store(1)
	s.Must(words("ACL SETUSER app resetpass >token1")...)
	s.Must(words("CLIENT KILL USER app")...)
	n.exercise()
	noError(t, n.writing.Redis().Ping(t.Context()).Err())
}

func TestDatabasesAreApart(t *testing.T) {
	t.Parallel()
	s := testserver.StartRedis(t, testserver.RedisOptions{})
	one, two := newRig(t, s.URL()+"/1"), newRig(t, s.URL()+"/2")
	two.cfg.Namespace = one.cfg.Namespace
	a, b := newTwoNodes(one, 3), newTwoNodes(two, 3)
	b.warm()
	a.exercise()
	b.read(b.reader) // its rows have the same keys, and other values
	b.exercise()
	if keyspace := fmt.Sprint(s.Must("INFO", "keyspace")); strings.Contains(keyspace, "db0") || strings.Count(keyspace, "keys=") != 2 {
		t.Errorf("want keys in databases 1 and 2 alone:\n%s", keyspace)
	}
}

func TestOpenOutlastsAnUnreachableServer(t *testing.T) {
	t.Parallel()
	hung := testserver.StartRedis(t, testserver.RedisOptions{})
	hung.Pause()
	for state, addr := range map[string]string{"dead": testserver.FreeAddr(t), "hung": hung.Addr} {
		for _, form := range []string{"redis://%s", "rediss://%s", "redis+sentinel://%s/m", "redis+cluster://%s"} {
			t.Run(state+" "+form, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, fmt.Sprintf(form, addr))
				wantValue(t, cacheOn(r, r.node(), "c", newTable("row").options()), 1, "row")
			})
		}
	}
}

func TestAClusterSpreadsEntriesAndKeepsThemThroughResharding(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute})
	n := newTwoNodes(newRig(t, c.URL()), 600)
	n.exercise()
	for _, shard := range c.Nodes[:3] {
		if keys := shard.Must("DBSIZE").(int64); keys < 150 || keys > 250 {
			t.Errorf("%s holds %d keys of 600", shard.Addr, keys)
		}
	}

	control := "{" + n.cfg.Namespace + "}:control"
	epoch := func() string { return n.writing.Redis().HGet(t.Context(), control, "epoch").Val() }
	before := epoch()
	for _, key := range []string{n.cfg.Namespace + ":c:c:1", control} {
		slot := c.Slot(key)
		to := c.Nodes[0]
		if c.PrimaryOf(slot) == to {
			to = c.Nodes[1]
		}
		c.Migrate(slot, to, n.exercise)
		n.exercise()
	}
	if after := epoch(); before == "" || after != before {
		t.Errorf("resharding dropped all entries: epoch %q, then %q", before, after)
	}
}

// A promoted replica has lost the last deletes, and has not been sent the scripts.
func TestFailoverToAReplicaThatLags(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, url string, servers []*testserver.Redis, primary func(key string) *testserver.Redis) {
		n := newTwoNodes(newRig(t, url), 30)
		key := n.cfg.Namespace + ":c:c:1"
		n.exercise()
		n.warm()
		old := primary(key)
		old.Must("WAIT", 1, 5000)
		old.CutReplication()
		n.change()
		waitFor(t, "an invalidation to succeed", func() bool { return n.writer.Invalidate(t.Context(), n.ids...) == nil })
		old.Kill()
		for _, s := range servers {
			if s != old {
				s.Must("SCRIPT", "FLUSH")
			}
		}
		primary(key) // waits for the failover
		n.exercise()
	}
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		s := testserver.StartSentinel(t, testserver.RedisOptions{})
		run(t, s.URL(), s.Servers, func(string) *testserver.Redis { return s.Primary() })
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		c := testserver.StartCluster(t, testserver.RedisOptions{})
		run(t, c.URL(), c.Nodes, func(key string) *testserver.Redis { return c.PrimaryOf(c.Slot(key)) })
	})
}
