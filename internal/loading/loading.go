// Package loading lets Larder's other packages speak to the load that a context belongs to.
package loading

import "context"

// Key is the context key of a Load.
type Key struct{}

// A Load is one call of a cache's loader.
type Load interface {
	// Doubt keeps the result from being stored. Unlike larder.DontStore, it lets those who are waiting share it.
	Doubt()
}

// Of returns the load that is running under ctx, or nil.
func Of(ctx context.Context) Load {
	l, _ := GetValue(ctx, Key{}).(Load)
	return l
}

// ListenerKey is the context key of a Listener.
type ListenerKey struct{}

// A Listener hears of each call of larder.DontStore under its context as it is made, on the caller's goroutine.
// Requests that wait for a page so need not wait to its end.
type Listener interface{ DontStore() }

// DontStore tells ctx's listener, if it has one.
func DontStore(ctx context.Context) {
	if l, ok := GetValue(ctx, ListenerKey{}).(Listener); ok {
		l.DontStore()
	}
}
