package redisconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A Shard leads to the one primary that held a key at the time of a survey. Unlike a Link it
// follows no redirection, so every reply comes from the server with that replication id.
type Shard struct {
	Link *Link

	client        *redis.Client
	address       string
	replicationID string
	isImporting   bool // the key's slot is migrating to this server, and the key has moved
}

// ReplicationID returns the primary's master_replid.
func (s *Shard) ReplicationID() string { return s.replicationID }

// Subscribe opens a subscription on the primary.
func (s *Shard) Subscribe(ctx context.Context, channel string) *redis.PubSub {
	return s.client.Subscribe(ctx, channel)
}

// Process sends command, which names the shard's key, after the optional commands in the same round trip.
func (s *Shard) Process(ctx context.Context, command redis.Cmder, before ...redis.Cmder) error {
	if s.isImporting {
		before = append(before, redis.NewStatusCmd(ctx, "asking"))
	}
	if len(before) == 0 {
		_ = s.client.Process(ctx, command)
	} else {
		pipe := s.client.Pipeline()
		_ = pipe.BatchProcess(ctx, append(before, command)...)
		_, _ = pipe.Exec(ctx) // each command has its own error
	}
	if target, _ := parseRedirection(command.Err()); target != "" {
		s.Link.isKeyMigrating.Store(true)
	}
	return command.Err()
}

// SurveyShard is Survey, followed by finding the primary that holds key, which must have a hash tag.
// It returns the same Shard as long as neither the link nor that primary changes.
func (d *Deployment) SurveyShard(ctx context.Context, key string) (shard *Shard, whole bool, err error) {
	link, whole, err := d.Survey(ctx)
	if err != nil {
		return nil, false, err
	}
	found := d.layout.Load()
	if !link.Cluster {
		shard, err = d.getShard(link, found.primary, false)
		return shard, whole, err
	}
	slot := computeSlot(key)
	index := slices.IndexFunc(found.slots, func(s redis.ClusterSlot) bool { return s.Start <= slot && slot <= s.End })
	if index < 0 {
		return nil, false, fmt.Errorf("no primary serves slot %d", slot)
	}
	if shard, err = d.getShard(link, found.slots[index].Nodes[0].Addr, false); err != nil || !link.isKeyMigrating.Load() {
		return shard, whole, err
	}
	// During a migration, and until every node has heard of its end, only the slot's owner can say where the key is, so each survey asks it.
	err = shard.client.HExists(ctx, key, "").Err()
	if target, isImporting := parseRedirection(err); target != "" {
		shard, err = d.getShard(link, target, isImporting)
	} else if err == nil {
		link.isKeyMigrating.Store(false)
	}
	return shard, whole, err
}

// parseRedirection returns the address in an ASK or MOVED error, or "".
func parseRedirection(err error) (target string, isAsk bool) {
	if target, isAsk = redis.IsAskError(err); !isAsk {
		target, _ = redis.IsMovedError(err)
	}
	return target, isAsk
}

func (d *Deployment) getShard(link *Link, address string, isImporting bool) (*Shard, error) {
	link.mu.Lock()
	defer link.mu.Unlock()
	if link.handle.life.Err() != nil {
		return nil, errors.New("the primaries changed during the survey")
	}
	id := link.members[address]
	if id == "" {
		if link.Cluster {
			d.strangers.Store(address, true)
		}
		return nil, fmt.Errorf("the primary at %s has not answered a survey", address)
	}
	for _, shard := range link.shards {
		if shard.address == address && shard.isImporting == isImporting {
			return shard, nil
		}
	}
	shard := &Shard{Link: link, address: address, replicationID: id, isImporting: isImporting}
	if link.Cluster {
		h := d.open(func(life context.Context) redis.UniversalClient {
			return redis.NewClient(d.linkOptions(life, []string{id}, address))
		})
		link.shardHandles, shard.client = append(link.shardHandles, h), h.client.(*redis.Client)
	} else {
		shard.client = link.Redis.(*redis.Client)
	}
	link.shards = append(link.shards, shard)
	return shard, nil
}

// computeSlot returns the CRC-16 (XMODEM) of key's hash tag, modulo the number of slots.
func computeSlot(key string) int {
	_, rest, _ := strings.Cut(key, "{")
	tag, _, _ := strings.Cut(rest, "}")
	var checksum uint16
	for _, b := range []byte(tag) {
		checksum ^= uint16(b) << 8
		for range 8 {
			checksum = checksum<<1 ^ 0x1021*(checksum>>15)
		}
	}
	return int(checksum % 16384)
}
