// Package deploy holds commented Redis configurations. Larder's own tests start their servers from them.
package deploy

import "embed"

// Files holds redis.conf, cache.conf, replica.conf, sentinel.conf and cluster.conf.
//
//go:embed *.conf
var Files embed.FS
