// Fleet measures the cost of many nodes and many entries. All nodes are in this process.
// The soak test is a separate program, in the directory soak.
package main

import (
	"context"

	"github.com/larder-go/larder/bench/internal/harness"
)

var ctx = context.Background()

func main() { harness.Main(fanOut, millionKeys, tenMillionEntries) }
