package pgxcache

import "github.com/jackc/pgx/v5"

// detachedResults is a batch's results whose rows do not expose the connection: what is sent on it is not invalidated.
type detachedResults struct{ pgx.BatchResults }

func (r detachedResults) Query() (pgx.Rows, error) {
	inner, err := r.BatchResults.Query() //nolint:sqlclosecheck // the caller closes it
	return detachedRows{inner}, err
}

func (r detachedResults) QueryRow() pgx.Row { return detachedRow{r.BatchResults.QueryRow()} }

type detachedRows struct{ pgx.Rows }

func (detachedRows) Conn() *pgx.Conn { return nil }

func (r detachedRows) Scan(destinations ...any) error {
	return detachedRow{r.Rows}.Scan(destinations...)
}

type detachedRow struct{ inner pgx.Row }

func (r detachedRow) Scan(destinations ...any) error {
	if len(destinations) == 1 {
		if rowScanner, ok := destinations[0].(pgx.RowScanner); ok {
			return r.inner.Scan(detachedScanner{rowScanner})
		}
	}
	return r.inner.Scan(destinations...)
}

type detachedScanner struct{ inner pgx.RowScanner }

func (s detachedScanner) ScanRow(rows pgx.Rows) error { return s.inner.ScanRow(detachedRows{rows}) }
