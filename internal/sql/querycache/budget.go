package querycache

import "time"

const (
	// maxDebt is the time that a statement may lose to misses before they are rationed. It lets a cold cache fill.
	maxDebt = time.Second
	// maxCharge bounds what one miss adds to the debt, so that a short stall does not exhaust the budget.
	maxCharge = 10 * time.Millisecond
	// retryDivisor makes the misses of a statement that never hits cost 1/retryDivisor of its time in the database.
	retryDivisor = 100
)

// missBudget keeps a statement from losing more time on misses than it gains from hits.
//
// A miss adds its overhead, mostly Redis round trips, to a debt. A hit repays the time that the query would have
// taken. At maxDebt, a read that is not in memory goes straight to the database, and repays a small fraction of its
// own time. So some results are still cached, and if those start to hit, they pay for more.
type missBudget struct {
	debt       time.Duration
	repaidTime time.Duration // the savedTime that admit last saw
	queryTime  time.Duration // the latest measurement
}

// admit reports whether a read that missed in memory may use Redis and store its result.
// savedTime is the total time that the statement's hits have saved.
func (b *missBudget) admit(savedTime time.Duration) bool {
	b.debt = max(0, b.debt-(savedTime-b.repaidTime)-b.queryTime/retryDivisor)
	b.repaidTime = savedTime
	return b.debt < maxDebt
}

// charge records the overhead of an admitted read. queryTime is 0 if the query failed.
func (b *missBudget) charge(overhead, queryTime time.Duration) {
	b.debt += min(overhead, maxCharge)
	if queryTime > 0 {
		b.queryTime = queryTime
	} else {
		b.queryTime = max(b.queryTime, min(overhead, maxCharge)) // so that the debt is still repaid
	}
}
