// Package sakila loads the Sakila sample database for tests and benchmarks. Its files are not part of the
// project: they are read from shared/data/sakila beside the repository.
package sakila

import (
	"compress/gzip"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// Tables lists Sakila's tables.
var Tables = strings.Fields(`actor address category city country customer film film_actor film_category film_text
	inventory language payment rental staff store`)

// Dir is where the files should be.
func Dir() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", "..", "shared", "data", "sakila")
}

// Present reports whether they are.
func Present() bool {
	_, err := os.Stat(Dir())
	return err == nil
}

// Load fills an empty database, whose driver is "mysql", "pgx" or "sqlite". It loads at most so many
// rentals, and their payments.
func Load(ctx context.Context, db *sql.DB, driver string, rentals int) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	schema, err := statements(driver)
	if err != nil {
		return err
	}
	unchecked := map[string][2]string{ // store and staff refer to each other
		"mysql":  {"SET FOREIGN_KEY_CHECKS = 0", "SET FOREIGN_KEY_CHECKS = 1"},
		"pgx":    {"RESET ALL; SET session_replication_role = replica", "RESET ALL; ANALYZE"},
		"sqlite": {"PRAGMA foreign_keys = 0; BEGIN", "COMMIT; PRAGMA foreign_keys = 1; ANALYZE"},
	}[driver]
	inserts, err := rows(driver, rentals)
	if err != nil {
		return err
	}
	for _, s := range slices.Concat(schema, unchecked[:1], inserts, unchecked[1:]) {
		if _, err := conn.ExecContext(ctx, s); err != nil {
			return fmt.Errorf("%.200s: %w", s, err)
		}
	}
	return nil
}

func statements(driver string) (list []string, err error) {
	name := map[string]string{"mysql": "mysql", "pgx": "postgres", "sqlite": "sqlite"}[driver]
	content, err := os.ReadFile(filepath.Join(Dir(), name+"-sakila-schema.sql"))
	text := strings.ReplaceAll(string(content), "\r\n", "\n")
	if err != nil || driver != "mysql" {
		return []string{text}, err
	}
	// The file is for the command-line client, and for a database named sakila.
	text = regexp.MustCompile(`(?m)^(--.*|.*\bsakila;.*)$|\bsakila\.`).ReplaceAllString(text, "")
	delimiter, statement := ";", ""
	for line := range strings.Lines(text) {
		trimmed := strings.TrimSpace(line)
		if next, ok := strings.CutPrefix(trimmed, "DELIMITER "); ok {
			delimiter = next
		} else if last, ok := strings.CutSuffix(trimmed, delimiter); ok {
			list, statement = append(list, statement+last), ""
		} else {
			statement += line
		}
	}
	return list, nil
}

var copyBlock = regexp.MustCompile(`^public\.(\w+) \((.*)\) FROM stdin;$`)

// rows turns PostgreSQL's COPY text into INSERT statements.
func rows(driver string, rentals int) (inserts []string, err error) {
	file, err := os.Open(filepath.Join(Dir(), "postgres-sakila-data.sql.gz"))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(unzipped)
	if err != nil {
		return nil, err
	}
	for _, block := range strings.Split(string(content), "\nCOPY ")[1:] {
		block, _, _ = strings.Cut(block, "\n\\.")
		lines := strings.Split(block, "\n")
		m := copyBlock.FindStringSubmatch(lines[0])
		table, columns := m[1], strings.Split(m[2], ", ")
		var names, tuples []string
		for _, line := range lines[1:] {
			var values []string
			if names, values = row(driver, table, columns, strings.Split(line, "\t"), rentals); values != nil {
				tuples = append(tuples, "("+strings.Join(values, ",")+")")
			}
		}
		for chunk := range slices.Chunk(tuples, 1000) {
			inserts = append(inserts, "INSERT INTO "+table+" ("+strings.Join(names, ",")+") VALUES "+strings.Join(chunk, ","))
		}
		if driver == "pgx" && !strings.HasPrefix(table, "film_") {
			inserts = append(inserts, fmt.Sprintf("SELECT setval('%[1]s_%[1]s_id_seq', max(%[1]s_id)) FROM %[1]s", table))
		}
	}
	return inserts, nil
}

// row returns a row's columns and literals for one engine. The literals are nil for a row that is left out.
func row(driver, table string, columns, fields []string, rentals int) (names, values []string) {
	keep := true
	for i, column := range columns {
		value := fields[i]
		if column == "rental_id" {
			var id int
			_, _ = fmt.Sscan(value, &id) // a payment without a rental is kept
			keep = id <= rentals
		}
		if driver != "pgx" {
			switch {
			case column == "fulltext", column == "activebool":
				continue
			case column == "special_features":
				value = strings.NewReplacer("{", "", "}", "", `"`, "").Replace(value)
			case column == "active" && value == "t":
				value = "1"
			}
		}
		if value == `\N` {
			value = "NULL"
		} else {
			value = "'" + strings.ReplaceAll(value, "'", "''") + "'"
		}
		names, values = append(names, column), append(values, value)
	}
	if driver == "sqlite" && table == "payment" {
		names, values = append(names, "last_update"), append(values, values[len(values)-1])
	}
	if !keep {
		return names, nil
	}
	return names, values
}
