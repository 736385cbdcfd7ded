// Package testserver starts real servers on loopback for tests, benchmarks and the consistency checker.
//
//	func TestMain(m *testing.M) { testserver.Main(m) }
//
//	url, ns := testserver.RedisURL(t), testserver.Namespace() // a Redis shared by the test binary
//	db := testserver.NewDatabase(t, testserver.Postgres)      // a fresh database on a shared server
//
//	r := testserver.StartRedis(t, testserver.RedisOptions{})  // private: r.Kill(), r.Pause(), r.Restart()
//	s := testserver.StartSentinel(t, testserver.RedisOptions{Build: testserver.Valkey})
//	c := testserver.StartCluster(t, testserver.RedisOptions{Password: "secret"})
//	m := testserver.StartSQL(t, testserver.MariaDB, testserver.SQLOptions{ChangeLog: true})
//
//	p := testserver.NewProxy(t, r.Addr) // connect to p.Route(r.URL()), then p.Set(testserver.Silent)
//
// A program with no *testing.T gets a [T] from [Run]. Every function returns once its server is
// ready, and fails the T if it cannot be; a missing program is a failure, never a skip. Private
// servers stop with their T. None outlives the process that started it, even one that is killed.
package testserver

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/goleak"
)

// T is the part of testing.TB that this package needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Main runs the tests, stops the shared servers, fails if a goroutine is left, and exits.
func Main(m interface{ Run() int }, ignore ...goleak.Option) {
	code := m.Run()
	StopShared()
	if code == 0 {
		if err := goleak.Find(ignore...); err != nil {
			fmt.Fprintln(os.Stderr, "the tests passed, but:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Run calls f with a T for use outside tests, and then stops the private servers that f started.
// Fatalf, which must be called on f's goroutine, ends f and becomes the error.
func Run(f func(T)) error {
	var s scope
	defer s.close()
	return s.try(f)
}

// Namespace returns a name of letters and digits that no other call returns, in any process.
func Namespace() string { return "t" + strings.ToLower(rand.Text()[:12]) }

type scope struct {
	mu       sync.Mutex
	cleanups []func()
}

type fatal struct{ err error }

func (*scope) Helper() {}

func (*scope) Fatalf(format string, args ...any) { panic(fatal{fmt.Errorf(format, args...)}) }

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) try(f func(T)) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case fatal:
			err = p.err
		default:
			panic(p)
		}
	}()
	f(s)
	return nil
}

func (s *scope) close() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, f := range slices.Backward(cleanups) {
		f()
	}
}

var (
	sharedScope   scope
	sharedServers sync.Map // name to func() (S, error)
)

// shared starts the named server once for the process.
func shared[S any](t T, name string, start func(T) S) S {
	t.Helper()
	once, _ := sharedServers.LoadOrStore(name, sync.OnceValues(func() (server S, err error) {
		err = sharedScope.try(func(t T) { server = start(t) })
		return server, err
	}))
	server, err := once.(func() (S, error))()
	check(t, err)
	return server
}

// StopShared stops the shared servers. Main calls it.
func StopShared() {
	sharedScope.close()
	sharedServers.Clear()
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testserver: %v", err)
	}
}

// patience bounds every wait. It is long because a busy machine is no reason to fail.
const patience = 90 * time.Second

// await polls until ready returns nil, and otherwise fails with its last error.
func await(t T, what string, ready func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := ready()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("testserver: waited %v for %s: %v", patience, what, err)
		}
		time.Sleep(pause)
	}
}
