package cli

import (
	"database/sql"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

func TestSQLStatementsAndTables(t *testing.T) {
	t.Parallel()
	redisURL, namespace, file := testserver.RedisURL(t), testserver.Namespace(), filepath.Join(t.TempDir(), "app.db")
	openNode := func() *sql.DB {
		db := assert.Must(sqlcache.Open(sqltest.Client(t, redisURL, namespace), "sqlite", file, sqlcache.Options{Tables: []string{"users"}}))
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	runCommand := func(args ...string) (output string, exitCode int) {
		var out strings.Builder
		exitCode = run(t.Context(), []*cobra.Command{newStats(), newInvalidate()}, append(args, "--redis", redisURL, "--namespace", namespace), &out, &out)
		return out.String(), exitCode
	}
	reader, writer := openNode(), openNode()
	const selectName = "SELECT name FROM users WHERE id = ?"
	sqltest.Exec(t, writer, "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, seen INT); CREATE TABLE log (line TEXT); INSERT INTO users VALUES (1, 'secret', 0)")
	sqltest.Warm(t, reader, selectName, 1)
	sqltest.Exec(t, writer, "UPDATE users SET seen = 1", "UPDATE users SET name = 'secret 1' WHERE id = 1", "UPDATE users SET name = 'secret 2' WHERE id = 1")
	sqltest.Exec(t, reader, "UPDATE users SET name = 'secret 3'")
	for _, db := range []*sql.DB{reader, writer} {
		sqltest.Read(t, db, "SELECT * FROM log WHERE line IN (?, 'secret')", "secret")
	}

	var output string
	assert.WaitUntil(t, "both nodes have answered", func() bool { // on a busy machine, one may be silent
		output, _ = runCommand("stats")
		return strings.Contains(output, "2 not cached: main.log is not in Options.Tables")
	})
	t.Log(output)
	for text, isExpected := range map[string]bool{
		"select name from users where id = ?":                                                 true,
		"invalidated (all results 1, matching results 0) by update users set name = ?\n":      true,
		"invalidated (all results 0, matching results 2) by update users set name = ? where ": true,
		"by update users set seen":                                                            false,
		"secret":                                                                              false,
	} {
		if strings.Contains(output, text) != isExpected {
			t.Errorf("the output contains %q: got %t", text, !isExpected)
		}
	}

	sqltest.Warm(t, reader, selectName, 1)
	assert.WaitUntil(t, "a node has answered", func() bool {
		output, _ = runCommand("invalidate", "--table", "users")
		return strings.Contains(output, "Invalidated table app.db/main.users on every node")
	})
	_, isHit := sqltest.Read(t, reader, selectName, 1)
	assert.Equal(t, isHit, false)
	output, exitCode := runCommand("invalidate", "--table", "user")
	assert.Equal(t, exitCode != 0 && strings.Contains(output, `SQL table named "user"`), true)
}
