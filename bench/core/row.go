package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

// Row is about 250 bytes of data.
type Row struct {
	ID      int64     `json:"id"`
	Version int64     `json:"version"`
	SKU     string    `json:"sku"`
	Name    string    `json:"name"`
	Summary string    `json:"summary"`
	Price   float64   `json:"price"`
	Live    bool      `json:"live"`
	Created time.Time `json:"created"`
	Updated time.Time `json:"updated"`
}

const summary = "Glazed inside and out, with a beech lid and a rubber seal. Keeps flour, rice or coffee dry for months; " +
	"safe in a dishwasher, but not in the oven. Made in Staffordshire."

// newRow allocates its strings, as a database driver would.
func newRow(id int64) Row {
	return Row{
		ID: id, SKU: strings.Clone("SKU-00123456"), Name: strings.Clone("Stoneware storage jar, 1.5 litres"),
		Summary: strings.Clone(summary), Price: 19.9, Live: true,
		Created: time.Unix(1_700_000_000, 0).UTC(), Updated: time.Unix(1_750_000_000+id%1e6, 0).UTC(),
	}
}

// A database has every row, and counts the rows read.
type database struct {
	loads    atomic.Int64
	delay    time.Duration
	versions []atomic.Int64 // by id, if rows are written
}

func (db *database) load(_ context.Context, id int64) (Row, error) {
	db.loads.Add(1)
	row := newRow(id)
	if db.versions != nil {
		row.Version = db.versions[id].Load()
	}
	if db.delay > 0 {
		time.Sleep(db.delay)
	}
	return row, nil
}

func wrongRow(got, want int64) error { return fmt.Errorf("asked for row %d and got row %d", want, got) }
