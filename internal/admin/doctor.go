package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/redisconn"
)

// The levels of a finding.
const (
	OK   = "ok"
	Note = "note" // Larder works, and would do better with the fix
	Warn = "warn" // Larder works, at a cost or a risk; or the check could not be made
	Fail = "fail" // Larder does not work, or not on all keys
)

// A Finding is the result of one check. Unless its level is OK, it has a fix.
type Finding struct {
	Check  string `json:"check"`
	Server string `json:"server,omitempty"`
	Level  string `json:"level"`
	Found  string `json:"found"`
	Fix    string `json:"fix,omitempty"`
}

func ok(format string, args ...any) Finding {
	return Finding{Level: OK, Found: fmt.Sprintf(format, args...)}
}

func warn(found, fix string) Finding { return Finding{Level: Warn, Found: found, Fix: fix} }
func fail(found, fix string) Finding { return Finding{Level: Fail, Found: found, Fix: fix} }

// Doctor checks a Redis and the fleet on it, and passes on each finding as it is made. It changes no
// setting, and touches no entry. cfg.NeverRollsBack counts only where there is no fleet yet.
// It returns an error only if ctx ends.
func Doctor(ctx context.Context, cfg larder.Config, found func(Finding)) error {
	note := func(check, server string, f Finding) {
		if f.Check, f.Server = check, server; ctx.Err() == nil {
			found(f)
		}
	}
	d, link, whole, err := reach(ctx, cfg)
	if err != nil {
		note("connection", "", fail(err.Error(), connectionFix(err)))
		return ctx.Err()
	}
	defer d.Close()
	servers := primaries(ctx, link.Redis)
	switch {
	case !whole:
		note("connection", "", fail("not every primary of the cluster answers", "start the shard, or promote its replica; until then its keys are loaded on each read"))
	case link.Cluster:
		note("connection", "", ok("a cluster of %d primaries", len(servers)))
	case d.Overlaps():
		note("connection", "", ok("a majority of the sentinels name the primary"))
	default:
		note("connection", "", ok("one server"))
	}
	for _, server := range servers {
		examine(ctx, server, d.Overlaps(), func(check string, f Finding) { note(check, server.Options().Addr, f) })
	}

	declared, absent := findFleet(ctx, link, cfg.Namespace)
	if absent != nil && !errors.Is(absent, ErrNoFleet) {
		note("access", "", fail(absent.Error(), accessFix(absent, cfg.Namespace)))
		return ctx.Err()
	}
	if absent == nil {
		cfg.NeverRollsBack = declared
	}
	cfg.Logger = slog.New(slog.DiscardHandler)
	access, state := join(ctx, cfg)
	note("access", "", access)
	if absent != nil {
		// Left behind, the control key would make a mistyped namespace look right. To lose it is always safe.
		link.Redis.Del(context.WithoutCancel(ctx), coherence.ControlKey(cfg.Namespace))
		state = []Finding{warn(absent.Error(), "give --namespace as in the application's Config, if that has ever run")}
	}
	for _, f := range state {
		note("fleet", "", f)
	}
	if access.Level == OK {
		note("witness", "", describeWitness(cfg))
	}
	if declared && d.Overlaps() {
		note("fleet", "", warn("the fleet has declared NeverRollsBack, and this Redis can fail over", "allow +info and remove NeverRollsBack, or old values can come back"))
	}
	return ctx.Err()
}

func describeWitness(cfg larder.Config) Finding {
	if cfg.Witness != nil {
		return ok("a primary whose tables this user may change")
	}
	return Finding{
		Level: Note, Found: "none, so a Redis failover or restart that takes over 0.7 s sends every read to the database, and empties the caches",
		Fix: "set Config.Witness to the application's primary database, and pass its URL as --witness",
	}
}

// join does what an application does, and then asks after the other nodes.
func join(ctx context.Context, cfg larder.Config) (access Finding, state []Finding) {
	cfg.NoLease = true
	client, err := larder.Open(ctx, cfg)
	if err != nil {
		return fail(err.Error(), accessFix(err, cfg.Namespace)), nil
	}
	defer client.Close() // it has invalidated nothing
	waiting, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if _, err := waitForView(waiting, bridge.Unwrap(client).Node()); err != nil {
		found := "the invalidation log could not be read"
		// A write to no effect shows why Redis refuses them.
		if err := client.Redis().HDel(ctx, coherence.ControlKey(cfg.Namespace), "").Err(); err != nil {
			found += ": " + err.Error()
		}
		return fail(found, "see that Redis takes writes, and runs scripts within 750 ms"), nil
	}
	access = ok("this user may run every command that caches need, and has read the invalidation log")

	v, err := NewMonitor(client, client).collectView(ctx)
	if err != nil {
		return access, []Finding{fail(err.Error(), accessFix(err, cfg.Namespace))}
	}
	for _, problem := range v.Problems {
		state = append(state, warn(problem, "see \"larder stats\", and the log of the node concerned"))
	}
	if len(state) == 0 {
		v.Nodes = slices.DeleteFunc(v.Nodes, func(n Node) bool { return !n.HasAnswered })
		v.Caches = slices.DeleteFunc(v.Caches, func(c Cache) bool { return c.Nodes == 0 })
		state = append(state, ok("nodes: %d, caches: %d; the log was last rebuilt because %s", len(v.Nodes), len(v.Caches), v.RecoveryReason))
	}
	return access, state
}

func connectionFix(err error) string {
	_, input := errors.AsType[InputError](err)
	switch {
	case input, redisconn.Misconfigured(err):
		return "correct the URL or the server's settings, as said above"
	case strings.Contains(err.Error(), "is a replica"):
		return "give the primary's address, or a redis+sentinel:// URL, which follows it"
	}
	return "check the host and port, that Redis is running, and that this machine can reach every address that it announces"
}

func accessFix(err error, namespace string) string {
	if errors.Is(err, protocol.ErrIncompatible) || errors.Is(err, coherence.ErrWitness) {
		return "give --redis and --witness as in the application's Config"
	}
	if !redisconn.Misconfigured(err) {
		return connectionFix(err)
	}
	return fmt.Sprintf("ACL SETUSER <user> ~%s:* ~{%[1]s}:* &%[1]s:* &{%[1]s}:* +@all -@dangerous +info +cluster|slots", namespace)
}
