package sqlcache_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/sql/dburl"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

// doomedVariable, if set, makes the test binary the doomedWriter that it describes.
const doomedVariable = "SQLCACHE_DOOMED_WRITER"

// A doomedWriter is a process that is killed between a commit and its invalidation.
type doomedWriter struct {
	dburl.Source
	Redis, Namespace string
	Statements       []string
}

// runDoomed returns only if it fails.
func runDoomed(description string) error {
	var w doomedWriter
	if err := json.Unmarshal([]byte(description), &w); err != nil {
		return err
	}
	ctx := context.Background()
	c, err := bridge.Open(ctx, larder.Config{
		Redis: w.Redis, Namespace: w.Namespace,
		Trace: func(ctx context.Context, op larder.Operation) (context.Context, func(error)) {
			if op.Name == "invalidate" {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
			return ctx, func(error) {}
		},
	}, bridge.Options{NewServer: true})
	if err != nil {
		return err
	}
	db, err := sqlcache.Open(c, w.Driver, w.DSN, sqlcache.Options{})
	if err != nil {
		return err
	}
	conn, err := db.Conn(ctx)
	for i := 0; err == nil && i < len(w.Statements); i++ {
		_, err = conn.ExecContext(ctx, w.Statements[i])
	}
	return errors.Join(err, errors.New("the writer survived"))
}

func TestWriterKilledBetweenCommitAndInvalidation(t *testing.T) {
	on(t, "mariadb postgres", func(r *rig) {
		r.items()
		c := r.node()
		reader := r.open(c, "item")
		w := doomedWriter{r.Source, r.redis, r.namespace, []string{bump}}
		if r.Driver == "pgx" {
			w.Statements = []string{"BEGIN", bump, "COMMIT"}
		}
		description, err := json.Marshal(w)
		Check(r, err)
		before := Warm(r, reader, firstN)
		WaitFor(r, "a writer to leave an intent", func() bool { // one that is starved of its lease leaves none
			cmd := exec.Command(os.Args[0])
			cmd.Env, cmd.Stderr = append(os.Environ(), doomedVariable+"="+string(description)), os.Stderr
			testserver.Spawn(r, cmd).Wait()
			if cmd.ProcessState.Exited() {
				r.Fatal("the writer was not killed")
			}
			return c.Redis().HGet(r.Context(), "{"+r.namespace+"}:control", "intents").Val() != ""
		})
		want, _ := Read(r, r.raw, firstN)
		if want == before {
			r.Fatal("the writer did not commit")
		}
		WaitFor(r, "a hit on the new row", func() bool { return Warm(r, reader, firstN) == want })
	})
}
