package pubsub_test

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/larder-go/larder/internal/testing/assert"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/pubsub"
)

// startForwarder imitates a DNS name: a change of target affects only new connections.
func startForwarder(t *testing.T, target *atomic.Pointer[testserver.Redis]) (url string) {
	listener := assert.Must(net.Listen("tcp", "127.0.0.1:0"))
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	forward := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target.Load().Addr)
			if err != nil {
				_ = client.Close()
				continue
			}
			running.Go(func() { forward(server, client) })
			running.Go(func() { forward(client, server) })
		}
	})
	return "redis://" + listener.Addr().String()
}

func TestPrimaryDemotedBehindDNSName(t *testing.T) {
	t.Parallel()
	for _, build := range []testserver.Build{testserver.Redis62, testserver.Redis8} {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			options := testserver.RedisOptions{Build: build}
			demoted, promoted := testserver.StartRedis(t, options), testserver.StartRedis(t, options)
			var target atomic.Pointer[testserver.Redis]
			target.Store(demoted)
			ctx, site := dt.Context(t), dt.At(startForwarder(t, &target))
			client := site.Open(t)
			publisher := topic(t, client, "news")
			earlier := open(t, topic(t, site.Open(t), "news").Subscribe, "c")
			assert.NoError(t, publisher.Publish(ctx, "c", notice{ID: 1}))
			expect(t, earlier, "c", 1)
			assert.WaitUntil(t, "the subscription has sent its first echo", func() bool {
				stats := demoted.Must("info", "commandstats").(string)
				return !strings.Contains(stats, "cmdstat_publish:calls=1,")
			})

			host, port, _ := net.SplitHostPort(promoted.Addr)
			demoted.Must("replicaof", host, port)
			assert.ErrorContains(t, publisher.Publish(ctx, "c", notice{ID: 2}), "replica")

			// This leaves a pooled connection to the demoted server.
			assert.NoError(t, client.Redis().Ping(ctx).Err())
			target.Store(promoted)
			later := open(t, topic(t, site.Open(t), "news").Subscribe, "c")
			assert.NoError(t, publisher.Publish(ctx, "c", notice{ID: 3}))
			expect(t, later, "c", 3)
			_, err := earlier.Receive(ctx)
			if err == nil { // replication had delivered the message
				_, err = earlier.Receive(ctx)
			}
			assert.ErrorIs(t, err, pubsub.ErrMissed)
		})
	}
}
