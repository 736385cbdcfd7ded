package remote

import (
	"testing"
	"time"

	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/redisconn"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func TestKeepingATokenAliveDoesNotShortenTheEntryThatReplacedIt(t *testing.T) {
	ctx, rdb, token := t.Context(), testserver.StartRedis(t, testserver.RedisOptions{}).Client(), record.NewToken()
	rdb.Set(ctx, "key", token, time.Minute)
	executeCalls(ctx, &redisconn.Link{Redis: rdb}, []call{newSwapCall(ctx, []*operation{
		{key: "key", id: token, value: []byte("an entry"), ttl: time.Hour},
		{key: "key", id: token, value: []byte(token), ttl: tokenTTL},
	})})
	if value, ttl := rdb.Get(ctx, "key").Val(), rdb.PTTL(ctx, "key").Val(); value != "an entry" || ttl < time.Minute {
		t.Fatalf("the key holds %q for %v", value, ttl)
	}
}
