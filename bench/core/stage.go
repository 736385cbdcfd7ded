package main

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A place is where Redis is.
type place int

const (
	near    place = iota // one server, on loopback
	far                  // the same, behind a proxy that adds half a millisecond each way
	cluster              // three shards, with a replica each
	nowhere
)

// A stage is a Redis and a database for one contender.
type stage struct {
	t   testserver.T
	ctx context.Context
	db  *database

	url   string   // for Larder
	addrs []string // for the others

	redis     redis.UniversalClient // for checks, with no delay
	primaries []*testserver.Redis
}

func newStage(t testserver.T, at place) stage {
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	s := stage{t: t, ctx: ctx, db: &database{}}
	o := testserver.RedisOptions{Config: slices.Concat(testserver.NoPersistence, []string{"maxmemory 0"})}
	switch at {
	case nowhere:
		return s
	case cluster:
		c := testserver.StartCluster(t, o)
		s.url, s.addrs, s.primaries = c.URL(), c.Addrs(), c.Nodes[:3]
	case near, far:
		server := testserver.StartRedis(t, o)
		s.url, s.addrs, s.primaries = server.URL(), []string{server.Addr}, []*testserver.Redis{server}
	}
	s.redis = redis.NewUniversalClient(&redis.UniversalOptions{Addrs: s.addrs})
	t.Cleanup(func() { _ = s.redis.Close() })
	if at == far {
		proxy := testserver.NewProxy(t, s.addrs...)
		proxy.Delay(500 * time.Microsecond)
		s.url, s.addrs = proxy.Route(s.url), []string{proxy.Addr()}
	}
	return s
}

// scoped runs f on a stage that shares s's servers, and closes the nodes that f opens.
func (s stage) scoped(f func(stage)) {
	harness.Check(s.t, testserver.Run(func(t testserver.T) {
		s.t = t
		f(s)
	}))
}

// read gets one row.
func (s *stage) read(n *node, id int64) error {
	_, err := n.get(s.ctx, id)
	return err
}

// fill reads rows 0 to count-1 and waits until Redis holds them.
func (s stage) fill(n node, count int) {
	harness.Each(s.t, min(64, count/8+1), count, func(i int) error { return s.read(&n, int64(i)) })
	if s.redis != nil {
		s.drain(n, 0, int64(count))
	}
}

// stored counts the rows that Redis holds in a range of ids. Larder's token and rueidisaside's lock are not rows.
func (s stage) stored(n node, from, to int64) (total int64) {
	const step, lock = 500, "rueidisid:"
	for ; from < to; from += step {
		pipe := s.redis.Pipeline()
		for id := from; id < min(from+step, to); id++ {
			pipe.GetRange(s.ctx, n.redisKey(id), 0, int64(len(lock)-1))
		}
		cmds, err := pipe.Exec(s.ctx)
		harness.Check(s.t, err)
		for _, cmd := range cmds {
			if start := cmd.(*redis.StringCmd).Val(); len(start) == len(lock) && start != lock {
				total++
			}
		}
	}
	return total
}

// drain waits until Redis holds the rows from one id up to another.
func (s stage) drain(n node, from, to int64) {
	if !await(func() bool { return (n.unwritten == nil || n.unwritten() == 0) && s.stored(n, from, to) == to-from }) {
		s.t.Fatalf("only %d of %d rows reached Redis", s.stored(n, from, to), to-from)
	}
}

// await polls done, and reports whether it came true within ten seconds.
func await(done func() bool) bool {
	for deadline := time.Now().Add(10 * time.Second); !done(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// redisHits is the number of keys that Redis has looked up and found.
func (s stage) redisHits() (total int) {
	for _, primary := range s.primaries {
		info := primary.Client().InfoMap(s.ctx, "stats")
		harness.Check(s.t, info.Err())
		n, err := strconv.Atoi(info.Item("Stats", "keyspace_hits"))
		harness.Check(s.t, err)
		total += n
	}
	return total
}

// served runs work, which reads keysPerOp rows in each operation and must load none. It returns the timing, and
// how many keys Redis found for each row read.
func (s stage) served(keysPerOp int, work func() harness.Timing) (harness.Timing, float64) {
	hits, loads := s.redisHits(), s.db.loads.Load()
	m := work()
	if loaded := s.db.loads.Load() - loads; loaded > 0 {
		s.t.Fatalf("%d of %d reads went to the database", loaded, m.Ops*keysPerOp)
	}
	return m, float64(s.redisHits()-hits) / float64(m.Ops*keysPerOp)
}
