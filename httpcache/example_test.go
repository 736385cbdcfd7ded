package httpcache_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
)

// A page is invalidated with the data that its handler read.
func Example() {
	ctx := context.Background()
	client, err := larder.Open(ctx, larder.Config{}) // set Redis to share pages between nodes
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	database := map[string]int{"tea": 3}
	prices, err := larder.New(client, "prices", larder.Options[string, int]{
		Load: func(_ context.Context, item string) (int, error) { return database[item], nil },
	})
	if err != nil {
		log.Fatal(err)
	}

	pages, err := httpcache.New(client, httpcache.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	mux := http.NewServeMux()
	mux.Handle("GET /price/{item}", httpcache.WithTTL(time.Minute, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		price, err := prices.Get(r.Context(), r.PathValue("item")) // r.Context() ties the page to the price
		if err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, price)
	})))
	site := pages.Handler(mux)

	show(site, "/price/tea")
	show(site, "/price/tea")
	err = prices.Update(ctx, "tea", func(context.Context) error { database["tea"] = 4; return nil })
	if err != nil {
		log.Fatal(err)
	}
	show(site, "/price/tea")
	// Output:
	// 3 (Larder; fwd=uri-miss)
	// 3 (Larder; hit)
	// 4 (Larder; fwd=uri-miss)
}

func ExampleCache_PurgeTags() {
	ctx := context.Background()
	client, err := larder.Open(ctx, larder.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	pages, err := httpcache.New(client, httpcache.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	site := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "s-maxage=3600")
		w.Header().Set("Surrogate-Key", "news front-page")
		fmt.Fprint(w, "headlines")
	}))

	show(site, "/")
	show(site, "/")
	if err := pages.PurgeTags(ctx, "news"); err != nil {
		log.Fatal(err)
	}
	show(site, "/")
	// Output:
	// headlines (Larder; fwd=uri-miss)
	// headlines (Larder; hit)
	// headlines (Larder; fwd=uri-miss)
}

func show(site http.Handler, path string) {
	w := httptest.NewRecorder()
	site.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	fmt.Printf("%s (%s)\n", w.Body, w.Header().Get("Cache-Status"))
}

func ExampleOptions_tracking() {
	client, err := larder.Open(context.Background(), larder.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	pages, err := httpcache.New(client, httpcache.Options{IgnoreParams: []string{"partner"}, BypassCookies: []string{"login"}})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()
	site := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=60")
		fmt.Fprint(w, "welcome")
	}))

	for _, visit := range [][2]string{{"/?gclid=Cj0KCQ", "_ga=GA1.1.1"}, {"/?partner=acme", "_ga=GA1.1.2"}, {"/?partner=zed", "_ga=GA1.1.3"}, {"/", "login=ada"}} {
		request, response := httptest.NewRequest(http.MethodGet, visit[0], nil), httptest.NewRecorder()
		request.Header.Set("Cookie", visit[1])
		site.ServeHTTP(response, request)
		fmt.Println(response.Header().Get("Cache-Status"))
	}
	// Output:
	// Larder; fwd=uri-miss
	// Larder; fwd=uri-miss
	// Larder; hit
	// Larder; fwd=bypass
}
