package admin

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/cache/remote"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/coherence/watermark"
)

const (
	scanBatchSize  = 1000
	maxScanBatches = 50
	// entryPrefixSize covers the header of an entry with over 200 dependencies.
	entryPrefixSize = 2048
)

// countEntries returns how many of the keys have an entry in Redis. It counts by deleting, which is
// always safe for a cache, and which the minimal ACL allows where it does not allow EXISTS.
func countEntries(ctx context.Context, client *larder.Client, escapedCache string, keys []string) (int, error) {
	if client.Redis() == nil {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, invalidateTimeout)
	defer cancel()
	prefix := coherence.EntryPrefix(client.Namespace(), escapedCache)
	replies, err := client.Redis().Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, key := range keys {
			pipe.Unlink(ctx, prefix+key)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	count := 0
	for _, reply := range replies {
		count += int(reply.(*redis.IntCmd).Val())
	}
	return count, nil
}

// scanKeys passes the Redis keys that begin with prefix to visit, in batches. It returns false
// if it gave up: after an error, after lookTimeout, or because Redis has too many keys.
func scanKeys(ctx context.Context, client *larder.Client, prefix string, visit func(context.Context, []string) error) (isComplete bool) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if client.Redis() == nil {
		return false
	}
	servers, batchCount := primaries(ctx, client.Redis()), 0
	for _, server := range servers {
		for cursor := uint64(0); ; {
			keys, next, err := server.Scan(ctx, cursor, remote.FormatPrefixPattern(prefix), scanBatchSize).Result()
			batchCount++
			if err != nil || batchCount > maxScanBatches || visit(ctx, keys) != nil {
				return false
			}
			if cursor = next; cursor == 0 {
				break
			}
		}
	}
	return len(servers) > 0
}

// countTaggedEntries returns how many entries in Redis have any of tags, and whether it has examined them all.
func countTaggedEntries(ctx context.Context, client *larder.Client, tags []string) (count int, isComplete bool) {
	isTarget := map[watermark.ID]bool{}
	for _, tag := range tags {
		isTarget[watermark.Tag(tag)] = true
	}
	allCachesPrefix, hasSkipped := strings.TrimSuffix(coherence.EntryPrefix(client.Namespace(), ""), ":"), false
	isComplete = scanKeys(ctx, client, allCachesPrefix, func(ctx context.Context, keys []string) error {
		pipe, prefixes := client.Redis().Pipeline(), make([]*redis.StringCmd, len(keys))
		for index, key := range keys {
			prefixes[index] = pipe.GetRange(ctx, key, 0, entryPrefixSize-1)
		}
		_, err := pipe.Exec(ctx)
		for _, prefix := range prefixes {
			deps, hasAllDeps := record.DecodeDeps(prefix.Val())
			if slices.ContainsFunc(deps, func(id watermark.ID) bool { return isTarget[id] }) {
				count++
			} else if !hasAllDeps {
				hasSkipped = true
			}
		}
		return err
	})
	return count, isComplete && !hasSkipped
}
