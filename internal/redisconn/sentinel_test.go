package redisconn

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestSentinelsDecideByMajority(t *testing.T) {
	t.Parallel()
	s := testserver.StartSentinel(t, testserver.RedisOptions{DownAfter: time.Minute})
	// The URL names one sentinel, twice. The others are discovered, and the alias gets no second vote.
	alias := testserver.NewProxy(t, s.Sentinels[0].Addr)
	d := open(t, Options{URL: "redis+sentinel://" + s.Sentinels[0].Addr + "," + alias.Addr() + "/" + testserver.MasterName})
	link := linkTo(t, d, s.Servers[0])

	s.Sentinels[1].Pause()
	if linkTo(t, d, s.Servers[0]) != link {
		t.Error("a hung sentinel changed the link")
	}
	s.Sentinels[2].Kill()
	for range 2 {
		if _, _, err := survey(t, d); err == nil || !strings.Contains(err.Error(), "no majority of 3") || Misconfigured(err) {
			t.Fatalf("with one sentinel of three: %v", err)
		}
	}
	assert.NoError(t, d.Client().Ping(t.Context()).Err())

	// The sentinel in the URL is not needed once the others are known.
	s.Sentinels[1].Resume()
	s.Sentinels[2].Restart()
	s.Sentinels[0].Kill()
	linkTo(t, d, s.Servers[0])
}

func TestSentinelFailoverLeavesTheOldPrimaryAtOnce(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := testserver.StartSentinel(t, testserver.RedisOptions{DownAfter: time.Minute})
	d := open(t, Options{URL: s.URL()})
	assert.NoError(t, d.Client().Set(ctx, "before any survey", 1, 0).Err())
	old := linkTo(t, d, s.Servers[0])

	promoted := s.Failover() // the old primary goes on taking writes
	link := linkTo(t, d, promoted)
	if link == old {
		t.Fatal("the link outlived the failover")
	}
	assert.NoError(t, errors.Join(link.Redis.Set(ctx, "link", 1, 0).Err(), d.Client().Set(ctx, "general", 1, 0).Err()))
	if n := promoted.Client().Exists(ctx, "link", "general").Val(); n != 2 {
		t.Errorf("%d of 2 writes reached the new primary", n)
	}
}
