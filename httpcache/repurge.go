package httpcache

import (
	"time"
)

const (
	// repurgeWindow is how long a write with an unknown outcome is assumed to be able to commit.
	repurgeWindow = 10 * time.Minute
	// repurgeInterval is the shortest time between two purges for such a write. It grows to a quarter of the write's age.
	repurgeInterval = 250 * time.Millisecond
	// maxRepurgeTags bounds the URLs with such writes.
	maxRepurgeTags = 4096
)

// repurge is the purge schedule of a URL whose write may still commit.
type repurge struct{ answered, due time.Time }

// scheduleRepurge purges tags repeatedly for repurgeWindow. A page that is rendered between a write's timeout and its
// commit holds the old data, and nothing reports the commit.
func (c *Cache) scheduleRepurge(tags []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lifetime.Err() != nil {
		return
	}
	if c.repurges == nil {
		c.repurges = map[string]repurge{}
		c.tasks.Go(c.runRepurges)
	}
	now := c.now()
	for _, tag := range tags {
		if _, scheduled := c.repurges[tag]; scheduled || len(c.repurges) < maxRepurgeTags {
			c.repurges[tag] = repurge{answered: now, due: now}
		} else {
			c.warn("httpcache: too many URLs have writes with an unknown outcome; the others are purged only once", "limit", maxRepurgeTags)
		}
	}
}

// runRepurges returns when the schedule is empty or the cache is closed.
func (c *Cache) runRepurges() {
	for pending := true; pending; {
		select {
		case <-c.lifetime.Done():
			return
		case <-time.After(repurgeInterval):
		}
		var tags []string
		tags, pending = c.takeDueRepurges()
		c.purgeWritten(c.lifetime, tags)
	}
}

// takeDueRepurges returns the tags to purge now, and whether any tag remains scheduled.
func (c *Cache) takeDueRepurges() (tags []string, pending bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	for tag, schedule := range c.repurges {
		if now.Before(schedule.due) {
			continue
		}
		tags = append(tags, tag)
		if age := now.Sub(schedule.answered); age < repurgeWindow {
			c.repurges[tag] = repurge{answered: schedule.answered, due: now.Add(age / 4)}
		} else {
			delete(c.repurges, tag)
		}
	}
	if len(c.repurges) == 0 {
		c.repurges = nil
	}
	return tags, c.repurges != nil
}
