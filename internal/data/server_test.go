package data_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/redisconn"
	"github.com/larder-go/larder/internal/testing/assert"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lock"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/session"
	"github.com/larder-go/larder/store"
)

func TestHiddenEvictionPolicyIsRefused(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{`rename-command CONFIG ""`}})
	for _, test := range []struct {
		info, query string
		// The expected errors, "" for none: of a queue, of store and session, and of those with AllowEviction.
		persistent, expiring, evictable string
	}{
		{"", "", "maxmemory_policy=<policy>", "AllowEviction", ""},
		{"# Memory\r\nmaxmemory:0\r\n", "", "reports no maxmemory-policy", "reports no maxmemory-policy", ""},
		{"", "?maxmemory_policy=noeviction", "", "", ""},
		{"", "?maxmemory_policy=volatile-lru", "", "AllowEviction", ""},
		{"", "?maxmemory_policy=allkeys-lru", "allkeys-lru", "allkeys-lru", "allkeys-lru"},
		{"maxmemory_policy:volatile-lru\r\n", "", "", "AllowEviction", ""},
		{"maxmemory_policy:allkeys-lfu\r\n", "?maxmemory_policy=noeviction", "allkeys-lfu", "allkeys-lfu", "allkeys-lfu"},
	} {
		ctx, c := t.Context(), dt.At(server.URL()+test.query).Open(t)
		dt.RewriteInfo(c, "memory", func(string) string { return test.info })
		assertResult := func(err error, expected string) {
			t.Helper()
			if expected == "" {
				assert.NoError(t, err)
				return
			}
			assert.ErrorContains(t, err, expected)
			if strings.Contains(expected, "allkeys") {
				assert.Equal(t, strings.Contains(err.Error(), "AllowEviction"), false)
			}
		}
		q, err := queue.New[int](ctx, c, "jobs", queue.Options{})
		if assertResult(err, test.persistent); err == nil {
			assert.NoError(t, q.Close())
		}
		_, err = store.New(ctx, c)
		assertResult(err, test.expiring)
		_, err = store.New(ctx, c, store.AllowEviction())
		assertResult(err, test.evictable)
		for allow, expected := range map[bool]string{false: test.expiring, true: test.evictable} {
			sessions, err := session.New[int](ctx, c, session.Options{AllowEviction: allow})
			if assertResult(err, expected); err == nil {
				assert.NoError(t, sessions.Close())
			}
		}
	}
}

func TestHiddenReplicationIDIsRefused(t *testing.T) {
	t.Parallel()
	c := dt.Single(t).Open(t)
	dt.RewriteInfo(c, "replication", func(reply string) string {
		return regexp.MustCompile(`master_replid:\w+`).ReplaceAllString(reply, "master_replid:"+strings.Repeat("0", 40))
	})
	_, err := lock.New(t.Context(), c)
	assert.ErrorIs(t, err, redisconn.ErrHiddenReplicationID)
	_, err = session.New[int](t.Context(), c, session.Options{})
	assert.ErrorIs(t, err, redisconn.ErrHiddenReplicationID)
}

func TestReplicaTracker(t *testing.T) {
	t.Parallel()
	const (
		active    = "slave0:ip=::1,port=1,state=online,offset=7,lag=0\r\n"
		silent    = "slave1:ip=::1,port=2,state=online,offset=7,lag=10\r\n"
		syncing   = "slave2:ip=::1,port=3,state=wait_bgsave,offset=0,lag=0\r\n"
		dragonfly = "slave3:ip=::1,port=4,state=online,lag=250\r\n"
	)
	var tracker data.ReplicaTracker
	start := time.Now()
	for _, step := range []struct {
		second            int
		primary, replicas string
		expected          int
	}{
		{0, "a", active + active + syncing, 2},
		{100, "a", active, 2},
		{101, "b", "", 0},
		{105, "a", active + active, 2},
		{200, "a", active + silent, 2},
		{209, "a", active + silent, 2},
		{210, "a", active + silent, 1},
		{211, "c", dragonfly, 1},
		{212, "d", "connected_slaves:3\r\n", 3},
	} {
		info := redisconn.Info("# Replication\r\n" + step.replicas + "master_replid:" + step.primary + "\r\n")
		if actual := tracker.Observe(info, start.Add(time.Duration(step.second)*time.Second)); actual != step.expected {
			t.Errorf("%+v: got %d", step, actual)
		}
	}
}
