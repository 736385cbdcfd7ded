package codec

import (
	"slices"
	"strings"
	"testing"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/larder-go/larder/internal/testing/assert"
)

type graphNode struct {
	Edges  []*graphNode
	Labels map[string]int
}

func TestSharedPointersAndMapsStayShared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		labels := []map[string]int{{}, {"a": 1}, {"a": 1}}
		var nodes []*graphNode
		var edgeIndexes [][]int
		var labelIndexes []int
		for i := range rapid.IntRange(1, 8).Draw(t, "node count") {
			labelIndexes = append(labelIndexes, rapid.IntRange(0, len(labels)-1).Draw(t, "label index"))
			edgeIndexes = append(edgeIndexes, rapid.SliceOfN(rapid.IntRange(0, max(i-1, 0)), 0, min(i, 3)).Draw(t, "edges"))
			node := &graphNode{Labels: labels[labelIndexes[i]]}
			for _, index := range edgeIndexes[i] {
				node.Edges = append(node.Edges, nodes[index])
			}
			nodes = append(nodes, node)
		}
		assertRoundTrip(t, nodes)
		for source, copied := range makeCopies(t, nodes) {
			copied[0].Labels["edited"] = 1
			for i, node := range copied {
				if node == nodes[i] || nodes[i].Labels["edited"] != 0 {
					t.Fatalf("%s: node %d shares memory with the original", source, i)
				}
				if isEdited := node.Labels["edited"] == 1; isEdited != (labelIndexes[i] == labelIndexes[0]) {
					t.Fatalf("%s: an edit of node 0's map reached node %d: %t", source, i, isEdited)
				}
				for j, index := range edgeIndexes[i] {
					if node.Edges[j] != copied[index] {
						t.Fatalf("%s: edge %d of node %d does not point to node %d", source, j, i, index)
					}
				}
			}
		}
	})
}

// The reader has its own Type, as on another node, so only Decode tells it that the value has sharing.
func TestExponentialSharingTakesLinearSpace(t *testing.T) {
	node := &graphNode{}
	for range 100 {
		node = &graphNode{Edges: []*graphNode{node, node}}
	}
	encoded := assert.Must(assert.Must(For[*graphNode]()).Append(nil, &node))
	reader := assert.Must(For[*graphNode]())
	var decoded *graphNode
	assert.NoError(t, reader.Decode(string(encoded), &decoded))
	clone := assert.Must(reader.Clone(&decoded))
	if size := reader.Size(&clone); len(encoded) > 1000 || size > 10_000 || clone.Edges[0] != clone.Edges[1] {
		t.Errorf("101 nodes encode to %d bytes and measure %d bytes", len(encoded), size)
	}
}

// In index order each node refers to one that is already written, but Clone could start from the other end.
func TestDepthLimitCountsSharedTargets(t *testing.T) {
	nodes := []*graphNode{{}}
	for i := range maxDepth {
		nodes = append(nodes, &graphNode{Edges: []*graphNode{nodes[i]}})
	}
	_, err := assert.Must(For[[]*graphNode]()).Append(nil, &nodes)
	assert.ErrorIs(t, err, errTooDeep)
}

func TestInvalidReferencesAreRejected(t *testing.T) {
	type value struct {
		Number *int8
		Text   *string
		Again  *int8
	}
	c := assert.Must(For[value]())
	assert.NoError(t, c.Decode("\x02\x00\x00\x03", new(value)))
	for name, encoded := range map[string]string{
		"target of another type": "\x02\x00\x03\x00",
		"target is not shared":   "\x01\x00\x00\x03",
		"offset past the end":    "\x02\x00\x00" + strings.Repeat("\xff", 9) + "\x01",
		"reference to itself":    "\x03\x00\x00",
	} {
		t.Run(name, func(t *testing.T) { assert.ErrorIs(t, c.Decode(encoded, new(value)), errGarbage) })
	}
}

func TestOnlyAStringThatIsNearlyAllOfTheInputRetainsIt(t *testing.T) {
	codec := assert.Must(For[[]string]())
	for _, test := range []struct {
		sizes        []int
		retainsInput []bool
	}{
		{[]int{100}, []bool{false}},
		{[]int{100_000, 10}, []bool{true, false}},
		{[]int{100_000, 50_000}, []bool{false, false}},
	} {
		var original, decoded []string
		for _, size := range test.sizes {
			original = append(original, strings.Repeat("x", size))
		}
		input := string(assert.Must(codec.Append(nil, &original)))
		assert.NoError(t, codec.Decode(input, &decoded))
		assert.Equal(t, slices.Equal(decoded, original), true)
		for i, text := range decoded {
			offset := uintptr(unsafe.Pointer(unsafe.StringData(text))) - uintptr(unsafe.Pointer(unsafe.StringData(input)))
			assert.Equal(t, offset < uintptr(len(input)), test.retainsInput[i])
		}
	}
}
