package dashboard_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/dashboard"
)

func Example() {
	client, err := larder.Open(context.Background(), larder.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	mux := http.NewServeMux()
	_ = os.Setenv("DASHBOARD_PASSWORD", rand.Text()) // as your deployment would

	board, err := dashboard.New(client, dashboard.Options{Password: os.Getenv("DASHBOARD_PASSWORD")})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/_larder/", board)

	mux.Handle("GET /metrics", dashboard.Metrics(client))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest("GET", "/metrics", nil))
	fmt.Println(response.Code)
	// Output: 200
}
