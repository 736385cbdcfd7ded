package main

import (
	"context"
	"log"
)

func Example() {
	if err := run(context.Background(), ""); err != nil {
		log.Fatal(err)
	}
	// Output:
	// empty: {0  }, sql: no rows in result set; team []; 2 reads so far
	// again: {0  }, sql: no rows in result set; team []; 2 reads so far
	// created: {1 Ada red}, <nil>; team [Ada]; 4 reads so far
	// renamed: {1 Grace red}, <nil>; team [Grace]; 6 reads so far
	// hits of Get: 2
}
