package shop_test

import (
	"context"
	"log/slog"
	"net/http/httptest"
	"testing"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/shop/trial"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// startWithTrials starts a shop whose runs have the namespace "try" on its own Redis.
func startWithTrials(t *testing.T, source dburl.Source) server {
	url := lastingRedis(t)
	client, runs := open(t, larder.Config{Redis: url}), larder.Config{Redis: url, Namespace: "try", Logger: slog.New(slog.DiscardHandler)}
	return startWith(t, source, shop.Config{Caches: client, Trials: trial.Servers{Caches: runs, Sale: runs, Outage: runs}})
}

func trialRows(t *testing.T, source dburl.Source) (rows int) {
	pool := connect(t, source)
	defer pool.Close()
	must(t, pool.QueryRowContext(t.Context(), `SELECT COUNT(*) FROM shop_trial`).Scan(&rows))
	return rows
}

// These runs keep their real schedule, so only what holds under any timing is checked. Package trial tests each effect.
func TestTrialsKeepThePromiseOnRealServers(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		engine       testserver.Engine
		requestCount int
	}{
		"race":   {testserver.Postgres, 1081},
		"sale":   {testserver.MariaDB, 200},
		"outage": {testserver.MariaDB, 800},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := assert.Must(dburl.Parse(testserver.NewDatabase(t, test.engine).URL))
			result := data[trial.Result](t, startWithTrials(t, source).call(200, "POST /try/"+name, ""))
			t.Log(result.Summary)
			assert.Equal(t, result.Plain.Requests, test.requestCount)
			assert.Equal(t, result.Larder.Requests, test.requestCount)
			assert.Equal(t, result.Larder.Stale, 0)
			assert.Equal(t, result.Larder.Oversold, 0)
			assert.Equal(t, trialRows(t, source), 0)
		})
	}
}

func TestTrialsWaitForEachOtherAndCleanUpWhenAbandoned(t *testing.T) {
	t.Parallel()
	source := sqliteFile(t)
	s := startWithTrials(t, source)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, "POST", "http://localhost/try/outage", nil))
	}()
	await(t, "the run to begin", func() bool { return trialRows(t, source) > 0 })
	second := make(chan int)
	go func() { second <- s.send("POST /try/sale", "").Code }()
	s.call(200, "PUT /dict/1", `{"remark":"the shop's own Redis is not cut off"}`)
	leave()
	<-ended
	assert.Equal(t, <-second, 200)
	if rows := trialRows(t, source); rows != 0 {
		t.Errorf("%d rows are left", rows)
	}
}
