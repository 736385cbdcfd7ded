package coherence

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
)

// An operator asks for reports by incrementing the control hash's "asked". Each node sees that at
// its next renewal, and writes "term asked JSON" to a key of its own, which expires. A node that
// has caches and is not a member also adds itself to the reporters.

const reportTTL = 10 * time.Second

var errNotReached = errors.New("larder: Redis has not been reached")

// ID returns the ID in this node's reports.
func (n *Node) ID() string { return n.id }

// Report describes this node, without its hot keys and SQL statements.
func (n *Node) Report() report.Node { return n.describe(false) }

// ReportDetails is Report with hot keys and SQL statements. It makes the caches count their keys for a while.
func (n *Node) ReportDetails() report.Node { return n.describe(true) }

var getDefaultName = sync.OnceValue(func() string {
	executable, _ := os.Executable() // both are only labels
	host, _ := os.Hostname()
	return fmt.Sprintf("%s on %s, pid %d", filepath.Base(executable), host, os.Getpid())
})

func (n *Node) describe(hot bool) report.Node {
	status := n.Status()
	r := report.Node{
		ID: n.id, Name: cmp.Or(n.Instance, getDefaultName()), StartedAt: n.startedAt, At: time.Now(), Caches: n.Caches.Report(hot),
		RedisLatency: n.RedisLatency.Histogram(), Invalidations: n.invalidationLatency.Histogram(), Events: n.listEvents(),
		Leased: !status.LeaseEnd.IsZero(), Applied: status.Position, Owes: status.Pending, OnWitness: status.OnWitness, NoLease: n.NoLease,
	}
	if r.Leased {
		r.LeaseLeft = min(status.LeaseEnd.Sub(r.At), Lease)
	}
	if n.machine != nil {
		n.runLocked(func() { r.WaitedFor = n.machine.SlowNodes() })
	}
	return r
}

// answerOperator writes a report if one has been asked for since the last. It runs under n.mu.
func (n *Node) answerOperator(status *statusSnapshot) {
	request := status.Term + " " + status.Asked
	if status.Asked == "" || request == n.lastReported || status.Failure != nil {
		return
	}
	n.lastReported = request
	n.workers.Start(func() {
		r := n.describe(true)
		text, err := json.Marshal(r)
		if err != nil || !status.Member && len(r.Caches) == 0 {
			return
		}
		pipe := status.getLink().Redis.Pipeline()
		pipe.Set(n.ctx, n.getKey("report:"+n.id), request+" "+string(text), reportTTL)
		if !status.Member {
			pipe.HSet(n.ctx, n.getKey("reporters"), n.id, "")
			pipe.PExpire(n.ctx, n.getKey("reporters"), reportTTL)
		}
		_, _ = pipe.Exec(n.ctx) // after an error the node shows as silent
	})
}

// Overview asks every node for a report, and waits up to 400 ms for the members' answers.
func (n *Node) Overview(ctx context.Context) (report.Fleet, error) {
	if n.Redis == nil {
		self := n.describe(true)
		return report.Fleet{Began: n.startedAt, Seq: self.Applied, Nodes: []report.Node{self}}, nil
	}
	link := n.status.Load().getLink()
	if link == nil {
		return report.Fleet{}, errNotReached
	}
	asked, err := link.Redis.HIncrBy(ctx, n.controlKey, "asked", 1).Result()
	if err != nil {
		return report.Fleet{}, err
	}
	for began := time.Now(); ; {
		if err := backoff.Sleep(ctx, Lease/20); err != nil {
			return report.Fleet{}, err
		}
		// Nodes that are not members answer within one renewal, if there are any.
		fleet, err := n.gatherReports(ctx, link.Redis, asked)
		if elapsed := time.Since(began); err != nil || len(fleet.Silent) == 0 && elapsed > Lease*3/10 || elapsed > Lease*2/5 {
			return fleet, err
		}
	}
}

func (n *Node) gatherReports(ctx context.Context, client redis.UniversalClient, asked int64) (fleet report.Fleet, err error) {
	pipe := client.Pipeline()
	control := pipe.HMGet(ctx, n.controlKey, "epoch", "why", "head", "members", "began", "term")
	reporters := pipe.HKeys(ctx, n.getKey("reporters"))
	if _, err := pipe.Exec(ctx); err != nil {
		return fleet, err
	}
	getText := func(reply any) string { text, _ := reply.(string); return text }
	fields := control.Val()
	fleet.Epoch, fleet.RecoveryReason = getText(fields[0]), getText(fields[1])
	fleet.Seq, _ = strconv.ParseUint(getText(fields[2]), 10, 64)
	began, _ := strconv.ParseInt(getText(fields[4]), 10, 64)
	fleet.Began = time.UnixMilli(began)

	var members, keys []string
	for list := getText(fields[3]); len(list) >= protocol.MemberIDSize; list = list[protocol.MemberIDSize:] {
		members = append(members, list[:protocol.NodeIDSize])
	}
	nodes := slices.Compact(slices.Sorted(slices.Values(slices.Concat(members, reporters.Val()))))
	if len(nodes) == 0 {
		return fleet, nil
	}
	for _, node := range nodes {
		keys = append(keys, n.getKey("report:"+node))
	}
	replies, err := client.MGet(ctx, keys...).Result()
	for index, reply := range replies {
		answer, isCurrentTerm := strings.CutPrefix(getText(reply), getText(fields[5])+" ")
		number, body, _ := strings.Cut(answer, " ")
		answered, _ := strconv.ParseInt(number, 10, 64)
		var r report.Node
		switch {
		case isCurrentTerm && answered >= asked && json.Unmarshal([]byte(body), &r) == nil:
			fleet.Nodes = append(fleet.Nodes, r)
		case slices.Contains(members, nodes[index]):
			fleet.Silent = append(fleet.Silent, nodes[index])
		case reply == nil:
			client.HDel(ctx, n.getKey("reporters"), nodes[index])
		}
	}
	return fleet, err
}
