// Package stock sells a limited number of units to a crowd, and keeps the crowd
// away from the database.
//
// Redis admits buyers: [Sale.Reserve] sets units aside, and [Sale.Confirm]
// queues the order. The database decides: [Sale.Settle] hands it each order,
// and [Sale.Wait] tells the buyer. An order is final only once the database has
// it. So a failover, which may make Redis admit too many, can neither oversell
// nor lose a final order.
//
// Every call can be repeated, after any error, and counts once.
//
// # Timing
//
// Any open Sale returns expired reservations to stock within 0.5 s, and likewise the units of an
// order whose dead letter was discarded.
//
// Before a node refuses from memory, it fetches the ids of the admitted orders, so that a retry of
// one gets its true result. It sells again after a release, an expiry or a restock: at once if it
// made the change, otherwise when the notification arrives, and within 0.5 s if that is lost. Until
// then it may return ErrSoldOut, even for a retry of an order that another node has just admitted.
//
// If a failover loses a step of an order that the database has, Redis offers its units again, and
// the database refuses the excess order.
//
// # Stored format, version 1
//
// Times are Unix milliseconds by Redis's clock. testdata/format1.json is a sample. Keys begin with
// "larder:stock:{stock.<name>}:":
//
//	level   hash        format, which New requires to be 1; began, a time; the units left, reserved,
//	                    confirmed and final, each 0 if absent; add:<id>, the units of each Add
//	orders  hash        id to "<state> <quantity> <buyer>"
//	buyers  hash        buyer to the units reserved, confirmed or final
//	holds   sorted set  ids of reserved orders, by their expiry
//	ids     list        the id of every admitted order, in order
//
// The states are reserved, released, expired, confirmed, final and refused. The channel
// larder:stock:{stock.<name>} carries the id of a settled order, or an empty message when units
// return. The queue stock.<name> holds {"id":…,"buyer":…,"quantity":…}.
package stock
