package feed

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// postgresServer reads through the test_decoding plugin, which comes with the server. pgoutput would need a
// publication: only a superuser can make one for all tables, it outlives the feed, and while it exists the
// server refuses UPDATE and DELETE on any table that has no primary key.
type postgresServer struct {
	driver.Connector
	config *pgx.ConnConfig
}

func newPostgres(dsn string) (*postgresServer, error) {
	config, err := pgx.ParseConfig(dsn)
	if err != nil { // whose text may quote the password
		return nil, errors.New("the DSN must be a valid postgres:// URL or list of keyword=value settings")
	}
	control := config.Copy()
	control.AfterConnect = rejectPooler
	return &postgresServer{stdlib.GetConnector(*control), config}, nil
}

// errPooler is returned before the feed has changed any session state.
var errPooler = errors.New("the address is that of a connection pooler, such as PgBouncer, on whose shared sessions " +
	"the feed cannot hold its lock: connect the feed to PostgreSQL's own host and port")

// rejectPooler fails unless conn has a backend process of its own. A pooler invents the process id that it reports
// at startup. The query uses the simple protocol, so that no prepared statement stays on a pooled backend.
func rejectPooler(ctx context.Context, conn *pgconn.PgConn) error {
	results, err := conn.Exec(ctx, fmt.Sprint("SELECT WHERE pg_catalog.pg_backend_pid() = ", conn.PID())).ReadAll()
	if err == nil && results[0].CommandTag.RowsAffected() == 0 {
		return errPooler
	}
	return err
}

func (*postgresServer) engine() sqltext.Engine { return sqltext.Postgres }

func (*postgresServer) check(ctx context.Context, q catalog.Querier, _ *catalog.Session) error {
	rows, err := q(ctx, "SELECT current_setting('wal_level'), current_setting('synchronous_standby_names')")
	switch {
	case err != nil:
		return err
	case rows[0][0] != "logical":
		return fmt.Errorf("wal_level is %s: set it to logical and restart the server", rows[0][0])
	case strings.Contains(rows[0][1], "*"): // commits would wait for the feed, and then count as safe with no copy made
		return errors.New("the * in synchronous_standby_names would make the feed a synchronous standby: name the standbys there")
	}
	return nil
}

func (*postgresServer) tryLock(ctx context.Context, q catalog.Querier, name [sha256.Size]byte) (bool, error) {
	rows, err := q(ctx, fmt.Sprintf("SELECT pg_try_advisory_lock(%d), set_config('idle_session_timeout', '%d', false)",
		binary.BigEndian.Uint64(name[:])>>1, lockTimeout.Milliseconds()))
	return err == nil && rows[0][0] == "true", err
}

// fingerprint sums the identifiers of the transactions that last wrote each definition, and those of the roles with
// unusual rights, whose own rows are hidden. The log shows no DDL.
func (*postgresServer) fingerprint(ctx context.Context, q catalog.Querier) (string, error) {
	rows, err := q(ctx, `WITH lasting AS (SELECT oid, xmin FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't')
		SELECT count(*), sum(xmin::text::bigint)::text FROM (SELECT xmin FROM lasting
		UNION ALL SELECT xmin FROM pg_attribute WHERE attnum > 0 AND attrelid >= 16384 AND attrelid IN (SELECT oid FROM lasting)
		UNION ALL SELECT xmin FROM pg_constraint WHERE conrelid IN (SELECT oid FROM lasting) OR contypid >= 16384
		UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid IN (SELECT oid FROM lasting)
		UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM lasting)
		UNION ALL SELECT xmin FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM lasting)
		UNION ALL SELECT xmin FROM pg_namespace WHERE nspname !~ '^pg_'
		UNION ALL SELECT xmin FROM pg_proc WHERE oid >= 16384
		UNION ALL SELECT xmin FROM pg_type WHERE oid >= 16384 AND typtype = 'd'
		UNION ALL SELECT xmin FROM pg_operator WHERE oid >= 16384 UNION ALL SELECT xmin FROM pg_cast WHERE oid >= 16384
		UNION ALL SELECT xmin FROM pg_inherits UNION ALL SELECT xmin FROM pg_policy
		UNION ALL SELECT xmin FROM pg_enum UNION ALL SELECT xmin FROM pg_auth_members) AS definitions
		UNION ALL SELECT count(*), sum(oid::bigint * (rolsuper::int + 2 * rolbypassrls::int + 4 * (NOT rolinherit)::int))::text
		FROM pg_roles WHERE rolsuper OR rolbypassrls OR NOT rolinherit`)
	return fmt.Sprint(rows), err
}

func (*postgresServer) visible(ctx context.Context, q catalog.Querier, commits []commit) (bool, error) {
	rows, err := q(ctx, "SELECT pg_current_snapshot()::text")
	if err != nil {
		return false, err
	}
	// The first transaction still running, the first not yet begun, and those running between.
	var ids []uint32
	for field := range strings.FieldsFuncSeq(rows[0][0], func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return false, err
		}
		ids = append(ids, uint32(id))
	}
	running := map[uint32]bool{}
	for _, id := range ids[2:] {
		running[id] = true
	}
	for _, c := range commits {
		if int32(c.xid-ids[1]) >= 0 || running[c.xid] { // identifiers wrap around
			return false, nil
		}
	}
	return true, nil
}

func (p *postgresServer) begin(context.Context, catalog.Querier, *catalog.Session) (func(context.Context, *inbox) error, error) {
	return p.follow, nil
}

// remedies says, by SQLSTATE, what to do when a stream cannot be opened.
var remedies = map[string]string{
	"42501": "ALTER ROLE ... REPLICATION",
	"53300": "raise max_wal_senders",
	"53400": "raise max_replication_slots",
	"58P01": "install PostgreSQL's contrib modules, for test_decoding",
}

func (p *postgresServer) follow(ctx context.Context, in *inbox) (err error) {
	defer func() {
		if e, ok := errors.AsType[*pgconn.PgError](err); ok && remedies[e.Code] != "" {
			err = fmt.Errorf("%w: %s", err, remedies[e.Code])
		}
	}()
	config := p.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	config.RuntimeParams["application_name"] = "larder feed" // the DSN's may be among synchronous_standby_names
	config.RuntimeParams["extra_float_digits"] = "3"         // row images are compared as text
	// The slot is temporary, so the server drops it, and the log that it holds back, once the feed is silent this long.
	config.RuntimeParams["wal_sender_timeout"] = strconv.FormatInt(2*lockTimeout.Milliseconds(), 10)
	dialing, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	conn, err := pgconn.ConnectConfig(dialing, config)
	if err != nil {
		return err
	}
	defer func() {
		_ = conn.Conn().Close() // at once, without a farewell that a hung server would not read
		_ = conn.Close(ctx)
		<-conn.CleanupDone()
	}()
	// Making a slot waits for the transactions that are running, so none can commit unseen. Between that and
	// streaming, only this setting would drop the slot of a feed that hangs.
	if _, err := conn.Exec(dialing, fmt.Sprint("SET idle_session_timeout = ", 2*lockTimeout.Milliseconds())).ReadAll(); err != nil {
		return err
	}
	slot := "larder_" + strings.ToLower(rand.Text())
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: true, Mode: pglogrepl.LogicalReplication, SnapshotAction: "NOEXPORT_SNAPSHOT"}
	if _, err := pglogrepl.CreateReplicationSlot(ctx, conn, slot, "test_decoding", options); err != nil {
		return err
	}
	if err := pglogrepl.StartReplication(ctx, conn, slot, 0, pglogrepl.StartReplicationOptions{Mode: pglogrepl.LogicalReplication}); err != nil {
		return err
	}
	in.open.started = true
	in.post()
	return stream(ctx, conn, &decoder{in: in, recoded: conn.ParameterStatus("server_encoding") != "UTF8"})
}

// stream reads messages, and each second tells the server how much of its log it may let go.
func stream(ctx context.Context, conn *pgconn.PgConn, d *decoder) error {
	var read pglogrepl.LSN
	for heard := time.Now(); time.Since(heard) < replyTimeout; {
		second, cancel := context.WithTimeout(ctx, time.Second)
		messages, err := receive(second, conn, d, &read)
		cancel()
		if ctx.Err() != nil || !pgconn.Timeout(err) {
			return err
		}
		if messages > 0 {
			heard = time.Now()
		}
		if err := pglogrepl.SendStandbyStatusUpdate(ctx, conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: read, ReplyRequested: true}); err != nil {
			return err
		}
	}
	return errors.New("the server has stopped answering")
}

// receive decodes messages until there is an error, such as ctx's deadline.
func receive(ctx context.Context, conn *pgconn.PgConn, d *decoder, read *pglogrepl.LSN) (messages int, err error) {
	for ; ; messages++ {
		message, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return messages, err
		}
		switch m := message.(type) {
		case *pgproto3.ErrorResponse:
			return messages, pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return messages, errors.New("the server ended the stream")
		case *pgproto3.CopyData:
			position, err := d.message(m.Data)
			if err != nil {
				return messages, err
			}
			*read = max(*read, position)
		}
	}
}

// message deals with one message of the replication protocol, and returns the place in the log that it reaches.
func (d *decoder) message(data []byte) (pglogrepl.LSN, error) {
	if len(data) > 0 && data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		return keepalive.ServerWALEnd, err
	}
	log, err := pglogrepl.ParseXLogData(data[min(1, len(data)):])
	if err != nil {
		return 0, err
	}
	return log.WALStart, d.line(string(log.WALData))
}
