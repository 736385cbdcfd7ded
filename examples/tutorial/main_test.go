package main

func Example() {
	main()
	// Output:
	// Step 1
	// 500 readers at once, no cache: 500 queries
	// 500 readers at once, cold cache: 1 query
	// Step 2
	// one absent id 500 times, as an error: 500 queries
	// one absent id 500 times, as ErrNotFound: 1 query
	// Step 3
	// 5000 absent ids, no guard: 5000 queries
	// 5000 absent ids, guarded, under 25 queries: true
	// Step 4
	// warming 1000 rows: 10 queries
	// the first 1000 readers: 0 queries
	// Step 5
	// set to 11 behind the cache's back: 10
	// set to 12 inside Update: 12
	// Step 6
	// the label: only 10!
	// the label, once the price is 8: only 8!
	// Step 7
	// set to 12 on another node, no Redis: 10
	// set to 12 on another node, with Redis: 12
	// Step 8
	// 100 readers with Redis down: 4 queries at once
	// a price with Redis down: 10
	// Step 9
	// 100 readers with Redis down: 0 queries
}
