package pgxcache

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/larder-go/larder/internal/sql/querycache"
)

var errNeedsConnection = errors.New("pgxcache: the QueryRewriter needs a connection")

// newRequest separates pgx's options from the arguments, and applies a QueryRewriter. inner may be nil.
// The request's Args are appended to buffer.
func newRequest(ctx context.Context, inner *pgx.Conn, sql string, args []any, buffer []driver.NamedValue) (querycache.Request, error) {
	var request querycache.Request
	var rewriter pgx.QueryRewriter
options:
	for ; len(args) > 0; args = args[1:] {
		switch option := args[0].(type) {
		case pgx.QueryExecMode:
			request.Protocol = byte(option)
		case pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
			request.Refusal = "it chooses its result formats"
		case pgx.QueryRewriter:
			rewriter = option
			continue
		default:
			break options
		}
		request.DriverOptions = append(request.DriverOptions, args[0])
	}
	if rewriter != nil {
		if inner == nil && !isNamedArgs(rewriter) {
			return request, errNeedsConnection
		}
		var err error
		if sql, args, err = rewriter.RewriteQuery(ctx, inner, sql, slices.Clone(args)); err != nil {
			return request, fmt.Errorf("rewrite query failed: %w", err)
		}
	}
	request.Text, request.Args = sql, slices.Grow(buffer, len(args))
	for i, arg := range args {
		request.Args = append(request.Args, driver.NamedValue{Ordinal: i + 1, Value: arg})
	}
	return request, nil
}

// isNamedArgs reports whether rewriter is one of pgx's own, which do not use the connection.
func isNamedArgs(rewriter pgx.QueryRewriter) bool {
	switch rewriter.(type) {
	case pgx.NamedArgs, pgx.StrictNamedArgs:
		return true
	}
	return false
}

// toPgxArguments reverses newRequest, without the rewriter.
func toPgxArguments(request querycache.Request) []any {
	args := append(make([]any, 0, len(request.DriverOptions)+len(request.Args)), request.DriverOptions...)
	for _, arg := range request.Args {
		args = append(args, arg.Value)
	}
	return args
}

// newRequest also replaces the name of a prepared statement with its SQL.
func (c *conn) newRequest(ctx context.Context, sql string, args []any) (querycache.Request, error) {
	request, err := newRequest(ctx, c.inner, sql, args, nil)
	if prepared, ok := c.preparedSQL[truncateStatementName(request.Text)]; ok {
		request.Text = prepared
	}
	return request, err
}

// truncateStatementName returns the prefix of name by which PostgreSQL identifies a prepared statement.
func truncateStatementName(name string) string {
	const maxNameLength = 63
	return name[:min(len(name), maxNameLength)]
}

// loadPreparedStatements reads preparedSQL from the server, because pgx does not list its prepared statements.
func (c *conn) loadPreparedStatements(ctx context.Context) error {
	statements, err := c.QueryText(ctx, "SELECT name, statement FROM pg_catalog.pg_prepared_statements WHERE NOT from_sql")
	if err != nil {
		return fmt.Errorf("pgxcache: reading pg_prepared_statements: %w", err)
	}
	clear(c.preparedSQL)
	for _, statement := range statements {
		c.preparedSQL[statement[0]] = statement[1]
	}
	c.hasUnknownStatements = false
	return nil
}
