package redisconn

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// viewOf returns the view of a primary that takes the named nodes for the owners. A node's name is its address.
func viewOf(owners string) view {
	var slots []redis.ClusterSlot
	for i, name := range strings.Fields(owners) {
		slots = append(slots, redis.ClusterSlot{Start: i, End: i, Nodes: []redis.ClusterNode{{ID: name, Addr: name}, {ID: "replica"}}})
	}
	v, _ := newView(slots, "asked:1")
	v.history = "h"
	return v
}

func TestClusterMajority(t *testing.T) {
	before, after := viewOf("a b c"), viewOf("a b d")
	replica := before
	replica.history = ""
	for name, c := range map[string]struct {
		views map[string]view
		want  string
	}{
		"all agree":                   {map[string]view{"a": before, "b": before, "c": before}, before.key},
		"one is silent":               {map[string]view{"a": before, "c": before}, before.key},
		"a deposed primary disagrees": {map[string]view{"a": after, "b": after, "c": before, "d": after}, after.key},
		"one alone":                   {map[string]view{"c": before}, ""},
		"half is no majority":         {map[string]view{"a": viewOf("a b c d"), "b": viewOf("a b c d")}, ""},
		"a replica has no vote":       {map[string]view{"a": before, "b": replica}, ""},
		"an alias has no vote":        {map[string]view{"a": before, "alias-of-a": before}, ""},
		"two majorities":              {map[string]view{"a": before, "c": before, "b": after, "d": after}, ""},
	} {
		if got, ok := majority(c.views); got.key != c.want || ok != (c.want != "") {
			t.Errorf("%s: got %q, want %q", name, got.key, c.want)
		}
	}
}

func TestOnlyANewShardMayJoinALinkUninvited(t *testing.T) {
	agreed := viewOf("a b c")
	views := map[string]view{"a": agreed, "b": agreed, "new": agreed, "deposed": viewOf("a b deposed")}
	l := newClusterLayout(agreed, views, []string{"new", "deposed", "silent"})
	if len(l.primaries) != 3 || l.primaries["new"] == "" || l.whole {
		t.Errorf("got %+v; want a, b and new, and not whole", l)
	}
}

func TestViewFillsInAMissingHostAndDropsReplicas(t *testing.T) {
	if nodes := viewOf(":7000").slots[0].Nodes; len(nodes) != 1 || nodes[0].Addr != "asked:7000" {
		t.Errorf("got %+v", nodes)
	}
}

func TestRosterSize(t *testing.T) {
	var r roster
	seeds := []string{"one:1", "alias-of-one:1"}
	expect := func(when string, want int) {
		t.Helper()
		if got := r.size(seeds); got != want {
			t.Errorf("%s: %d sentinels, want %d", when, got, want)
		}
	}
	expect("before any answer", 2)
	r.hear("one:1", opinion{id: "1"}, true)
	r.hear("alias-of-one:1", opinion{id: "1"}, true)
	expect("one sentinel under two names", 1)

	full := opinion{id: "1", peers: map[string]string{"2": "two:1", "3": "three:1"}}
	for range 2 * forgetAfter {
		r.age()
		r.hear("one:1", full, true)
	}
	expect("two that are listed but never answer", 3)
	r.hear("two:1", opinion{id: "2b"}, false)
	expect("one restarted under a new id", 3)

	for range forgetAfter {
		r.age()
		r.hear("one:1", opinion{id: "1"}, true)
	}
	expect("soon after the only one in reach forgot its peers", 3)
	r.age()
	expect("long after", 1)
}
