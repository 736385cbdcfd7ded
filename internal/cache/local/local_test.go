package local

import (
	"math/rand/v2"
	"sync"
	"testing"
)

// Each goroutine owns some keys, and must read back its last write or nothing,
// while the others crowd its items out of the index and the store.
func TestAReplacedOrRemovedItemIsNeverReturned(t *testing.T) {
	var tier Tier[int, int]
	tier.Limits.Entries = 100
	hash := func(k int) uint64 { return uint64(k/2<<8 | k/2%8) } // pairs of keys collide, and the index is crowded
	var wg sync.WaitGroup
	for owner := range 4 {
		wg.Go(func() {
			rnd, last, hits := rand.New(rand.NewPCG(uint64(owner), 0)), map[int]int{}, 0
			for i := 1; i < 20_000; i++ {
				switch key := owner*40 + rnd.IntN(40); rnd.IntN(8) {
				case 0:
					tier.Put(key, hash(key), &Item[int, int]{Data: i}, 1, 0)
					last[key] = i
				case 1:
					tier.Remove(hash(key))
					delete(last, key)
				default:
					if it := tier.Get(key, hash(key), uint64(i)); it != nil {
						if hits++; it.Data != last[key] {
							t.Errorf("key %d holds %d, expected %d", key, it.Data, last[key])
							return
						}
					}
				}
			}
			if hits < 1000 {
				t.Errorf("only %d hits", hits)
			}
		})
	}
	wg.Wait()
}
