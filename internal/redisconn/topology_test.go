package redisconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// logged collects what go-redis writes to its process-wide logger.
var logged lines

type lines struct {
	sync.Mutex
	text strings.Builder
}

func (l *lines) Printf(_ context.Context, format string, args ...any) {
	l.Lock()
	defer l.Unlock()
	fmt.Fprintf(&l.text, format+"\n", args...)
}

func (l *lines) mention(text string) bool {
	l.Lock()
	defer l.Unlock()
	return strings.Contains(l.text.String(), text)
}

func TestMain(m *testing.M) {
	redis.SetLogger(&logged)
	testserver.Main(m)
}

func open(t *testing.T, o Options) *Deployment {
	t.Helper()
	d, err := Parse(o)
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func survey(t *testing.T, d *Deployment) (*Link, bool, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	return d.Survey(ctx)
}

// linkTo surveys until it finds the given servers, all of them answering.
func linkTo(t *testing.T, d *Deployment, primaries ...*testserver.Redis) (link *Link) {
	t.Helper()
	eventually(t, func() error {
		var want []string
		for _, r := range primaries {
			want = append(want, Info(fmt.Sprint(r.Must("INFO", "replication"))).ReplicationID())
		}
		slices.Sort(want)
		l, whole, err := survey(t, d)
		if link = l; err == nil && (!whole || !slices.Equal(l.Primaries, want)) {
			err = fmt.Errorf("found %v (whole: %v), want %v", l.Primaries, whole, want)
		}
		return err
	})
	return link
}

func TestLinkRefusesAServerThatWentBackInTime(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := testserver.StartRedis(t, testserver.RedisOptions{})
	d := open(t, Options{URL: r.URL()})
	old := linkTo(t, d, r)
	assert.NoError(t, old.Redis.Set(ctx, "k", "old", 0).Err())
	if linkTo(t, d, r) != old {
		t.Error("an unchanged server got a new link")
	}

	r.RestartFrom(r.Snapshot())
	eventually(t, func() error {
		value, err := old.Redis.Get(ctx, "k").Result()
		if err == nil {
			t.Fatalf("the old link read %q from the restarted server", value)
		}
		if !errors.Is(err, errStranger) {
			return err
		}
		return nil
	})
	subscription := old.Redis.Subscribe(ctx, "channel")
	defer subscription.Close()
	if _, err := subscription.Receive(ctx); !errors.Is(err, errStranger) {
		t.Errorf("subscribing over the old link: %v", err)
	}

	assert.NoError(t, linkTo(t, d, r).Redis.Get(ctx, "k").Err())
	if err := old.Redis.Ping(ctx).Err(); !errors.Is(err, redis.ErrClosed) {
		t.Errorf("the old link is not closed: %v", err)
	}
}

func TestReplicaIsNoPrimaryButNoMisconfigurationEither(t *testing.T) {
	t.Parallel()
	nobody := strings.Replace(testserver.FreeAddr(t), ":", " ", 1)
	for _, neverRollsBack := range []bool{false, true} {
		r := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"replicaof " + nobody}})
		d := open(t, Options{URL: r.URL(), NeverRollsBack: neverRollsBack})
		eventually(t, func() error {
			if _, _, err := survey(t, d); !errors.Is(err, errReplica) || Misconfigured(err) {
				return fmt.Errorf("NeverRollsBack %v: surveying a replica: %w", neverRollsBack, err)
			}
			return nil
		})
		r.Must("REPLICAOF", "NO", "ONE")
		eventually(t, func() error { _, _, err := survey(t, d); return err })
	}
}

func TestFailedDialsHoldNothingBackAndLogNothing(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := testserver.StartRedis(t, testserver.RedisOptions{})
	d := open(t, Options{URL: r.URL(), NeverRollsBack: true})
	link, _, err := d.Survey(ctx)
	assert.NoError(t, err)
	r.Kill()
	clients := []redis.UniversalClient{link.Redis, d.Client()}
	for _, c := range clients {
		for range 2 * d.clientOptions(d.life, "").PoolSize {
			if err := c.Ping(ctx).Err(); err == nil || !strings.Contains(err.Error(), r.Addr) || Misconfigured(err) {
				t.Fatalf("PING to a dead server: %v", err)
			}
		}
	}
	r.Restart()
	for _, c := range clients {
		assert.NoError(t, c.Ping(ctx).Err()) // at the first attempt
	}
	if logged.mention(r.Addr) {
		t.Error("go-redis logged the failures")
	}
}

func TestIdleConnectionThatTheServerClosedIsNotUsed(t *testing.T) {
	t.Parallel()
	certificates := testserver.NewCertificates(t)
	r := testserver.StartRedis(t, testserver.RedisOptions{TLS: certificates})
	d := open(t, Options{URL: "rediss://" + r.Addr, TLS: certificates.ClientConfig()})
	for _, c := range []redis.UniversalClient{linkTo(t, d, r).Redis, d.Client()} {
		first := c.ClientID(t.Context()).Val()
		if second := c.ClientID(t.Context()).Val(); first == 0 || second != first {
			t.Fatalf("an open connection was not reused: ids %d and %d", first, second)
		}
		r.Must("CLIENT", "KILL", "ID", first)
		time.Sleep(trustBusyFor) // idleness is the point
		assert.NoError(t, c.Ping(t.Context()).Err())
	}
}

func TestHungServerCostsNoMoreThanTheDeadline(t *testing.T) {
	t.Parallel()
	r := testserver.StartRedis(t, testserver.RedisOptions{})
	d := open(t, Options{URL: r.URL()})
	link := linkTo(t, d, r)
	assert.NoError(t, link.Redis.Ping(t.Context()).Err())
	r.Pause()
	// Had the first call on each outlived its deadline, the server would answer it after Resume.
	resume := time.AfterFunc(timeout-100*time.Millisecond, r.Resume)
	defer resume.Stop()
	var wg sync.WaitGroup
	for _, c := range []redis.UniversalClient{link.Redis, link.Redis, d.Client()} { // an open connection, and new ones
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			if c.Ping(ctx).Err() == nil {
				t.Error("a call outlived its deadline")
			}
		})
	}
	if _, _, err := survey(t, d); err == nil || Misconfigured(err) {
		t.Errorf("surveying a hung server: %v", err)
	}
	wg.Wait()
}

func TestNoCommandIsSentTwice(t *testing.T) {
	t.Parallel()
	r := testserver.StartRedis(t, testserver.RedisOptions{})
	c := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute})
	increments := map[string]func(context.Context, redis.UniversalClient, string) error{
		"command": func(ctx context.Context, c redis.UniversalClient, key string) error { return c.Incr(ctx, key).Err() },
		"pipeline": func(ctx context.Context, c redis.UniversalClient, key string) error {
			_, err := c.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, key).Err() })
			return err
		},
		"transaction": func(ctx context.Context, c redis.UniversalClient, key string) error {
			_, err := c.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, key).Err() })
			return err
		},
	}
	for name, s := range map[string]struct {
		url   string
		addrs []string
	}{"single": {r.URL(), []string{r.Addr}}, "cluster": {c.URL(), c.Addrs()}} {
		proxy := testserver.NewProxy(t, s.addrs...)
		d, direct := open(t, Options{URL: proxy.Route(s.url)}), open(t, Options{URL: s.url}).Client()
		var link *Link
		eventually(t, func() (err error) {
			var whole bool
			if link, whole, err = survey(t, d); err == nil && !whole {
				err = errors.New("not whole")
			}
			return err
		})
		for via, client := range map[string]redis.UniversalClient{"link": link.Redis, "general": d.Client()} {
			for how, increment := range increments {
				ctx, key := t.Context(), name+" "+via+" "+how
				eventually(t, func() error { return client.Set(ctx, key, 0, 0).Err() })
				proxy.Set(testserver.CutReplies)
				done := make(chan error, 1)
				go func() { done <- increment(ctx, client, key) }()
				eventually(t, func() error {
					if direct.Get(ctx, key).Val() == "0" {
						return errors.New("the increment has not arrived")
					}
					return nil
				})
				proxy.Reset()
				proxy.Set(testserver.Healthy)
				if err, count := <-done, direct.Get(ctx, key).Val(); err == nil || count != "1" {
					t.Errorf("%s: after a lost reply the count is %s and the error %v", key, count, err)
				}
			}
		}
	}
}

func TestCloseEndsASurveyThatHangs(t *testing.T) {
	t.Parallel()
	r := testserver.StartRedis(t, testserver.RedisOptions{})
	r.Pause()
	d := open(t, Options{URL: r.URL()})
	done := make(chan error)
	go func() { _, _, err := d.Survey(t.Context()); done <- err }()
	assert.NoError(t, d.Close())
	if err := <-done; err == nil {
		t.Error("the survey succeeded")
	}
	if _, _, err := survey(t, d); !errors.Is(err, redis.ErrClosed) {
		t.Errorf("a survey after Close: %v", err)
	}
}

func TestClosingUnderLoadLogsNothing(t *testing.T) {
	t.Parallel()
	url := testserver.RedisURL(t)
	for range 40 {
		d := open(t, Options{URL: url})
		var link *Link
		eventually(t, func() (err error) {
			link, _, err = survey(t, d)
			return err
		})
		var busy, ended sync.WaitGroup
		for _, c := range slices.Repeat([]redis.UniversalClient{link.Redis, d.Client()}, 8) {
			busy.Add(1)
			ended.Go(func() {
				err := c.Ping(t.Context()).Err()
				for busy.Done(); err == nil; {
					err = c.Ping(t.Context()).Err()
				}
			})
		}
		busy.Wait()
		assert.NoError(t, d.Close())
		ended.Wait()
	}
	if logged.mention("Unexpected conn") {
		t.Error("go-redis complained of a connection that was closed under it")
	}
}
