package bloom

import (
	"math/rand/v2"
	"testing"
)

func TestFilterKeepsItsRateUntilOutgrown(t *testing.T) {
	const n = 100_000
	f, added := New(n), 0
	for rnd := rand.New(rand.NewPCG(1, 1)); !f.Outgrown(); added++ {
		f.Add(rnd.Uint64())
	}
	if bytes := 8 * len(f.words); added < n || bytes > n*22/10 {
		t.Errorf("it took %d hashes, in %d bytes", added, bytes)
	}
	passed := 0
	again, others := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
	for range added {
		if !f.MayHave(again.Uint64()) {
			t.Fatal("it denies a hash that was added")
		}
		if f.MayHave(others.Uint64()) {
			passed++
		}
	}
	if passed*1000 > added {
		t.Errorf("%d of %d absent hashes passed", passed, added)
	}
}
