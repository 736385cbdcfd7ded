package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"
)

// Package larder exports and documents these constants.
const (
	Forever    time.Duration = math.MaxInt64
	DontCache  time.Duration = math.MinInt64
	MaxKeySize               = 64 << 10
)

// Options has the fields of larder.Options, which documents them and converts to it.
type Options[K comparable, V any] struct {
	Load        func(context.Context, K) (V, error)
	LoadMany    func(context.Context, []K) (map[K]V, error)
	TTL         time.Duration
	TTLFor      func(K, V) time.Duration
	AbsentTTL   time.Duration
	LocalSize   int
	LocalBytes  int64
	Tags        func(K, V) []string
	Keys        func(context.Context) iter.Seq2[K, error]
	Rows        Rows[K]
	MaxLoads    int
	LoadTimeout time.Duration
	StaleFor    time.Duration
	Audit       float64
	Codec       Codec[V]
	Immutable   bool
}

// Rows is identical to larder.Rows.
type Rows[K comparable] = struct {
	Table string
	Key   func(K) string
}

func (o *Options[K, V]) validate() error {
	switch {
	case o.Load == nil && o.LoadMany == nil:
		return errors.New("Options.Load or Options.LoadMany is required")
	case o.TTL != 0 && o.TTL < time.Millisecond:
		return fmt.Errorf("Options.TTL is %v, and must be at least 1ms (is its unit missing?)", o.TTL)
	case o.AbsentTTL != 0 && o.AbsentTTL != DontCache && o.AbsentTTL < time.Millisecond:
		return fmt.Errorf("Options.AbsentTTL is %v, and must be at least 1ms, or DontCache", o.AbsentTTL)
	case o.LoadTimeout != 0 && o.LoadTimeout < time.Millisecond:
		return fmt.Errorf("Options.LoadTimeout is %v, and must be at least 1ms", o.LoadTimeout)
	case o.StaleFor < 0:
		return fmt.Errorf("Options.StaleFor is %v, and cannot be negative", o.StaleFor)
	case !(o.Audit >= 0 && o.Audit <= 1):
		return fmt.Errorf("Options.Audit is %v, and must be between 0 and 1", o.Audit)
	case o.LocalBytes < 0:
		return fmt.Errorf("Options.LocalBytes is %d, and cannot be negative", o.LocalBytes)
	case (o.Rows.Table == "") != (o.Rows.Key == nil):
		return errors.New("Options.Rows needs both Table and Key")
	}
	return nil
}

func (o *Options[K, V]) applyDefaults() {
	const century = 100 * 365 * 24 * time.Hour // prevents overflow in sums of times
	o.TTL = cmp.Or(o.TTL, 5*time.Minute)
	o.AbsentTTL = min(cmp.Or(o.AbsentTTL, 30*time.Second), o.TTL)
	o.MaxLoads = cmp.Or(o.MaxLoads, 64)
	o.LoadTimeout = min(cmp.Or(o.LoadTimeout, 30*time.Second), century)
	o.StaleFor = min(o.StaleFor, century)
	if o.LocalSize == 0 && o.LocalBytes == 0 {
		o.LocalSize, o.LocalBytes = 100_000, 256<<20
	}
}
