package feed

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	binlog "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/go-sql-driver/mysql"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// binlogReader reads the binary log once, from one starting point.
type binlogReader struct {
	config   *mysql.Config
	database string
	mariaDB  bool
	position binlog.Position // MariaDB: how far it has read
	executed binlog.GTIDSet  // MySQL: the same
	in       *inbox
	started  bool
	layouts  map[string]string // each table's column types, as logged since the last DDL
}

func (r *binlogReader) follow(ctx context.Context, in *inbox) error {
	r.in, r.layouts = in, map[string]string{}
	ctx, hangUp := context.WithCancel(ctx)
	config := replication.BinlogSyncerConfig{
		ServerID: 1<<31 | rand.Uint32(), // a server drops a reader whose number another takes
		Flavor:   binlog.MySQLFlavor, Host: r.config.Addr, User: r.config.User, Password: r.config.Passwd, TLSConfig: r.config.TLS,
		HeartbeatPeriod: time.Second, ReadTimeout: replyTimeout, DisableRetrySync: true, FillZeroLogPos: true,
		Logger: slog.New(slog.DiscardHandler), SynchronousEventHandler: r, EventCacheCount: 1, RowsEventDecodeFunc: r.decodeRows,
		TimestampStringLocation: time.UTC, // in a zone with daylight saving time, two instants can format alike
		// Once ctx has ended, this refuses the connection on which Close would send KILL:
		// after a restart, the number that it kills may be someone else's.
		Dialer: func(_ context.Context, _, _ string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: replyTimeout}).DialContext(ctx, r.config.Net, r.config.Addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
	}
	if r.mariaDB {
		config.Flavor = binlog.MariaDBFlavor
	}
	stream, syncer, err := r.start(config)
	if err != nil && r.config.AllowFallbackToPlaintext && strings.Contains(err.Error(), "does not support TLS") { // tls=preferred
		syncer.Close()
		config.TLSConfig = nil
		stream, syncer, err = r.start(config)
	}
	defer syncer.Close()
	defer hangUp()
	if err == nil {
		_, err = stream.GetEvent(ctx) // events go to HandleEvent, so this returns only on failure
	}
	return err
}

func (r *binlogReader) start(config replication.BinlogSyncerConfig) (stream *replication.BinlogStreamer, syncer *replication.BinlogSyncer, err error) {
	syncer = replication.NewBinlogSyncer(config)
	if r.mariaDB {
		stream, err = syncer.StartSync(r.position)
	} else {
		stream, err = syncer.StartSyncGTID(r.executed.Clone())
	}
	return stream, syncer, err
}

// HandleEvent implements replication.EventHandler.
func (r *binlogReader) HandleEvent(e *replication.BinlogEvent) error {
	if !r.started { // the server has accepted the request
		r.started, r.in.open.started = true, true
		r.in.post()
	}
	// A position has 32 bits, and wraps round inside a transaction that takes its file past 4 GiB.
	if at := e.Header.LogPos; at > r.position.Pos || at > 0 && r.position.Pos < 1<<31 {
		r.position.Pos = at
	}
	switch event := e.Event.(type) {
	case *replication.RotateEvent:
		r.position = binlog.Position{Name: string(event.NextLogName), Pos: uint32(event.Position)}
	case *replication.RowsEvent:
		r.rows(event)
	case *replication.XIDEvent:
		r.commit(event.GSet)
	case *replication.QueryEvent:
		r.statement(event)
	case *replication.ExecuteLoadQueryEvent: // LOAD DATA, logged as a statement
		r.in.open.Everything(r.in.current())
	case *replication.TransactionPayloadEvent:
		for _, inner := range event.Events {
			if err := r.HandleEvent(inner); err != nil {
				return err
			}
		}
	}
	if e.Header.EventType == replication.INCIDENT_EVENT {
		return errors.New("the server reports that its log has a gap")
	}
	return nil
}

func (r *binlogReader) commit(executed binlog.GTIDSet) {
	if r.mariaDB {
		r.in.post(commit{place: r.position})
	} else {
		r.in.post(commit{place: executed})
	}
}

// statement deals with what is logged as text: transaction control, DDL, and writes by a session whose
// binlog_format is not ROW.
func (r *binlogReader) statement(e *replication.QueryEvent) {
	text := strings.ToLower(string(e.Query))
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(text, p) })
	}
	switch {
	case text == "begin", starts("savepoint ", "rollback to ", "xa start ", "xa end ", "# dum"):
		return
	case text == "commit", text == "rollback", starts("xa rollback ", "analyze table ", "optimize table "):
	case starts("xa commit ", "insert ", "update ", "delete ", "replace ", "select "):
		// Another database's trigger can write to this one, and a prepared transaction's rows were logged long ago.
		r.in.open.Everything(r.in.current())
	case strings.EqualFold(string(e.Schema), r.database), strings.Contains(text, r.database),
		!starts("create table ", "create database ", "create index ", "alter table ", "drop table ", "drop database ", "truncate ", "rename table "):
		r.in.open.schema = true
		clear(r.layouts)
	}
	r.commit(e.GSet)
}

// decodeRows leaves e.Rows nil if they are another database's, or cannot be read.
func (r *binlogReader) decodeRows(e *replication.RowsEvent, data []byte) error {
	start, err := e.DecodeHeader(data)
	if err != nil || strings.ToLower(string(e.Table.Schema)) != r.database {
		return err
	}
	// The library does not know these types of MariaDB's, and takes the wrong lengths for the columns after them.
	const compressedBlob, compressedVarchar = 140, 141
	compressed := slices.Contains(e.Table.ColumnType, compressedBlob) || slices.Contains(e.Table.ColumnType, compressedVarchar)
	if compressed || e.DecodeData(start, data) != nil {
		e.Rows = nil
	}
	return nil
}

// noteLayout looks for signs of DDL that was kept out of the log, as that of a restored dump is.
// Each counts once, since a table with hidden columns always has more than the catalog shows.
func (r *binlogReader) noteLayout(logged *replication.TableMapEvent, name sqltext.Name) {
	if last := r.layouts[string(logged.Table)]; last != string(logged.ColumnType) {
		r.layouts[string(logged.Table)] = string(logged.ColumnType)
		found := r.in.current().Find(name, nil)
		r.in.open.schema = r.in.open.schema || last != "" || len(found) == 0 || len(found[0].Columns) != len(logged.ColumnType)
	}
}

func (r *binlogReader) rows(e *replication.RowsEvent) {
	name := sqltext.Name{Schema: strings.ToLower(string(e.Table.Schema)), Name: strings.ToLower(string(e.Table.Table))}
	if name.Schema != r.database {
		return
	}
	r.noteLayout(e.Table, name)
	t := r.in.table(name)
	if t == nil {
		return
	}
	// The log may have more columns than the catalog: the server's hidden ones come last.
	if e.Rows == nil || int(e.ColumnCount) < len(t.Columns) {
		r.in.open.Table(t)
		r.in.open.Cascade(t, sqltext.AnyOp, nil)
		return
	}
	// InnoDB carries out foreign keys' actions below the log.
	switch e.Type() {
	case replication.EnumRowsEventTypeInsert:
		for i := range e.Rows {
			r.in.open.AddRow(t, sqltext.Insert, nil, newImage(e, i))
		}
	case replication.EnumRowsEventTypeDelete:
		for i := range e.Rows {
			r.in.open.AddRow(t, sqltext.Delete, nil, newImage(e, i))
		}
		r.in.open.Cascade(t, sqltext.Delete, nil)
	default:
		changedInAnyRow := map[string]bool{}
		for after := 1; after < len(e.Rows); after += 2 { // each row has an image before and one after
			before, changed := after-1, append([]string{}, t.SelfUpdating...)
			for column, name := range t.Columns {
				if isLogged(e, after, column) && (!isLogged(e, before, column) || !reflect.DeepEqual(e.Rows[before][column], e.Rows[after][column])) {
					changed, changedInAnyRow[name] = append(changed, name), true
				}
			}
			r.in.open.AddRow(t, sqltext.Update, changed, newImage(e, before), newImage(e, after, before))
		}
		r.in.open.Cascade(t, sqltext.Update, slices.AppendSeq([]string{}, maps.Keys(changedInAnyRow)))
	}
}

// isLogged reports whether an image has a column. A minimal image leaves out what has not changed.
func isLogged(e *replication.RowsEvent, row, column int) bool {
	return !slices.Contains(e.SkippedColumns[row], column)
}

// newImage takes each column's value from the first of the images at rowIndexes that has it.
func newImage(e *replication.RowsEvent, rowIndexes ...int) sqlplan.RowImage {
	return func(k catalog.KeyColumn) sqlplan.Value {
		for _, row := range rowIndexes {
			switch value := e.Rows[row][k.Position]; {
			case !isLogged(e, row, k.Position):
			case value == nil:
				return sqlplan.Null
			default:
				return sqlplan.NewValue(k.Logged(value))
			}
		}
		return sqlplan.Value{}
	}
}
