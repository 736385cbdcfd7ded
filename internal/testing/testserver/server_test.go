package testserver

import (
	"fmt"
	"strings"
	"testing"
)

func TestMain(m *testing.M) { Main(m) }

func wantValue(t *testing.T, r *Redis, key string, want any) {
	t.Helper()
	if got := r.Must("GET", key); got != want {
		t.Fatalf("%s on %s is %v, want %v", key, r.Addr, got, want)
	}
}

func TestRedisRestarts(t *testing.T) {
	t.Parallel()
	for _, build := range Builds {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			r := StartRedis(t, RedisOptions{Build: build, Password: `p"a ss`, TLS: NewCertificates(t), Config: []string{"appendfsync always"}})
			r.Must("SET", "k", "old")
			rdb := r.Snapshot()
			r.Must("SET", "k", "new")
			r.Restart()
			wantValue(t, r, "k", "new")
			r.RestartFrom(rdb)
			wantValue(t, r, "k", "old")
			r.Restart()
			wantValue(t, r, "k", "old")
			r.RestartEmpty()
			wantValue(t, r, "k", nil)

			r.Pause()
			if _, err := r.ask("PING"); err == nil {
				t.Fatal("a paused server answered")
			}
			r.Resume()
			r.Must("PING")
		})
	}
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t, RedisOptions{Password: "secret"})
	first := s.Primary()
	restore := first.CutReplication()
	first.Must("SET", "k", "lost")
	second := s.Failover()
	if second == first {
		t.Fatal("the primary is the same after a failover")
	}
	wantValue(t, second, "k", nil)
	restore()
	s.Settle()
	wantValue(t, first, "k", nil)

	second.Kill()
	if s.Primary() == second {
		t.Fatal("a dead server is the primary")
	}
	second.Restart()
	s.Settle()
}

func TestClusterFailsOverAndMigrates(t *testing.T) {
	t.Parallel()
	c := StartCluster(t, RedisOptions{Password: "secret"})
	for _, r := range c.Nodes {
		if spans := r.Must("CLUSTER", "SLOTS").([]any); len(spans) != clusterShards {
			t.Errorf("%s has not heard of every shard's slots: %v", r.Addr, spans)
		}
	}
	slot := c.Slot("{a}")
	first := c.PrimaryOf(slot)
	first.Must("MSET", "{a}1", "1", "{a}2", "2")
	second := c.Failover(slot)
	if second != c.Partner(first) {
		t.Fatal("the shard's replica did not take over")
	}
	c.Settle()

	other := c.PrimaryOf((slot + clusterSlots/2) % clusterSlots)
	c.Duplicate(slot, other)
	for _, r := range []*Redis{second, other} {
		if held := r.Must("CLUSTER", "COUNTKEYSINSLOT", slot); held != int64(2) {
			t.Errorf("%s holds %v of 2 duplicated keys", r.Addr, held)
		}
	}
	c.Migrate(slot, other, func() {
		if left := second.Must("CLUSTER", "COUNTKEYSINSLOT", slot); left != int64(1) {
			t.Errorf("%v of 2 keys are left midway", left)
		}
	})
	wantValue(t, other, "{a}1", "1")
	wantValue(t, other, "{a}2", "2")

	c.Settle()
	second.Kill()
	if c.PrimaryOf(slot+1) != first {
		t.Fatal("the replica did not replace a dead primary")
	}
	second.Restart()
	c.Settle()
}

func TestSQLKeepsCommitsAcrossACrash(t *testing.T) {
	t.Parallel()
	for _, engine := range Engines {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			s := StartSQL(t, engine, SQLOptions{ChangeLog: true})
			d := s.NewDatabase(t)
			for _, statement := range []string{"CREATE TABLE t (name VARCHAR(9))", "INSERT INTO t VALUES ('性别')"} {
				if _, err := d.Open().Exec(statement); err != nil {
					t.Fatal(err)
				}
			}
			s.Restart()
			query, want := "SELECT CONCAT(name, @@log_bin + 0) FROM t", "性别1"
			if engine == Postgres {
				query, want = "SELECT name || current_setting('wal_level') FROM t", "性别logical"
			}
			var got string
			if err := d.Open().QueryRow(query).Scan(&got); err != nil || got != want {
				t.Fatalf("got %q, %v; want %q", got, err, want)
			}
			if _, err := s.NewDatabase(t).Open().Exec("SELECT * FROM t"); err == nil {
				t.Fatal("a fresh database has another's table")
			}
		})
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	for want, f := range map[string]func(T){
		"scripts/install absent": func(t T) { program{"Absent", "no-such-server", "", "absent"}.find(t) },
		"no-such-setting":        func(t T) { StartRedis(t, RedisOptions{Config: []string{"no-such-setting 1"}}) },
	} {
		if err := Run(f); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("the error does not mention %q: %v", want, err)
		}
	}
}
