package dburl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
)

func TestParse(t *testing.T) {
	for url, want := range map[string]Source{
		"postgres://u:p@db/shop?sslmode=disable":            {Postgres, "postgres://u:p@db/shop?sslmode=disable"},
		"\ufeffPostgreSQL://u@db:5433/shop\r\n":             {Postgres, "postgres://u@db:5433/shop"},
		"mysql://u:p@db/shop":                               {MySQL, "u:p@tcp(db:3306)/shop?parseTime=true"},
		"MariaDB://u:p%2F%40:x@[::1]:3307/shop/":            {MySQL, "u:p/@:x@tcp([::1]:3307)/shop?parseTime=true"},
		"mysql://u@db/shop?parseTime=false&tls=true":        {MySQL, "u@tcp(db:3306)/shop?tls=true"},
		"mysql://u@db/shop?loc=Asia/Tokyo&timeout=1s":       {MySQL, "u@tcp(db:3306)/shop?loc=Asia%2FTokyo&parseTime=true&timeout=1s"},
		"mysql://u@db/shop?ssl-mode=REQUIRED":               {MySQL, "u@tcp(db:3306)/shop?parseTime=true&tls=skip-verify"},
		"mysql://u@db/shop?sslMode=verify_identity":         {MySQL, "u@tcp(db:3306)/shop?parseTime=true&tls=true"},
		"mysql://u@db/shop?time_zone=%27UTC%27":             {MySQL, "u@tcp(db:3306)/shop?parseTime=true&time_zone=%27UTC%27"},
		"postgres://u@db/shop?schema=Shop&pool_max_conns=9": {Postgres, "postgres://u@db/shop?search_path=%22Shop%22"},
		"postgres://u@db/shop?pool_max_conns=9":             {Postgres, "postgres://u@db/shop"},
		"sqlite:shop.db":                                    {SQLite, "file:shop.db?" + sqliteDefaults},
		"sqlite:///var/shop.db?mode=ro":                     {SQLite, "file:/var/shop.db?" + sqliteDefaults + "&mode=ro"},
	} {
		if got, err := Parse(url); got != want || err != nil {
			t.Errorf("Parse(%q) = %q, %v; want %q", url, got, err, want)
		}
	}
}

func TestParseNamesTheCauseAndNotThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                                     "must begin with",
		"root:secret@tcp(db)/shop":                             "must begin with",
		"mysql://u:secret@db":                                  "name is missing",
		"mysql://u:secret@/shop":                               "host is missing",
		"mysql://u:secret@db/shop?timeout=soon":                "soon",
		"mysql://u:12/secret@db/shop":                          "%2F",
		"mysql://u:%secret@db/shop":                            "%25",
		"postgres://u:12?secret@db/shop":                       "%3F",
		"postgres://u:12#secret@db/shop":                       "%23",
		"postgres://u:secret@db/x?sslmode=no":                  "sslmode",
		"mysql://u:secret@db/shop?ssl-mode=yes":                "ssl-mode must be one of",
		"mysql://u:secret@db/shop?ssl-mode=REQUIRED&tls=false": "remove one",
		"mysql://u:secret@db/shop?ssl-ca=ca.pem":               `"ssl-ca"`,
		"mysql://u:secret@db/shop?serverTimezone=Asia/Tokyo":   `"serverTimezone"`,
		"sqlite::memory:":                                      "name a file",
	} {
		_, err := Parse(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("Parse(%q): %v; want it to mention %q and no password", url, err, want)
		}
	}
}

func TestDisableNamedStatements(t *testing.T) {
	for source, expectedDSN := range map[Source]string{
		{Postgres, "postgres://db/shop"}:                                         "postgres://db/shop?default_query_exec_mode=exec",
		{Postgres, "postgres://db/shop?sslmode=disable"}:                         "postgres://db/shop?default_query_exec_mode=exec&sslmode=disable",
		{Postgres, "postgres://db/shop?default_query_exec_mode=simple_protocol"}: "postgres://db/shop?default_query_exec_mode=simple_protocol",
		{MySQL, "tcp(db:3306)/shop"}:                                             "tcp(db:3306)/shop",
	} {
		if actual := source.DisableNamedStatements(); actual != (Source{source.Driver, expectedDSN}) {
			t.Errorf("%q became %q, expected the DSN %q", source, actual, expectedDSN)
		}
	}
}

func TestFileTakesAnyName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "商店 100%?#.db")
	db, err := File(path).Open()
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.ExecContext(t.Context(), "CREATE TABLE t (n INTEGER)"); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(path); err != nil {
		t.Error(err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("mysql://u:p@db:1/shop?tls=true&charset=utf8mb4,utf8")
	f.Add("sqlite:shop.db?mode=ro")
	f.Fuzz(func(t *testing.T, url string) {
		if strings.Contains(strings.ToLower(url), "postgres") {
			t.Skip("pgx would open whatever files the parameters name")
		}
		s, err := Parse(url)
		if err != nil || s.Driver != MySQL {
			return
		}
		if _, err := mysql.ParseDSN(s.DSN); err != nil {
			t.Errorf("the driver refuses %q: %v", s.DSN, err)
		}
	})
}
