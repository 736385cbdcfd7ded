package main

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// mix is what visitors ask for, in shares of 100. A path with %d takes one of the ids from 1 to ids.
var mix = []struct {
	share int
	path  string
	ids   int
}{
	{20, "/", 0},
	{20, "/?category=%d", 15},
	{20, "/products/%d", 12},
	{5, "/categories", 0},
	{5, "/categories/%d/children", 7},
	{5, "/adverts?position=banner", 0},
	{5, "/provinces", 0},
	{5, "/dict/%d", 10},
	{10, "/me", 0},     // a session in Redis, and its account
	{5, "/ranking", 0}, // a sorted set in Redis, and its products
}

func pick(random *rand.Rand) string {
	n := random.IntN(100)
	for _, page := range mix {
		if n -= page.share; n >= 0 {
			continue
		}
		if page.ids == 0 {
			return page.path
		}
		return fmt.Sprintf(page.path, 1+random.IntN(page.ids))
	}
	panic("the shares are less than 100")
}

// traffic is visitors who are logged in, and each ask again as soon as they have an answer.
type traffic struct {
	visitors   int
	writeEvery int // 0: never
}

func (tr traffic) start(t testserver.T, address string) harness.Round {
	admin := logIn(t, address, "admin")
	for product := 1; product <= 3; product++ { // so that the ranking is not empty
		harness.Check(t, admin.ask("POST", fmt.Sprintf("/products/%d/orders", product), "{}"))
	}
	visitors := make([]*visitor, tr.visitors)
	for i := range visitors {
		visitors[i] = logIn(t, address, "admin") // so that any of them may write
		visitors[i].random = rand.New(rand.NewPCG(1, uint64(i)))
	}
	price := 0
	return func(d time.Duration) harness.Result {
		timing := harness.Drive(t, len(visitors), d, func(worker, _ int) error { return visitors[worker].next(tr.writeEvery) })

		// Whatever was cached, the next page shows a change.
		price++
		harness.Check(t, admin.ask("PUT", "/products/4", fmt.Sprintf(`{"cents":%d}`, 900_000+price*100)))
		harness.Check(t, admin.ask("GET", "/", ""))
		if want := fmt.Sprintf("¥%d.00", 9000+price); !strings.Contains(admin.body.String(), want) {
			t.Fatalf("the home page lacks the new price %s", want)
		}

		var times []time.Duration
		for _, v := range visitors {
			times, v.times = append(times, v.times...), v.times[:0]
		}
		slices.Sort(times)
		return harness.Result{Value: timing.Rate().Value}.
			With("p50 ms", times[len(times)/2].Seconds()*1000).With("p99 ms", times[len(times)*99/100].Seconds()*1000)
	}
}

// A visitor is one connection. It does without http.Client, which would take more of the machine than the shop.
type visitor struct {
	conn    net.Conn
	replies *bufio.Reader
	cookie  string
	body    bytes.Buffer // of the last reply
	random  *rand.Rand
	times   []time.Duration
}

func logIn(t testserver.T, address, name string) *visitor {
	conn, err := net.Dial("tcp", address)
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	v := &visitor{conn: conn, replies: bufio.NewReaderSize(conn, 32<<10)}
	harness.Check(t, v.ask("POST", "/login", `{"name":"`+name+`"}`))
	return v
}

func (v *visitor) next(writeEvery int) error {
	defer func(start time.Time) { v.times = append(v.times, time.Since(start)) }(time.Now())
	if writeEvery > 0 && v.random.IntN(writeEvery) == 0 {
		return v.ask("PUT", fmt.Sprint("/products/", 4+v.random.IntN(8)), fmt.Sprintf(`{"cents":%d}`, v.random.IntN(10_000)))
	}
	return v.ask("GET", pick(v.random), "")
}

// ask fails unless the request succeeds.
func (v *visitor) ask(method, path, body string) error {
	_, err := fmt.Fprintf(v.conn, "%s %s HTTP/1.1\r\nHost: localhost\r\nCookie: %s\r\nContent-Length: %d\r\n\r\n%s", method, path, v.cookie, len(body), body)
	if err != nil {
		return err
	}
	res, err := http.ReadResponse(v.replies, nil)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if cookie := res.Header.Get("Set-Cookie"); cookie != "" {
		v.cookie, _, _ = strings.Cut(cookie, ";")
	}
	v.body.Reset()
	if _, err := v.body.ReadFrom(res.Body); err != nil {
		return err
	}
	if res.StatusCode != http.StatusOK && res.StatusCode != http.StatusCreated {
		return fmt.Errorf("%s %s: %s: %.200s", method, path, res.Status, &v.body)
	}
	return nil
}
