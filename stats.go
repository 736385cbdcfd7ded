package larder

// Stats counts what one cache has done on this node. Hits count keys, absent ones too.
type Stats struct {
	LocalHits uint64 // answered from memory
	RedisHits uint64 // answered by Redis
	Shared    uint64 // answered by joining another caller's look-up or load
	Guarded   uint64 // answered "not found" by the guard
	Stale     uint64 // answered only thanks to StaleFor

	Loads      uint64 // calls of a loader
	LoadErrors uint64 // those that failed, panicked or took too long
	Shed       uint64 // loads refused with ErrOverloaded
	Uncached   uint64 // results that were not kept: too large, unencodable, DontCache, or loaded without a lease

	Audited    uint64 // entries that Options.Audit has checked
	Mismatches uint64 // those that differed from the database

	LocalEntries int // about how many values are in memory now
}

// Stats returns the cache's counts since New.
func (c *Cache[K, V]) Stats() Stats { return Stats(c.impl().Stats()) }

// Stats returns the counts of each open cache, by name.
func (c *Client) Stats() map[string]Stats {
	byName := map[string]Stats{}
	for name, stats := range c.impl().Stats() {
		byName[name] = Stats(stats)
	}
	return byName
}
