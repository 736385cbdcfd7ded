package witness_test

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/witness"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/simulation"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func openPool(t *testing.T, source dburl.Source) *sql.DB {
	db := assert.Must(source.Open())
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func newSource(db *testserver.Database) dburl.Source {
	return dburl.Source{Driver: db.Driver, DSN: db.DSN}
}

// onEachEngine runs test in parallel, on an empty database of each kind.
func onEachEngine(t *testing.T, test func(*testing.T, dburl.Source)) {
	t.Parallel()
	run := func(name string, create func(*testing.T) dburl.Source) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t))
		})
	}
	for _, engine := range testserver.Engines {
		run(string(engine), func(t *testing.T) dburl.Source { return newSource(testserver.NewDatabase(t, engine)) })
	}
	run("pgbouncer", func(t *testing.T) dburl.Source {
		return newSource(testserver.StartPgBouncer(t, testserver.NewDatabase(t, testserver.Postgres)))
	})
	run("sqlite", func(t *testing.T) dburl.Source {
		source := dburl.File(filepath.Join(t.TempDir(), "witness.db"))
		source.DSN += "&_pragma=synchronous(OFF)"
		return source
	})
}

func openWitness(t *testing.T, db *sql.DB, namespace string) *witness.Witness {
	t.Helper()
	w, err := witness.Open(t.Context(), db, namespace)
	assert.NoError(t, err)
	t.Cleanup(w.Close)
	return w
}

// The simulation's witness stands for the real ones, so each must give the same answers.
func TestStatementsMatchTheSimulatedWitness(t *testing.T) {
	onEachEngine(t, func(t *testing.T, source dburl.Source) {
		db := openPool(t, source)
		actual, model, other := openWitness(t, db, "shop"), new(simulation.Witness), openWitness(t, db, "Shop")
		ctx, attemptCount := t.Context(), 0
		assert.NoError(t, other.InsertRow(ctx, protocol.Row{ID: 1, Content: "of another namespace"}))
		drawID := func(t *rapid.T, writer int) protocol.RowID {
			return protocol.RowID(writer)<<58 | protocol.RowID(rapid.SampledFrom([]int{1, 2, 3, 1<<24 - 1}).Draw(t, "sequence"))
		}
		rapid.Check(t, func(t *rapid.T) {
			listing := protocol.Listing{MemberID: strings.Repeat(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "member"), protocol.MemberIDSize)}
			attemptCount++
			listing.AttemptID = fmt.Sprint(attemptCount)
			row := protocol.Row{ID: drawID(t, rapid.IntRange(0, 3).Draw(t, "writer")), Content: string(rapid.SliceOf(rapid.Byte()).Draw(t, "content"))}
			var cursors []protocol.RowID
			for writer := range 4 {
				if rapid.Bool().Draw(t, "has a cursor") {
					cursors = append(cursors, drawID(t, writer))
				}
			}
			operation, term, minimum := rapid.IntRange(0, 7).Draw(t, "operation"), rapid.SampledFrom([]string{"1", "2"}).Draw(t, "term"), rapid.Uint64Max(1<<40).Draw(t, "minimum")
			run := func(w protocol.Witness) []any {
				var base uint64
				var err error
				switch operation {
				case 0:
					err = w.DeleteRows(ctx, row.ID)
				case 1:
					err = w.DeleteMembers(ctx, []string{listing.MemberID, "'; --"})
				case 2:
					err = w.DeleteAllMembers(ctx)
				case 3:
					base, err = w.ReserveBase(ctx, term, minimum, 1<<32)
				case 4:
					err = w.InsertListing(ctx, listing)
				default:
					err = w.InsertRow(ctx, row)
				}
				snapshot := assert.Must(w.Poll(ctx, listing, cursors))
				slices.Sort(snapshot.Cursors)
				return []any{base, err == nil, snapshot, slices.Sorted(slices.Values(assert.Must(w.ReadMembers(ctx))))}
			}
			if result, expected := run(actual), run(model); !reflect.DeepEqual(result, expected) {
				t.Fatalf("got %+v, expected %+v", result, expected)
			}
		})

		var cursors []protocol.RowID
		for writer := range protocol.RowID(200) {
			cursors = append(cursors, (writer+1)<<24|1)
		}
		assert.Must(actual.Poll(ctx, protocol.Listing{}, cursors))

		const rowCount = 4500 // over two batches
		var values []string
		for id := range rowCount {
			values = append(values, fmt.Sprintf("('%s', %d, '')", other.ID, id+2))
		}
		assert.Must(db.Exec("INSERT INTO larder_witness_rows VALUES " + strings.Join(values, ",")))
		assert.NoError(t, other.DeleteRows(ctx, rowCount))
		assert.Equal(t, fmt.Sprint(assert.Must(other.Poll(ctx, protocol.Listing{}, nil)).Rows), fmt.Sprint([]protocol.Row{{ID: rowCount + 1}}))
	})
}

func TestNodesThatStartTogetherFindOneID(t *testing.T) {
	onEachEngine(t, func(t *testing.T, source dburl.Source) {
		db, ids := openPool(t, source), make(chan string)
		const nodeCount = 4
		for range nodeCount {
			go func() {
				w, err := witness.Open(t.Context(), db, "shop")
				if err != nil {
					ids <- err.Error()
					return
				}
				w.Close()
				ids <- w.ID
			}()
		}
		results := map[string]int{}
		for range nodeCount {
			results[<-ids]++
		}
		assert.Equal(t, fmt.Sprint(results), fmt.Sprint(map[string]int{openWitness(t, db, "shop").ID: nodeCount}))
	})
}

func TestUnusableDatabasesAreRefused(t *testing.T) {
	t.Parallel()
	assertRefused := func(db *sql.DB, causes ...string) {
		t.Helper()
		_, err := witness.Open(t.Context(), db, "shop")
		assert.ErrorContains(t, err, causes...)
		assert.Equal(t, db.Stats().InUse, 0)
	}
	assertRefused(openPool(t, dburl.Source{Driver: dburl.SQLite, DSN: ":memory:"}), "in memory")
	mariadb := testserver.NewDatabase(t, testserver.MariaDB)
	assertRefused(openPool(t, dburl.Source{Driver: mariadb.Driver, DSN: mariadb.DSN + "&autocommit=0"}), "autocommit is off")

	postgres := testserver.NewDatabase(t, testserver.Postgres)
	owner, role := postgres.Open(), "role_"+strings.ToLower(testserver.Namespace())
	owner.SetMaxOpenConns(1)
	assertRefused(owner, "SetMaxOpenConns")
	assert.Must(owner.Exec("CREATE ROLE " + role))
	limited := openPool(t, dburl.Source{Driver: postgres.Driver, DSN: postgres.DSN + "&role=" + role})
	_, err := witness.Open(t.Context(), limited, "shop")
	assert.ErrorContains(t, err, "permission denied")
	_, ddl, _ := strings.Cut(err.Error(), "on the tables:\n")
	assert.Must(owner.Exec(ddl + "GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO " + role))
	assertRefused(limited, "DELETE FROM larder_witness_members", "grant")
	assert.Must(owner.Exec("GRANT DELETE ON ALL TABLES IN SCHEMA public TO " + role))
	openWitness(t, limited, "shop")
}

func TestADemotedPrimaryGivesNoAnswer(t *testing.T) {
	t.Parallel()
	db := testserver.StartSQL(t, testserver.MariaDB, testserver.SQLOptions{}).NewDatabase(t).Open()
	w := openWitness(t, db, "shop")
	assert.Must(db.Exec("SET GLOBAL read_only = ON"))
	_, err := w.Poll(t.Context(), protocol.Listing{}, nil)
	assert.ErrorContains(t, err, "may be a replica")
	_, err = witness.Open(t.Context(), db, "shop")
	assert.ErrorContains(t, err, "may be a replica", "must be the primary")

	assert.Must(db.Exec("SET GLOBAL read_only = OFF"))
	assert.Must(w.Poll(t.Context(), protocol.Listing{}, nil))
	assert.Must(db.Exec("DROP TABLE larder_witness")) // as a test suite may do
	_, err = w.Poll(t.Context(), protocol.Listing{}, nil)
	assert.ErrorContains(t, err, "larder_witness")
	assert.Must(w.Poll(t.Context(), protocol.Listing{}, nil))
}
