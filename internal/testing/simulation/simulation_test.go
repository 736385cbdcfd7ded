package simulation_test

import (
	"flag"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/mutation"
	"github.com/larder-go/larder/internal/testing/simulation"
	"github.com/larder-go/larder/internal/testing/testserver"
)

var search = flag.Bool("search", false, "look for each mutant's failing seed from 0")

func TestMain(m *testing.M) { testserver.Main(m) }

// runSimulation builds the command without the race detector, which a single goroutine has no use for.
func runSimulation(t *testing.T, edit mutation.Edit, firstSeed, runCount int) (output string, err error) {
	t.Helper()
	program, err := mutation.Build("github.com/larder-go/larder/internal/testing/simulation/cmd/simulate", t.TempDir(), edit, "-race=false")
	assert.NoError(t, err)
	raw, err := exec.CommandContext(t.Context(), program, "-seed", strconv.Itoa(firstSeed), "-runs", strconv.Itoa(runCount)).CombinedOutput()
	return string(raw), err
}

func TestNoSeedFails(t *testing.T) {
	t.Parallel()
	output, err := runSimulation(t, mutation.Edit{}, 0, 2000)
	if err != nil || !strings.HasPrefix(output, "2000 runs passed") {
		t.Fatalf("%v: %s", err, output)
	}
	t.Log(output)
}

func TestSeedReplaysExactly(t *testing.T) {
	interpreter, digests := simulation.NewInterpreter(), map[uint64]bool{}
	const seedCount = 6
	for seed := range uint64(seedCount) {
		result := simulation.Run(interpreter, seed, simulation.Options{})
		assert.Equal(t, simulation.Run(simulation.NewInterpreter(), seed, simulation.Options{}), result)
		digests[result.Digest] = true
	}
	assert.Equal(t, len(digests), seedCount)
}

// Each mutant lacks one rule of docs/architecture.md. The search for a failure starts at seed, or with -search at 0.
var mutants = []struct {
	name                string
	seed                int
	file, old, new      string
	expectedDescription string
}{
	{"1 watermarks", 0, "view.go", "case position <= logPosition<<localBits:", "case position >= 0:", "stale read"},
	{"1 pending invalidations", 0, "view.go", "if v.pending.contains(id) {", "if false {", "stale read"},
	{"2 table floors", 0, "tables.go", "table.FinishLoad(t.floor << localBits)", "table.FinishLoad(0)", "stale read"},
	{"3 short tail", 0, "renewal.go", "m.resetView(epoch, reply.head, headLink)", "if epoch != log.epoch || m.HiddenID { m.resetView(epoch, reply.head, headLink) }; log.cursor = reply.head", "stale read"},
	{"3 replay", 0, "log.lua", "if info[1] == known_epoch then", "if false then", "dropped its memory"},
	{"4 acknowledgements", 0, "log.lua", "waiting = #(get('members') or '') / MEMBER_SIZE", "waiting = 0", "stale read"},
	{"4 joiner catches up", 0, "renewal.go", "m.applyRecords(from, records)", "if reply.head = 0; m.HiddenID { m.applyRecords(from, records) }", "stale read"},
	{"5 writer's survey", 1657, "invalidation.go", "if !m.hasSurveyFor(p.invalidation.began.real) {", "if false {", "stale read"},
	{"5 append again", 0, "invalidation.go", "slices.Concat(parts, w.inFlight, w.queue), nil", "slices.Concat(parts[:0], w.inFlight, w.queue), w.unconfirmed", ""},
	{"6 reader's survey", 0, "head.go", "!request.hasHead && m.hasSurveyFor(request.lastJoined)", "!request.hasHead", "stale read"},
	{"6 reader catches up", 0, "head.go", "request.hasHead && log.cursor >= request.head", "request.hasHead", "stale read"},
	{"7 wait before removal", 0, "membership.go", "if m.isComplete(mark) {", "if true {", "stale read"},
	{"7 marks", 0, "log.lua", "  redis.call('HSET', control, 'marks', marks)\n", "", "has not recovered"},
	{"8 lease ends before leaving", 0, "membership.go", "	m.view.lease.Store(nil)\n", "", "stale read"},
	{"8 rejoin backoff", 0, "membership.go", "t.now.Sub(s.leftAt) >= s.rejoinDelay && t.now.Sub(t.punctualSince) >= s.rejoinDelay:", "true:", ""},
	{"9 recovery", 0, "log.lua", "if primary ~= state[2] and primary ~= 'never-rolls-back' then", "if false then", "stale read"},
	{"10 installer has a lease", 753, "renewal.go", "m.hasLease() && m.membership.lease.term == log.term", "m.membership.lease != nil", "stale read"},
	{"10 installer stops acknowledging", 4464, "machine.go", "if m.log.frozen {", "if false {", "stale read"},
	{"10 tables are restored", 0, "tables.go", "m.prepareRestore(t, table, floor)", "", "rejects a valid entry"},
	{"11 settling", 0, "log.lua", "'installed' or 'settling',", "'installed' or 'settled',", "stale read"},
	{"11 distinct positions", 0, "renewal.go", "max(log.cursor, log.base) + termGap", "log.cursor", "stale read"},
	{"12 wait before an epoch", 0, "wait.go", "m.HiddenID && r.status == statusRecovering", "r.status == statusRecovering", "stale read"},
	{"13 intents are restored", 0, "renewal.go", "m.restoreIntents()", "", "stale read"},
	{"13 orphans", 0, "renewal.go", "m.observeOrphans(orphans)", "_ = orphans", "stale read"},
	{"14 listed nodes become members", 0, "log.lua", "    add_members(listed)\n", "", "stale read"},
	{"14 an epoch's members", 128, "log.lua", "add_members(is_hidden and member or listed)", "add_members(is_hidden and member or '')", "stale read"},
	{"14 reserved positions", 296, "renewal.go", "formatNumber(r.wait.base)", `"0"`, "stale read"},
	{"15 listed after a renewal", 136, "witness.go", "s.listing, s.insertedAt, m.renewal.urgent = listing, m.timing.now, true", "s.listing, s.isListed = listing, true", "stale read"},
	{"16 removal deletes the listing", 0, "membership.go", "m.newWaitKind(deleteMember)", "m.newWaitKind(noStatement)", "stale read"},
	{"16 the wait starts at the commit", 412, "witness.go", "w.statement, w.readAt = noStatement, m.timing.now", "w.statement = noStatement", "stale read"},
	{"17 the lease needs the listing", 0, "witness.go", "case !snapshot.IsListed:", "case false:", "stale read"},
	{"17 wait for an install", 88, "witness.go", "w.delay = installTimeout", "", "dropped its memory"},
	{"18 pending rows", 280, "invalidation.go", "		m.requestRows(invalidation)\n", "", "stale read"},
	{"18 intents get rows", 104, "intent.go", "m.requestIntentRow(intent)", "", "stale read"},
	{"19 rows are applied", 280, "rows.go", "m.view.applyLocally(changes, m.Caches, m.timing.now)", "", "stale read"},
	{"19 rows are appended", 280, "rows.go", "writer.adoptions = append(writer.adoptions, m.enqueueBackground(changes))", "", "stale read"},
	{"20 links", 45, "log.lua", "local is_on_chain = get_link(cursor) == cursor_link", "local is_on_chain = true", "stale read"},
	{"21 a lease begins with a record", 0, "membership.go", "if m.canRenew() {", "if true {", "stale read"},
	{"21 a missing record ends the lease", 599, "renewal.go", "m.HiddenID && isRestart && (!canReplay || from < log.cursor)", "false", "stale read"},
	{"22 a leaseholder acknowledges", 93, "log.lua", "has_lease and vouched < published then", "vouched < published then", "stale read"},
	{"23 an epoch deletes the listings", 512, "wait.go", "m.newWaitKind(deleteAllMembers)", "m.newWaitKind(noStatement)", "stale read"},
	{"23 waits are bounded", 168, "wait.go", `return newLease("", w.sentAt.Add(leaseValidity)).isValid(m.timing.now)`, "return true", "stale read"},
	{"24 entries carry confirmed positions", 152, "log.go", "	if !m.HiddenID {\n", "	if true {\n", "stale read"},
	{"24 no reads without a lease", 77, "head.go", " || m.HiddenID {", " {", "stale read"},
}

func TestEveryRuleIsNeeded(t *testing.T) {
	t.Parallel()
	for _, mutant := range mutants {
		t.Run(mutant.name, func(t *testing.T) {
			edit := mutation.Edit{File: "internal/coherence/protocol/" + mutant.file, Old: mutant.old, New: mutant.new}
			firstSeed := mutant.seed
			if *search {
				firstSeed = 0
			}
			output, err := runSimulation(t, edit, firstSeed, 6000)
			if err == nil || !strings.HasPrefix(output, "seed ") || !strings.Contains(output, mutant.expectedDescription) {
				t.Fatalf("expected a failure with %q, got: %s", mutant.expectedDescription, output)
			}
			t.Log(output)
		})
	}
}

// Every call of some runs is repeated on a real server, from the same state.
func TestSimulatedRedisMatchesRealRedis(t *testing.T) {
	options := assert.Must(redis.ParseURL(testserver.RedisURL(t)))
	client, ctx, script := redis.NewClient(options), t.Context(), redis.NewScript(simulation.Script)
	defer client.Close()
	subscription := client.Subscribe(ctx, "log")
	defer subscription.Close()
	assert.Must(subscription.Receive(ctx))

	operations, current := map[string]bool{}, map[string]string{}
	compare := func(before, after map[string]string, args, expected, published []string) {
		operations[args[0]] = true
		if !maps.Equal(before, current) {
			assert.NoError(t, client.Del(ctx, simulation.ControlKey).Err())
			if len(before) > 0 {
				assert.NoError(t, client.HSet(ctx, simulation.ControlKey, before).Err())
			}
		}
		reply := assert.Must(script.Run(ctx, client, []string{simulation.ControlKey}, args).StringSlice())
		current = assert.Must(client.HGetAll(ctx, simulation.ControlKey).Result())
		if !slices.Equal(reply, expected) || !maps.Equal(current, after) {
			t.Fatalf("%q\nreal:      %q %q\nsimulated: %q %q", args, reply, current, expected, after)
		}
		for _, message := range published {
			assert.Equal(t, assert.Must(subscription.ReceiveMessage(ctx)).Payload, message)
		}
	}
	interpreter := simulation.NewInterpreter()
	for seed := range uint64(8) {
		assert.Equal(t, simulation.Run(interpreter, seed, simulation.Options{OnCall: compare}).Failure, "")
	}
	assert.Equal(t, strings.Join(slices.Sorted(maps.Keys(operations)), " "), "acknowledge append intend leave mark read renew restore table")
}
