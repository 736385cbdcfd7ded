package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"unsafe"
)

// A kind is a type of key and a type of value, and how a program would hand them to a cache that takes strings.
type kind[K comparable, V any] struct {
	key   func(id int64) K
	id    func(K) int64
	text  func(K) string // with peerPrefix
	value func(Row) V
	// identify returns the id and the version of the row that a value was made of.
	identify func(V) (id, version int64)
	raw      bool // V is a string, which needs no JSON
	shared   bool // Larder is told that nobody edits a value
}

func (k kind[K, V]) marshal(v *V) ([]byte, error) {
	if k.raw {
		s := *any(v).(*string)
		return unsafe.Slice(unsafe.StringData(s), len(s)), nil
	}
	return json.Marshal(v)
}

func (k kind[K, V]) unmarshal(s string, v *V) error {
	if k.raw {
		*any(v).(*string) = s
		return nil
	}
	return json.Unmarshal(unsafe.Slice(unsafe.StringData(s), len(s)), v)
}

// check returns the version of a value that was read for id.
func (k *kind[K, V]) check(id int64, v V, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	got, version := k.identify(v)
	if got != id {
		return 0, wrongRow(got, id)
	}
	return version, nil
}

func byID[V any](value func(Row) V, identify func(V) (id, version int64)) kind[int64, V] {
	same := func(id int64) int64 { return id }
	text := func(id int64) string { return peerPrefix + strconv.FormatInt(id, 10) }
	return kind[int64, V]{key: same, id: same, text: text, value: value, identify: identify}
}

func sameRow(r Row) Row                  { return r }
func identifyRow(r Row) (int64, int64)   { return r.ID, r.Version }
func (k kind[K, V]) sharing() kind[K, V] { k.shared = true; return k }

var rows = byID(sameRow, identifyRow)

// stringKeys are made beforehand, and serve a peer as they are.
var stringKeys = kind[string, Row]{
	key:   func(id int64) string { return addresses()[id] },
	id:    func(key string) int64 { return number(key[len(peerPrefix)+len("customer-"):]) },
	text:  func(key string) string { return key },
	value: sameRow, identify: identifyRow,
}

var addresses = sync.OnceValue(func() []string {
	all := make([]string, coldRows)
	for i := range all {
		all[i] = fmt.Sprintf("%scustomer-%08d@example.com", peerPrefix, i)
	}
	return all
})

// number reads eight digits.
func number(s string) (n int64) {
	for i := range 8 {
		n = 10*n + int64(s[i]-'0')
	}
	return n
}

type pageKey struct {
	Tenant string
	ID     int64
	Page   int
}

var structKeys = kind[pageKey, Row]{
	key: func(id int64) pageKey { return pageKey{"north-shore", id, 3} },
	id:  func(key pageKey) int64 { return key.ID },
	text: func(key pageKey) string {
		return peerPrefix + key.Tenant + ":" + strconv.FormatInt(key.ID, 10) + ":" + strconv.Itoa(key.Page)
	},
	value: sameRow, identify: identifyRow,
}

// texts are strings of words in random order, which begin with their id.
func texts(size int) kind[int64, string] {
	body := sync.OnceValue(func() string {
		var b strings.Builder
		words, random := strings.Fields(summary), rand.New(rand.NewPCG(3, 4))
		for b.Len() < size {
			b.WriteString(words[random.IntN(len(words))] + " " + strconv.Itoa(random.IntN(1000)) + " ")
		}
		return b.String()[:size-8]
	})
	k := byID(func(r Row) string { return fmt.Sprintf("%08d", r.ID) + body() },
		func(s string) (int64, int64) { return number(s), 0 })
	k.raw = true
	return k
}

const elements = 20 // of a slice or a map

var (
	pointers = byID(func(r Row) *Row { return &r }, func(r *Row) (int64, int64) { return r.ID, r.Version })
	lists    = byID(func(r Row) []Row {
		list := make([]Row, elements)
		for i := range list {
			list[i] = r
		}
		return list
	}, func(list []Row) (int64, int64) { return list[elements-1].ID, 0 })
	tables = byID(func(r Row) map[string]int64 {
		table := map[string]int64{"id": r.ID}
		for i := 1; i < elements; i++ {
			table["warehouse-"+strconv.Itoa(i)] = int64(i)
		}
		return table
	}, func(table map[string]int64) (int64, int64) { return table["id"], 0 })
)
