package catalog

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/larder-go/larder/internal/sql/sqltext"
	"github.com/larder-go/larder/internal/testing/assert"
)

// newMySQLMock answers Probe as a MySQL primary does, except for the variables and status counters in overrides.
// An empty value removes one. The key "select_hostname" is the host that answers SELECT statements.
func newMySQLMock(overrides map[string]string) Querier {
	values := map[string]string{
		"version": "8.4.2", "server_id": "1", "hostname": "primary", "select_hostname": "primary", "port": "3306",
		"read_only": "OFF", "innodb_read_only": "OFF", "Innodb_page_size": "16384",
	}
	maps.Copy(values, overrides)
	return func(_ context.Context, query string) (rows [][]string, err error) {
		switch {
		case strings.HasPrefix(query, "SELECT DATABASE()"):
			return [][]string{{"shop", "app@%", "NONE", values["version"], "", "1", "NO_CHAIN", "0", "7", "1", values["select_hostname"], "3306"}}, nil
		case strings.Contains(query, "Variable_name"):
			for name, value := range values {
				matchesPattern := strings.Contains(query, "LIKE '%read_only'") && strings.HasSuffix(name, "read_only")
				if value != "" && (matchesPattern || strings.Contains(query, "'"+name+"'")) {
					rows = append(rows, []string{name, value})
				}
			}
			return rows, nil
		}
		return nil, errors.New("access denied")
	}
}

func TestMySQLRefusals(t *testing.T) {
	for _, test := range []struct {
		overrides     map[string]string
		expectedCause string
	}{
		{nil, ""},
		{map[string]string{"version": "8.0.35-0ubuntu0.22.04.1"}, ""},
		{map[string]string{"transaction_read_only": "ON"}, ""},
		{map[string]string{"innodb_read_only": "ON"}, "innodb_read_only is ON"},
		{map[string]string{"super_read_only": "ON"}, "super_read_only is ON"},
		{map[string]string{"read_only": "NO_LOCK"}, "read_only is NO_LOCK"},
		{map[string]string{"version": "8.0.11-TiDB-v8.5.0", "tidb_read_staleness": "-5"}, "TiDB"},
		{map[string]string{"version": "8.0.30-Vitess"}, "Vitess"},
		{map[string]string{"Innodb_page_size": ""}, "only emulates MySQL"},
		{map[string]string{"select_hostname": "replica"}, "a proxy sends SELECT"},
		{map[string]string{"wsrep_on": "ON", "wsrep_sync_wait": "0"}, "Galera"},
		{map[string]string{"wsrep_on": "ON", "wsrep_sync_wait": "7"}, ""},
	} {
		refusal := assert.Must(Probe(t.Context(), newMySQLMock(test.overrides), sqltext.MySQL)).Refusal
		isAccepted := test.expectedCause == ""
		if !strings.Contains(refusal.Cause, test.expectedCause) || (refusal.Cause == "") != isAccepted || (refusal.Remedy == "") != isAccepted {
			t.Errorf("%v: got %+v, expected cause %q", test.overrides, refusal, test.expectedCause)
		}
	}
}

func TestPostgresProducts(t *testing.T) {
	for version, expectedRefusal := range map[string]bool{
		"PostgreSQL 15.8 (Debian 15.8-0+deb12u1) on x86_64-pc-linux-gnu": false,
		"PostgreSQL 16.1, compiled by Visual C++ build 1937, 64-bit":     false,
		"PostgreSQL 19beta1 on aarch64-unknown-linux-gnu":                false,
		"PostgreSQL 15.2-YB-2.25.0.0-b0 on x86_64-pc-linux-gnu":          true,
		"PostgreSQL 8.0.2 on i686-pc-linux-gnu, Redshift 1.0.77467":      true,
		"CockroachDB CCL v24.1.0 (x86_64-pc-linux-gnu)":                  true,
	} {
		if refusal := findPostgresRefusal(version, false); refusal.NotPrimary != expectedRefusal {
			t.Errorf("%s: got %+v, expected a refusal: %t", version, refusal, expectedRefusal)
		}
	}
}
