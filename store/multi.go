package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/data"
)

// A Tx collects the writes of one Multi. Each handle's In method gives the
// writes that can be added to it. It is not for concurrent use.
type Tx struct {
	store    *Store
	commands []command
	sums     map[int]*int64
	sent     bool
}

// Multi runs the writes that build adds to tx in one MULTI, so that no other
// client sees some without the rest. If a value cannot be encoded, none is sent.
// Redis has no rollback: if one write fails there, as on a key of another kind,
// the rest still happen, and the error names it.
//
// In a cluster the keys must share a hash tag, as "{user7}:cart" and
// "{user7}:seen" do.
func (s *Store) Multi(ctx context.Context, build func(tx *Tx)) error {
	tx := &Tx{store: s, sums: map[int]*int64{}}
	build(tx)
	tx.sent = true
	pipe := s.server.Redis.TxPipeline()
	replies := make([]*redis.Cmd, len(tx.commands))
	for i, c := range tx.commands {
		if c.err != nil {
			return c.wrap(c.err)
		}
		replies[i] = pipe.Do(ctx, c.args...)
	}
	_, err := pipe.Exec(ctx)
	if errors.Is(err, redis.ErrCrossSlot) {
		return fmt.Errorf("store: in a cluster, give the keys of one Multi the same {hash tag}: %w", err)
	}
	for i, reply := range replies {
		if err := reply.Err(); err != nil && data.Refused(err) && !redis.IsExecAbortError(err) {
			return tx.commands[i].wrap(err)
		}
	}
	if err != nil {
		return fmt.Errorf("store: multi: %w", s.server.Explain(ctx, err))
	}
	for i, sum := range tx.sums {
		*sum, _ = replies[i].Int64() // INCRBY's reply
	}
	return nil
}

func (tx *Tx) add(c command) {
	if tx.sent {
		panic("store: a Tx was used after its Multi")
	}
	if c.key.store.server.Redis != tx.store.server.Redis {
		c = c.fail(errors.New("the handle belongs to another client"))
	}
	tx.commands = append(tx.commands, c)
}

// addList adds a command that takes a list, unless that is empty.
func (tx *Tx) addList(c command) {
	if !c.empty() {
		tx.add(c)
	}
}

// addSum adds a command whose reply is stored when Multi succeeds.
func (tx *Tx) addSum(c command) *int64 {
	sum := new(int64)
	tx.add(c)
	tx.sums[len(tx.commands)-1] = sum
	return sum
}

// KeyTx has the writes that every kind of handle can add to a Tx.
type KeyTx struct {
	tx  *Tx
	key Key
}

// Delete is [Key.Delete].
func (k KeyTx) Delete() { k.tx.add(k.key.command("unlink")) }

// Expire is [Key.Expire].
func (k KeyTx) Expire(ttl time.Duration) { k.tx.add(k.key.expire(ttl)) }

// Persist is [Key.Persist].
func (k KeyTx) Persist() { k.tx.add(k.key.command("persist")) }

// ValueTx is a Value in a Tx.
type ValueTx[T any] struct{ KeyTx }

// In returns the value's writes in tx.
func (v Value[T]) In(tx *Tx) ValueTx[T] { return ValueTx[T]{KeyTx{tx, v.Key}} }

// Set is [Value.Set].
func (v ValueTx[T]) Set(value T, ttl time.Duration) { v.tx.add(Value[T]{v.key}.set(value, ttl)) }

// CounterTx is a Counter in a Tx.
type CounterTx struct{ ValueTx[int64] }

// In returns the counter's writes in tx.
func (c Counter) In(tx *Tx) CounterTx { return CounterTx{c.Value.In(tx)} }

// Add is [Counter.Add]. The sum is there once Multi has returned nil.
func (c CounterTx) Add(n int64) (sum *int64) { return c.tx.addSum(c.key.command("incrby", n)) }

// HashTx is a Hash in a Tx.
type HashTx[T any] struct{ KeyTx }

// In returns the hash's writes in tx.
func (h Hash[T]) In(tx *Tx) HashTx[T] { return HashTx[T]{KeyTx{tx, h.Key}} }

// Set is [Hash.Set].
func (h HashTx[T]) Set(field string, value T) { h.tx.add(Hash[T]{h.key}.set(field, value)) }

// Add is [Hash.Add]. The sum is there once Multi has returned nil.
func (h HashTx[T]) Add(field string, n int64) (sum *int64) {
	return h.tx.addSum(Hash[T]{h.key}.add(field, n))
}

// Remove is [Hash.Remove].
func (h HashTx[T]) Remove(fields ...string) { h.tx.addList(Hash[T]{h.key}.remove(fields)) }

// ListTx is a List in a Tx.
type ListTx[T any] struct{ KeyTx }

// In returns the list's writes in tx.
func (l List[T]) In(tx *Tx) ListTx[T] { return ListTx[T]{KeyTx{tx, l.Key}} }

// PushBack is [List.PushBack].
func (l ListTx[T]) PushBack(values ...T) { l.tx.addList(withJSON(l.key.command("rpush"), values...)) }

// PushFront is [List.PushFront].
func (l ListTx[T]) PushFront(values ...T) { l.tx.addList(withJSON(l.key.command("lpush"), values...)) }

// Trim is [List.Trim].
func (l ListTx[T]) Trim(first, last int64) { l.tx.add(l.key.command("ltrim", first, last)) }

// SetTx is a Set in a Tx.
type SetTx[T any] struct{ KeyTx }

// In returns the set's writes in tx.
func (s Set[T]) In(tx *Tx) SetTx[T] { return SetTx[T]{KeyTx{tx, s.Key}} }

// Add is [Set.Add].
func (s SetTx[T]) Add(members ...T) { s.tx.addList(withJSON(s.key.command("sadd"), members...)) }

// Remove is [Set.Remove].
func (s SetTx[T]) Remove(members ...T) { s.tx.addList(withJSON(s.key.command("srem"), members...)) }

// SortedSetTx is a SortedSet in a Tx.
type SortedSetTx[T any] struct{ KeyTx }

// In returns the sorted set's writes in tx.
func (z SortedSet[T]) In(tx *Tx) SortedSetTx[T] { return SortedSetTx[T]{KeyTx{tx, z.Key}} }

// Set is [SortedSet.Set].
func (z SortedSetTx[T]) Set(member T, score float64) {
	z.tx.add(withJSON(z.key.command("zadd", score), member))
}

// Add is [SortedSet.Add].
func (z SortedSetTx[T]) Add(member T, score float64) {
	z.tx.add(withJSON(z.key.command("zincrby", score), member))
}

// Remove is [SortedSet.Remove].
func (z SortedSetTx[T]) Remove(members ...T) {
	z.tx.addList(withJSON(z.key.command("zrem"), members...))
}
