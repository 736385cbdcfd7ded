package hosted

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A Service is a private Redis behind a profile's proxy.
type Service struct {
	Profile
	Redis    *testserver.Redis
	listener net.Listener
}

// Start starts a service, which stops with t.
func Start(t *testing.T, profile Profile) *Service {
	s := &Service{Profile: profile, Redis: testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})}
	s.listener = assert.Must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, cancel := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		_ = s.listener.Close()
		goroutines.Wait()
	})
	goroutines.Go(func() {
		for client, err := s.listener.Accept(); err == nil; client, err = s.listener.Accept() {
			goroutines.Go(func() { s.relay(ctx, client) })
		}
	})
	return s
}

// URL returns the service's URL, without parameters.
func (s *Service) URL() string { return "redis://" + s.listener.Addr().String() }

// Snapshot returns a function that brings back the present data, as a failover behind the proxy does: no connection closes.
func (s *Service) Snapshot(t *testing.T) (rollBack func()) {
	const dumpAll = `local dumps = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
			table.insert(dumps, key) table.insert(dumps, tostring(redis.call('PTTL', key))) table.insert(dumps, redis.call('DUMP', key))
		end
		return dumps`
	client := s.Redis.Client()
	dumps := assert.Must(client.Eval(t.Context(), dumpAll, nil).StringSlice())
	return func() {
		assert.Must(client.TxPipelined(t.Context(), func(pipe redis.Pipeliner) error {
			pipe.FlushDB(t.Context())
			for dump := range slices.Chunk(dumps, 3) {
				pipe.Do(t.Context(), "restore", dump[0], max(assert.Must(strconv.Atoi(dump[1])), 0), dump[2])
			}
			return nil
		}))
	}
}

func (s *Service) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", s.Redis.Addr)
	if err != nil {
		return
	}
	var replies sync.WaitGroup
	defer replies.Wait()
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	replies.Go(func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	})
	for reader := bufio.NewReader(client); ; {
		command, err := readCommand(reader)
		if err != nil {
			return
		}
		command = s.rewrite(command)
		encoded := fmt.Appendf(nil, "*%d\r\n", len(command))
		for _, arg := range command {
			encoded = fmt.Appendf(encoded, "$%d\r\n%s\r\n", len(arg), arg)
		}
		if _, err := server.Write(encoded); err != nil {
			return
		}
	}
}

func readCommand(reader *bufio.Reader) (command []string, err error) {
	var count, size int
	if _, err := fmt.Fscanf(reader, "*%d\r\n", &count); err != nil {
		return nil, err
	}
	for range count {
		if _, err := fmt.Fscanf(reader, "$%d\r\n", &size); err != nil {
			return nil, err
		}
		arg := make([]byte, size+len("\r\n"))
		if _, err := io.ReadFull(reader, arg); err != nil {
			return nil, err
		}
		command = append(command, string(arg[:size]))
	}
	return command, nil
}

// rewrite replaces a command that the service answers differently with a script that returns its answer, so that replies stay in order.
func (s *Service) rewrite(command []string) []string {
	answer := func(expression string, args ...string) []string {
		return append([]string{"eval", "return " + expression, "0"}, args...)
	}
	name, args := strings.ToLower(command[0]), command[1:]
	switch {
	case slices.Contains(s.Unknown, name):
		return answer("{err = ARGV[1]}", "ERR unknown command '"+name+"'")
	case s.MultiKey != nil && !slices.Contains(s.MultiKey, name) && crossesSlots(name, args):
		return answer("{err = ARGV[1]}", s.SlotError)
	case name == "info" && len(args) == 1:
		if reply, isReplaced := s.Info[strings.ToLower(args[0])]; isReplaced {
			return answer("ARGV[1]", reply)
		}
	case name == "hello" && s.IsCluster:
		return answer("{'server', 'redis', 'proto', 2, 'mode', 'cluster', 'role', 'master'}")
	case name == "cluster" && s.IsCluster:
		host, port, _ := net.SplitHostPort(s.listener.Addr().String())
		return answer("{{0, 16383, {ARGV[1], tonumber(ARGV[2]), 'node'}}}", host, port)
	}
	return command
}

// crossesSlots takes keys with different hash tags to be in different slots.
func crossesSlots(name string, args []string) bool {
	var keys []string
	switch name {
	case "eval", "evalsha":
		keys = args[2:][:assert.Must(strconv.Atoi(args[1]))]
	case "del", "unlink", "mget", "exists", "touch":
		keys = args
	}
	getTag := func(key string) string {
		_, rest, _ := strings.Cut(key, "{")
		if tag, _, isClosed := strings.Cut(rest, "}"); isClosed && tag != "" {
			return tag
		}
		return key
	}
	return slices.ContainsFunc(keys, func(key string) bool { return getTag(key) != getTag(keys[0]) })
}
