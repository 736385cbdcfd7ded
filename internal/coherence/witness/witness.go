// Package witness keeps a fleet's protocol.Witness in the application's SQL database.
//
// Each statement commits by itself, and holds only integers and hexadecimal or base64 text. It
// therefore needs no placeholder, whose syntax differs between drivers.
package witness

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

// The kinds of row that a query returns.
const (
	kindWitness = "0"
	kindMember  = "1"
	kindCursor  = "2"
	kindPending = "3"
	kindNumber  = "4" // the result of readNumber
)

// quote returns a literal. Ids come from Redis too, so it drops whatever hexadecimal and base64 do not have.
func quote(text string) string {
	return "'" + strings.Map(func(r rune) rune {
		if r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r == '+' || r == '/' || r == '=' {
			return r
		}
		return -1
	}, text) + "'"
}

func join[T any](items []T, separator string, format func(T) string) string {
	texts := make([]string, len(items))
	for index, item := range items {
		texts[index] = format(item)
	}
	return strings.Join(texts, separator)
}

// read runs selects in one snapshot. Each returns a kind, a number and a text. It checks in the same
// statement that the server is a primary, since a proxy may send any SELECT elsewhere.
func (w *Witness) read(ctx context.Context, selects ...string) ([][]string, error) {
	header := fmt.Sprintf("SELECT %s, base, %s FROM %s WHERE %s", kindWitness, w.dialect.replicaFlags, stateTable, w.isOwnState())
	return w.run(ctx, func(ctx context.Context, c connection) ([][]string, error) {
		rows, err := c.query(ctx, strings.Join(append([]string{header}, selects...), " UNION ALL "))
		switch index := slices.IndexFunc(rows, func(row []string) bool { return row[0] == kindWitness }); {
		case err != nil:
			return nil, err
		case index < 0:
			return nil, fmt.Errorf("the namespace's row in %s is missing", stateTable)
		case strings.Trim(rows[index][2], "0OF") != "": // 0 or OFF
			return nil, errors.New("the server is read-only, so it may be a replica that lags")
		}
		return rows, nil
	})
}

// readNumber returns the text of an integer column in the one row of source, or "" if source has no row.
func (w *Witness) readNumber(ctx context.Context, column, source string) (string, error) {
	rows, err := w.read(ctx, fmt.Sprintf("SELECT %s, %s, '' FROM %s", kindNumber, column, source))
	for _, row := range rows {
		if row[0] == kindNumber {
			return row[1], nil
		}
	}
	return "", err
}

func (w *Witness) write(ctx context.Context, format string, args ...any) error {
	_, err := w.run(ctx, func(ctx context.Context, c connection) ([][]string, error) {
		return nil, c.execute(ctx, fmt.Sprintf(format, args...))
	})
	return err
}

func (w *Witness) isOwnState() string {
	return "namespace = " + quote(w.namespaceHash) + " AND id = " + quote(w.ID)
}

func (w *Witness) isOwn() string { return "witness_id = " + quote(w.ID) }

// Poll implements protocol.Witness. The new rows are the ranges between the cursors, so the index finds them.
func (w *Witness) Poll(ctx context.Context, listing protocol.Listing, cursors []protocol.RowID) (snapshot protocol.Snapshot, err error) {
	selects := []string{fmt.Sprintf("SELECT %s, 0, '' FROM %s WHERE %s AND member_id = %s AND attempt_id = %s",
		kindMember, memberTable, w.isOwn(), quote(listing.MemberID), quote(listing.AttemptID))}
	if len(cursors) > 0 {
		selects = append(selects, fmt.Sprintf("SELECT %s, row_id, '' FROM %s WHERE %s AND row_id IN (%s)",
			kindCursor, rowTable, w.isOwn(), join(cursors, ", ", func(id protocol.RowID) string { return fmt.Sprint(id) })))
	}
	selects = append(selects, fmt.Sprintf("SELECT %s, row_id, content FROM (SELECT row_id, content FROM %s WHERE %s AND %s ORDER BY row_id LIMIT %d) AS page",
		kindPending, rowTable, w.isOwn(), selectUnread(0, cursors, math.MaxInt64), protocol.MaxPolledRows))
	rows, err := w.read(ctx, selects...)
	if err != nil {
		return snapshot, err
	}
	for _, row := range rows {
		id, err := strconv.ParseInt(row[1], 10, 64)
		if err != nil {
			return snapshot, fmt.Errorf("reading %s: %w", rowTable, err)
		}
		switch row[0] {
		case kindMember:
			snapshot.IsListed = true
		case kindCursor:
			snapshot.Cursors = append(snapshot.Cursors, protocol.RowID(id))
		case kindPending:
			content, _ := base64.StdEncoding.DecodeString(row[2]) // the protocol reports a malformed row
			snapshot.Rows = append(snapshot.Rows, protocol.Row{ID: protocol.RowID(id), Content: string(content)})
		}
	}
	slices.SortFunc(snapshot.Rows, func(a, b protocol.Row) int { return cmp.Compare(a.ID, b.ID) })
	return snapshot, nil
}

// selectUnread returns a condition for the ids from low to high that no cursor has passed. It is balanced, as SQLite limits an expression's depth.
func selectUnread(low protocol.RowID, cursors []protocol.RowID, high protocol.RowID) string {
	if len(cursors) == 0 {
		return fmt.Sprintf("row_id BETWEEN %d AND %d", low, high)
	}
	middle := len(cursors) / 2
	first, _ := cursors[middle].GetRange()
	return "(" + selectUnread(low, cursors[:middle], first-1) + " OR " + selectUnread(cursors[middle]+1, cursors[middle+1:], high) + ")"
}

// InsertListing implements protocol.Witness.
func (w *Witness) InsertListing(ctx context.Context, listing protocol.Listing) error {
	return w.write(ctx, "INSERT INTO %s (witness_id, member_id, attempt_id) VALUES (%s, %s, %s)",
		memberTable, quote(w.ID), quote(listing.MemberID), quote(listing.AttemptID))
}

// ReadMembers implements protocol.Witness.
func (w *Witness) ReadMembers(ctx context.Context) (memberIDs []string, err error) {
	rows, err := w.read(ctx, fmt.Sprintf("SELECT %s, 0, member_id FROM %s WHERE %s", kindMember, memberTable, w.isOwn()))
	for _, row := range rows {
		if row[0] == kindMember {
			memberIDs = append(memberIDs, row[2])
		}
	}
	return memberIDs, err
}

// DeleteMembers implements protocol.Witness.
func (w *Witness) DeleteMembers(ctx context.Context, memberIDs []string) error {
	return w.write(ctx, "DELETE FROM %s WHERE %s AND member_id IN (%s)", memberTable, w.isOwn(), join(memberIDs, ", ", quote))
}

// DeleteAllMembers implements protocol.Witness.
func (w *Witness) DeleteAllMembers(ctx context.Context) error {
	return w.write(ctx, "DELETE FROM %s WHERE %s", memberTable, w.isOwn())
}

// ReserveBase implements protocol.Witness.
func (w *Witness) ReserveBase(ctx context.Context, term string, minimum, gap uint64) (uint64, error) {
	err := w.write(ctx, "UPDATE %s SET base = CASE WHEN base + %d > %d THEN base + %[2]d ELSE %[3]d END, term = %[4]s WHERE %[5]s AND term <> %[4]s",
		stateTable, gap, minimum, quote(term), w.isOwnState())
	if err != nil {
		return 0, err
	}
	base, err := w.readNumber(ctx, "base", fmt.Sprintf("%s WHERE %s AND term = %s", stateTable, w.isOwnState(), quote(term)))
	if err != nil {
		return 0, err
	}
	if base == "" {
		return 0, errors.New("another term is settling at the same time")
	}
	return strconv.ParseUint(base, 10, 53)
}

// InsertRow implements protocol.Witness.
func (w *Witness) InsertRow(ctx context.Context, row protocol.Row) error {
	return w.write(ctx, "INSERT INTO %s (witness_id, row_id, content) VALUES (%s, %d, %s)",
		rowTable, quote(w.ID), row.ID, quote(base64.StdEncoding.EncodeToString([]byte(row.Content))))
}

// DeleteRows implements protocol.Witness. It deletes the oldest rows first, in batches, so that a call which times out has made progress.
func (w *Witness) DeleteRows(ctx context.Context, last protocol.RowID) error {
	const batchSize = 2000
	first, _ := last.GetRange()
	isInRange := func(last protocol.RowID) string {
		return fmt.Sprintf("%s AND row_id BETWEEN %d AND %d", w.isOwn(), first, last)
	}
	for {
		batchEndText, err := w.readNumber(ctx, "row_id",
			fmt.Sprintf("(SELECT row_id FROM %s WHERE %s ORDER BY row_id LIMIT 1 OFFSET %d) AS batch", rowTable, isInRange(last), batchSize))
		if err != nil {
			return err
		}
		if batchEndText == "" {
			return w.write(ctx, "DELETE FROM %s WHERE %s", rowTable, isInRange(last))
		}
		batchEnd, err := strconv.ParseInt(batchEndText, 10, 64)
		if err == nil {
			err = w.write(ctx, "DELETE FROM %s WHERE %s", rowTable, isInRange(protocol.RowID(batchEnd)))
		}
		if err != nil {
			return err
		}
	}
}
