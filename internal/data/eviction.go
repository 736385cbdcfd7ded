package data

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A KeyKind says which eviction policies a package accepts.
type KeyKind int

const (
	// Persistent keys have no TTL. Only the allkeys policies evict them.
	Persistent KeyKind = iota
	// Expiring keys may have a TTL, so the volatile policies evict them too.
	Expiring
	// Evictable keys are Expiring keys for which the user has set AllowEviction. That declares
	// the policy to be at worst a volatile one, so a server that hides its policy is accepted.
	Evictable
)

// ExpiringKeys returns the kind of keys that may have a TTL, given the AllowEviction option.
func ExpiringKeys(allowEviction bool) KeyKind {
	if allowEviction {
		return Evictable
	}
	return Expiring
}

const allowEvictionRemedy = "; or, if keys with a TTL may be lost before they expire and the server evicts no others, set AllowEviction"

// checkEviction returns an error if node may evict keys of the given kind.
func (s *Server) checkEviction(ctx context.Context, node redis.UniversalClient, keys KeyKind) error {
	policy, err := readEvictionPolicy(ctx, node)
	if err != nil {
		return fmt.Errorf("reading maxmemory-policy: %w", err)
	}
	if policy == "" {
		policy = s.deployment.DeclaredEvictionPolicy()
	}
	volatile := strings.HasPrefix(policy, "volatile-")
	if policy == "noeviction" || volatile && keys != Expiring || policy == "" && keys == Evictable {
		return nil
	}
	var message string
	if policy == "" {
		message = "the server reports no maxmemory-policy in INFO memory or CONFIG GET, so it may silently evict this data: allow this Redis user +info; " +
			"or look the policy up in the service's settings, and add it to the URL as maxmemory_policy=<policy>"
	} else {
		allowed := "noeviction or a volatile policy"
		if keys == Expiring {
			allowed = "noeviction"
		}
		message = fmt.Sprintf("maxmemory-policy is %s, so a full Redis would silently evict this data: set it to %s, or open a second client on a Redis that has it", policy, allowed)
	}
	if keys == Expiring && (volatile || policy == "") {
		message += allowEvictionRemedy
	}
	return errors.New(message)
}

// readEvictionPolicy returns the effective policy, or "" if the server hides it. It asks INFO, which
// managed services allow, and then CONFIG.
func readEvictionPolicy(ctx context.Context, node redis.UniversalClient) (string, error) {
	text, err := node.Info(ctx, "memory").Result()
	if redis.HasErrorPrefix(err, "section (memory) is not supported") {
		return "noeviction", nil // miniredis, the embedded server
	}
	info, err := ParseInfo(text, err)
	if err != nil {
		return "", err
	}
	policy, maxmemory := info.Field("maxmemory_policy"), info.Field("maxmemory")
	if policy == "" {
		config, err := node.ConfigGet(ctx, "maxmemory*").Result()
		if err != nil && !Refused(err) {
			return "", err
		}
		policy, maxmemory = config["maxmemory-policy"], config["maxmemory"]
	}
	if policy != "" && maxmemory == "0" {
		return "noeviction", nil
	}
	return policy, nil
}
