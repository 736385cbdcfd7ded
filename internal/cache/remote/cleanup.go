package remote

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/redisconn"
)

var globCharacters = regexp.MustCompile(`[][*?\\]`)

// FormatPrefixPattern returns the SCAN pattern of the keys that begin with keyPrefix.
func FormatPrefixPattern(keyPrefix string) string {
	return globCharacters.ReplaceAllString(keyPrefix, `\$0`) + "*"
}

// DeleteMatching deletes the keys that begin with keyPrefix, and whose first record.PrefixSize bytes
// isObsolete accepts. It does nothing if another node has set claimKey. No command takes long.
func (t *Tier) DeleteMatching(ctx context.Context, claimKey, keyPrefix string, isObsolete func(string) bool) error {
	client := t.node.Redis.Client()
	// A full Redis refuses the claim, and is in most need of the space.
	if err := client.Do(ctx, "set", claimKey, "", "nx", "px", time.Minute.Milliseconds()).Err(); errors.Is(err, redis.Nil) {
		return nil
	}
	pattern := FormatPrefixPattern(keyPrefix)
	deleteFrom := func(ctx context.Context, server *redis.Client) error {
		for cursor := uint64(0); ; {
			keys, next, err := server.Scan(ctx, cursor, pattern, 1000).Result()
			if err == nil {
				err = deleteObsolete(ctx, client, keys, isObsolete)
			}
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	}
	return redisconn.ForEachPrimary(ctx, client, deleteFrom)
}

func deleteObsolete(ctx context.Context, client redis.UniversalClient, keys []string, isObsolete func(string) bool) error {
	pipe, prefixes := client.Pipeline(), make([]*redis.StringCmd, len(keys))
	for index, key := range keys {
		prefixes[index] = pipe.GetRange(ctx, key, 0, record.PrefixSize-1)
	}
	if _, err := pipe.Exec(ctx); err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
		return err
	}
	for index, key := range keys {
		if prefixes[index].Val() != "" && isObsolete(prefixes[index].Val()) {
			pipe.Unlink(ctx, key)
		}
	}
	_, err := pipe.Exec(ctx)
	return err
}
