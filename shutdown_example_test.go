package larder_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/larder-go/larder"
)

// A service stops its server first, then closes the client, and last the witness's database.
func ExampleClient_Close() {
	db, err := sql.Open("pgx", "postgres://db.internal/shop")
	check(err)
	server := &http.Server{Addr: ":8080", ReadHeaderTimeout: 10 * time.Second}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := larder.Open(ctx, larder.Config{Redis: "redis://cache.internal", Witness: db})
	check(err)

	go func() {
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			check(err)
		}
	}()

	<-ctx.Done()
	shutdownCtx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	check(errors.Join(server.Shutdown(shutdownCtx), client.Close(), db.Close()))
}
