// Package bridge gives Larder's other packages access to the implementation of a larder.Client.
package bridge

import (
	"context"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/cache"
)

// Options are the client settings that larder.Config does not offer.
type Options = cache.InternalOptions

// Open is larder.Open with options.
func Open(ctx context.Context, config larder.Config, options Options) (*larder.Client, error) {
	client, err := cache.Open(ctx, cache.Config(config), options)
	return (*larder.Client)(client), err
}

// Unwrap returns the implementation of client.
func Unwrap(client *larder.Client) *cache.Client { return (*cache.Client)(client) }
