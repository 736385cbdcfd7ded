package main

import (
	"context"
	"encoding/json"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// childVariable is the environment variable that holds a childConfig, and makes this program run as one node.
const childVariable = "LARDER_BENCH_CHILD"

type childConfig struct {
	URL     string
	NoLease bool
}

// A childRequest is a line of JSON on the child's standard input. Its steps run in field order.
type childRequest struct {
	Version      int64 // what the loader returns from now on
	WaitForLease bool
	Keys         []int64 // to read
	Saturate     bool
}

// A childResponse counts what one request did.
type childResponse struct {
	Versions                           []int64 // of childRequest.Keys
	LocalHits, Loads                   uint64
	Reads, FailedReads                 int64 // while saturated
	Invalidations, FailedInvalidations int64 // while saturated
}

// A child is a node in another process, which can be paused or starved of CPU on its own.
type child struct {
	*testserver.Process
	t         testserver.T
	requests  *json.Encoder
	responses *json.Decoder
}

// startChild starts a node that has the keys from 0 up to keyCount in memory, at version 0.
func startChild(t testserver.T, config childConfig) *child {
	executable, err := os.Executable()
	harness.Check(t, err)
	encoded, err := json.Marshal(config)
	harness.Check(t, err)
	command := exec.CommandContext(ctx, executable)
	command.Env, command.Stderr = append(os.Environ(), childVariable+"="+string(encoded), "GOMAXPROCS=1"), os.Stderr
	stdin, err := command.StdinPipe()
	harness.Check(t, err)
	stdout, err := command.StdoutPipe()
	harness.Check(t, err)
	c := &child{testserver.Spawn(t, command), t, json.NewEncoder(stdin), json.NewDecoder(stdout)}
	c.receiveResponse()
	return c
}

func (c *child) sendRequest(request childRequest) { harness.Check(c.t, c.requests.Encode(request)) }

func (c *child) receiveResponse() (response childResponse) {
	harness.Check(c.t, c.responses.Decode(&response))
	return response
}

func (c *child) runRequest(request childRequest) childResponse {
	c.sendRequest(request)
	return c.receiveResponse()
}

// countStaleReads reads keys, which have been invalidated at version, and counts the older results.
func (c *child) countStaleReads(keys []int64, version int64) (staleCount int) {
	for _, actual := range c.runRequest(childRequest{Version: version, Keys: keys}).Versions {
		if actual < version {
			staleCount++
		}
	}
	return staleCount
}

func runChild(encodedConfig string) {
	err := testserver.Run(func(t testserver.T) {
		var config childConfig
		harness.Check(t, json.Unmarshal([]byte(encodedConfig), &config))
		serveRequests(t, config)
	})
	if err != nil {
		log.Fatal("child process: ", err)
	}
}

func serveRequests(t testserver.T, config childConfig) {
	var version atomic.Int64
	client := fixture.OpenClient(t, larder.Config{Redis: config.URL, NoLease: config.NoLease})
	cache := fixture.NewCache(t, client, fixture.Options{TTL: ttl, Load: func(context.Context, int64) (int64, error) { return version.Load(), nil }})
	fixture.WaitUntil(t, "every key to be in memory", func() bool {
		hitsBefore := cache.Stats().LocalHits
		_, err := cache.GetMany(ctx, fixture.ListKeys(0, keyCount))
		harness.Check(t, err)
		return cache.Stats().LocalHits-hitsBefore == keyCount
	})

	requests, responses := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	harness.Check(t, responses.Encode(childResponse{}))
	for requests.More() {
		var request childRequest
		var response childResponse
		harness.Check(t, requests.Decode(&request))
		version.Store(request.Version)
		if request.WaitForLease {
			fixture.WaitUntil(t, "a lease", func() bool { return client.Health().Lease })
		}
		before := cache.Stats()
		for _, key := range request.Keys {
			value, err := cache.Get(ctx, key)
			harness.Check(t, err)
			response.Versions = append(response.Versions, value)
		}
		if request.Saturate {
			response = saturateProcessor(t, cache)
		}
		after := cache.Stats()
		response.LocalHits, response.Loads = after.LocalHits-before.LocalHits, after.Loads-before.Loads
		harness.Check(t, responses.Encode(response))
	}
}

// saturateProcessor runs 1,000 goroutines for saturationDuration. Each repeatedly computes for 1 ms, reads a
// warm key and yields. During the first half, one iteration in 50 also invalidates the next key from keyCount up.
func saturateProcessor(t testserver.T, cache *fixture.Cache) childResponse {
	var iterations, failedReads, invalidations, failedInvalidations atomic.Int64
	start := time.Now()
	harness.Drive(t, 1000, 0, func(_, _ int) error {
		if time.Since(start) > saturationDuration {
			return harness.ErrDone
		}
		for end := time.Now().Add(time.Millisecond); time.Now().Before(end); {
			continue
		}
		if _, err := cache.Get(ctx, rand.Int64N(keyCount)); err != nil {
			failedReads.Add(1)
		}
		if iterations.Add(1)%50 == 0 && time.Since(start) < saturationDuration/2 {
			if cache.Invalidate(ctx, keyCount+invalidations.Add(1)-1) != nil {
				failedInvalidations.Add(1)
			}
		}
		runtime.Gosched()
		return nil
	})
	return childResponse{
		Reads: iterations.Load(), FailedReads: failedReads.Load(),
		Invalidations: invalidations.Load(), FailedInvalidations: failedInvalidations.Load(),
	}
}
