package checker

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/larder-go/larder/internal/testing/checker/history"
	"github.com/larder-go/larder/internal/testing/checker/node"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A fault breaks something, and mends it before it returns.
type fault struct {
	name   string
	only   Topology // if it does not suit them all
	inject func(*run)
}

var faults = []fault{
	{"node-killed", "", func(r *run) { n := r.victim(); n.Kill(); r.linger(); n.start() }},
	{"node-paused", "", func(r *run) { n := r.victim(); n.Pause(); r.outlastLease(); n.Resume() }},
	{"node-paused-long", "", func(r *run) { n := r.victim(); n.Pause(); r.sleepSeveralLeases(); n.Resume() }},
	{"node-frozen-repeatedly", "", func(r *run) { r.freezeRepeatedly(r.victim(), 1600*time.Millisecond) }},
	{"node-without-lease", "", (*run).restartWithoutLease},
	{"node-saturated", "", func(r *run) { r.victim().runCommand(node.SaturateCommand) }},
	{"node-reset", "", func(r *run) { r.repeat(r.victim().proxy.Reset) }},
	{"node-refused", "", cutOff(testserver.Refuse)},
	{"node-silent", "", cutOff(testserver.Silent)},
	{"node-silent-long", "", func(r *run) { n := r.victim(); n.proxy.Set(testserver.Silent); r.sleepSeveralLeases(); r.heal(n) }},
	{"node-mute", "", cutOff(testserver.CutRequests)},
	{"node-deaf", "", cutOff(testserver.CutReplies)},
	{"node-slow", "", (*run).slowNode},
	{"subscription-cut", "", cutOff(testserver.CutSubscriptions)},
	{"subscription-reset", "", func(r *run) { r.repeat(r.victim().proxy.ResetSubscriptions) }},
	{"writer-killed", "", (*run).killWriter},
	{"new-release", "", (*run).deploy},

	{"redis-killed", "", onRedis((*run).killRedis)},
	{"redis-killed-briefly", "", onRedis((*run).killRedisBriefly)},
	{"redis-killed-and-rolled-back", "", onRedis(rollBack((*run).outlastLease))},
	{"redis-distant", "", (*run).delayAllNodes},
	{"redis-paused", "", onRedis(func(r *run, s *testserver.Redis) { s.Pause(); r.outlastLease(); s.Resume() })},
	{"redis-restarted-empty", "", onRedis(func(_ *run, s *testserver.Redis) { s.RestartEmpty() })},
	{"redis-restarted-from-aof", "", onRedis(func(_ *run, s *testserver.Redis) { s.Restart() })},
	{"redis-restarted-from-old-rdb", "", onRedis(rollBack(func(*run) {}))},
	{"redis-flushed", "", onRedis(func(r *run, s *testserver.Redis) { r.send(s, "FLUSHALL") })},
	{"scripts-flushed", "", onRedis(func(r *run, s *testserver.Redis) { r.repeat(func() { s.Must("SCRIPT", "FLUSH") }) })},
	{"redis-full", "", onRedis(outOfMemory("noeviction"))},
	{"redis-evicting", "", onRedis(outOfMemory("allkeys-random"))},
	{"control-key-evicted", "", (*run).evictControl},

	{"first-replica-attaches", Single, (*run).attachReplica},

	{"failover-by-crash", Sentinel, (*run).sentinelCrash},
	{"failover-by-command", Sentinel, func(r *run) { r.sentinelFailover(false) }},
	{"failover-split", Sentinel, func(r *run) { r.sentinelFailover(true) }},
	{"sentinel-killed", Sentinel, (*run).killSentinel},

	{"shard-crash", Cluster, func(r *run) { r.shardCrash(r.otherShard()) }},
	{"control-shard-crash", Cluster, func(r *run) { r.shardCrash(r.controlSlot()) }},
	{"shard-handover", Cluster, func(r *run) { r.cluster.Failover(r.anyShard()) }},
	{"shard-takeover", Cluster, func(r *run) { r.takeOver(r.otherShard()) }},
	{"control-shard-takeover", Cluster, func(r *run) { r.takeOver(r.controlSlot()) }},
	{"slots-migrate", Cluster, (*run).migrateEntries},
	{"control-slot-migrates", Cluster, func(r *run) { r.migrate(r.controlSlot(), r.linger) }},
}

// witnessFaults need Round.Witness.
var witnessFaults = []fault{
	{"witness-down", "", func(r *run) { r.withoutWitness(r.outlastLease) }},
	{"witness-down-and-node-cut-off", "", func(r *run) { r.withoutWitness(func() { cutOff(testserver.Silent)(r) }) }},
	{"witness-and-redis-down", "", func(r *run) { r.withoutWitness(func() { r.killRedis(r.controlPrimary()) }) }},
	{"redis-down-long", "", onRedis(func(r *run, s *testserver.Redis) { s.Kill(); r.sleepSeveralLeases(); s.RestartEmpty() })},
	{"writer-killed-in-outage", Single, (*run).killWriterInOutage},
}

var allFaults = slices.Concat(faults, witnessFaults)

// ListFaults returns the names of the faults that suit the round's deployment.
func (r Round) ListFaults() (names []string) {
	for index, f := range allFaults {
		if (f.only == "" || f.only == r.Topology) && (index < len(faults) || r.Witness) {
			names = append(names, f.name)
		}
	}
	return names
}

// Plan returns the round of a seed. Consecutive seeds take the topologies in turn. Each topology takes the
// builds of Redis in turn, has a witness in every other round, and draws its faults from one shuffled list
// after another, so that none is missed. One single server in three has a hidden replication id.
func Plan(seed uint64) Round {
	const perRound = 7
	turn := int(seed / uint64(len(Topologies)))
	round := Round{
		Seed: seed, Topology: Topologies[seed%uint64(len(Topologies))],
		Build: testserver.Builds[(turn+turn/len(testserver.Builds))%len(testserver.Builds)], Burst: 2000, Rest: time.Millisecond,
		RedisReaders: 128, NoLease: seed%5 == 4,
	}
	list := round.ListFaults()
	for _, f := range faults {
		if f.only == round.Topology { // a topology's own faults come twice as often
			list = append(list, f.name)
		}
	}
	for i := turn * perRound; i < (turn+1)*perRound; i++ {
		order := rand.New(rand.NewPCG(uint64(i/len(list)), 0)).Perm(len(list))
		round.Faults = append(round.Faults, list[order[i%len(list)]])
	}
	round.Witness, round.HiddenID = turn%2 == 1, round.Topology == Single && turn%3 == 2
	if extra := round.ListFaults()[len(Round{Topology: round.Topology}.ListFaults()):]; len(extra) > 0 {
		first := turn / 2 * 2
		round.Faults = append(round.Faults, extra[first%len(extra)], extra[(first+1)%len(extra)])
	}
	return round
}

func (r *run) inject(name string) {
	allFaults[slices.IndexFunc(allFaults, func(f fault) bool { return f.name == name })].inject(r)
}

func (r *run) withoutWitness(during func()) {
	r.witness.Set([]testserver.Fault{testserver.Refuse, testserver.Silent}[r.IntN(2)])
	defer r.witness.Set(testserver.Healthy)
	during()
}

// killWriterInOutage kills a node whose invalidation has returned ErrPending. After 1.5 s, the write counts as finished.
func (r *run) killWriterInOutage() {
	r.single.Kill()
	r.linger()
	n := r.victim()
	version, err := strconv.ParseUint(n.runCommand(node.WriteCommand), 10, 32)
	r.check(err)
	n.Kill()
	time.Sleep(1500 * time.Millisecond)
	r.finishIntendedWrite(version)
	r.linger()
	r.single.RestartEmpty()
	n.start()
}

func (r *run) finishIntendedWrite(version uint64) {
	r.own.Add(history.Event{Kind: history.Killed, Outcome: history.Done, Row: node.IntendedRow, Version: uint32(version), Tick: r.board.Tick.Add(1)})
}

func (r *run) victim() *process {
	n := r.nodes[r.IntN(len(r.nodes))]
	r.note("victim node=%d", n.config.Index)
	return n
}

func (r *run) sleep(least, most time.Duration) {
	time.Sleep(least + time.Duration(r.Int64N(int64(most-least))))
}

// linger waits for part of a lease.
func (r *run) linger() { r.sleep(100*time.Millisecond, 900*time.Millisecond) }

// outlastLease waits until writers have given up on a lease, and some more have finished.
func (r *run) outlastLease() { r.sleep(1300*time.Millisecond, 2200*time.Millisecond) }

func (r *run) sleepSeveralLeases() { r.sleep(3*time.Second, 10*time.Second) }

func (r *run) repeat(f func()) {
	for range 5 {
		f()
		r.sleep(0, 300*time.Millisecond)
	}
}

func cutOff(how testserver.Fault) func(*run) {
	return func(r *run) {
		n := r.victim()
		n.proxy.Set(how)
		r.outlastLease()
		r.heal(n)
	}
}

// heal ends a node's network fault. What was held back is either delivered late or lost.
func (r *run) heal(n *process) {
	if r.IntN(2) == 0 {
		n.proxy.Reset()
	}
	n.proxy.Set(testserver.Healthy)
}

func (r *run) slowNode() {
	n := r.victim()
	n.proxy.Delay(time.Duration(5+r.IntN(60)) * time.Millisecond)
	r.outlastLease()
	n.proxy.Delay(0)
}

// delayAllNodes gives every node a round trip of 200 ms to Redis, until some writes have finished at that latency.
func (r *run) delayAllNodes() {
	for _, n := range r.nodes {
		n.proxy.Delay(100 * time.Millisecond)
		defer n.proxy.Delay(0)
	}
	r.victim().proxy.Reset() // this node must also connect at that latency
	r.outlastLease()
	r.awaitWrites(5)
}

// freezeRepeatedly pauses n three times, for up to maxPause each, as a serverless platform does between requests.
func (r *run) freezeRepeatedly(n *process, maxPause time.Duration) {
	for range 3 {
		n.Pause()
		r.sleep(maxPause/8, maxPause)
		n.Resume()
		r.sleep(20*time.Millisecond, 200*time.Millisecond)
	}
}

// restartWithoutLease gives the first node Config.NoLease for the rest of the round, and freezes it.
func (r *run) restartWithoutLease() {
	n := r.nodes[0]
	n.close()
	n.config.NoLease = true
	n.start()
	r.awaitRecovery()
	r.freezeRepeatedly(n, 500*time.Millisecond)
}

// deploy closes a node, and starts it with the other version of the value's type.
func (r *run) deploy() {
	n := r.victim()
	n.close()
	n.config.NewRelease = !n.config.NewRelease
	n.start()
	r.outlastLease()
}

// killWriter kills a node between a commit and its invalidation. Three seconds later, the write counts as finished.
func (r *run) killWriter() {
	const grace = 3 * time.Second
	n := r.victim()
	for range 10 {
		version, err := strconv.ParseUint(n.runCommand(node.HangCommand), 10, 32)
		r.check(err)
		n.Kill()
		killed := time.Now()
		// A node that finds Redis slow writes with no intent, and promises nothing. It gets another try.
		hasIntent := r.hasOpenIntent(node.IntendedCache)
		n.start()
		if hasIntent {
			time.Sleep(time.Until(killed.Add(grace)))
			r.finishIntendedWrite(version)
			return
		}
		r.awaitRecovery()
	}
	r.t.Fatalf("Update noted no intent in ten tries")
}
