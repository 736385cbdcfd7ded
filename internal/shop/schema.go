package shop

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// A migration takes the schema from one version to the next, in the transaction that records it.
// MySQL commits at each CREATE or ALTER, so a migration that has one must be safe to run again.
type migration func(context.Context, *DB, *sql.Tx) error

// migrations only ever grows at its end: a database's version is how many of them it has had.
var migrations = []migration{
	statement(`CREATE TABLE IF NOT EXISTS sys_dict_type (
		dict_id     {id},
		dict_name   VARCHAR(100) NOT NULL,
		dict_type   VARCHAR(100) NOT NULL UNIQUE,
		status      SMALLINT     NOT NULL,
		remark      VARCHAR(500) NOT NULL,
		create_by   VARCHAR(64)  NOT NULL,
		create_time {time}       NOT NULL,
		update_by   VARCHAR(64)  NOT NULL,
		update_time {time}       NOT NULL
	) {options}`),
	seedDictionary,
	statement(`CREATE TABLE IF NOT EXISTS shop_province (code INTEGER PRIMARY KEY, name VARCHAR(50) NOT NULL) {options}`),
	statement(`CREATE TABLE IF NOT EXISTS shop_category (
		id         {serial},
		parent_id  BIGINT      NOT NULL,
		depth      SMALLINT    NOT NULL,
		name       VARCHAR(50) NOT NULL,
		sort_order INTEGER     NOT NULL,
		shown      BOOLEAN     NOT NULL
	) {options}`),
	statement(`CREATE TABLE IF NOT EXISTS shop_advert (
		id         {serial},
		position   VARCHAR(20)  NOT NULL,
		title      VARCHAR(100) NOT NULL,
		body       VARCHAR(200) NOT NULL,
		sort_order INTEGER      NOT NULL,
		status     SMALLINT     NOT NULL,
		start_time {time}       NOT NULL,
		end_time   {time}       NOT NULL
	) {options}`),
	statement(`CREATE TABLE IF NOT EXISTS shop_user (
		id   {serial},
		name VARCHAR(30) NOT NULL UNIQUE,
		role VARCHAR(10) NOT NULL
	) {options}`),
	statement(`CREATE TABLE IF NOT EXISTS shop_product (
		id          {serial},
		category_id BIGINT       NOT NULL,
		name        VARCHAR(100) NOT NULL,
		icon        VARCHAR(8)   NOT NULL,
		cents       INTEGER      NOT NULL,
		flash       BOOLEAN      NOT NULL,
		stock       BIGINT       NOT NULL,
		sold        BIGINT       NOT NULL
	) {options}`),
	statement(`CREATE TABLE IF NOT EXISTS shop_restock (id {serial}, product_id BIGINT NOT NULL, units INTEGER NOT NULL) {options}`),
	statement(`CREATE TABLE IF NOT EXISTS shop_order (
		product_id  BIGINT      NOT NULL,
		user_id     BIGINT      NOT NULL,
		id          VARCHAR(64) NOT NULL,
		units       INTEGER     NOT NULL,
		create_time {time}      NOT NULL,
		PRIMARY KEY (product_id, user_id, id)
	) {options}`),
	statement(`CREATE TABLE IF NOT EXISTS shop_report (
		token       BIGINT       NOT NULL,
		instance    VARCHAR(300) NOT NULL,
		runs        BIGINT       NOT NULL,
		units       BIGINT       NOT NULL,
		update_time {time}       NOT NULL
	) {options}`),
	statement(`CREATE TABLE IF NOT EXISTS shop_trial (
		run     VARCHAR(32) NOT NULL,
		id      INTEGER     NOT NULL,
		amount  INTEGER     NOT NULL,
		created BIGINT      NOT NULL,
		PRIMARY KEY (run, id)
	) {options}`),
	seedShop,
}

func statement(text string) migration {
	return func(ctx context.Context, db *DB, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, db.dialect.types.Replace(text))
		return err
	}
}

// Migrate brings a database's schema up to date. Any number of processes may call it at once.
// driver is the name that pool was opened with.
func Migrate(ctx context.Context, pool *sql.DB, driver string) (*DB, error) {
	d, err := dialectOf(driver)
	if err != nil {
		return nil, err
	}
	conn, err := pool.Conn(ctx) // the lock belongs to one session
	if err != nil {
		return nil, fmt.Errorf("connecting to the database: %w", err)
	}
	defer conn.Close()
	if d.lock != "" {
		var locked bool
		if err := conn.QueryRowContext(ctx, d.lock).Scan(&locked); err != nil {
			return nil, fmt.Errorf("locking the schema: %w", err)
		}
		if !locked {
			return nil, errors.New("locking the schema: another process has held it for too long")
		}
		defer conn.ExecContext(context.WithoutCancel(ctx), d.unlock) //nolint:errcheck // a lost session loses its lock too
	}

	db := &DB{DB: pool, driver: driver, dialect: d}
	const versions = `CREATE TABLE IF NOT EXISTS shop_schema (version INTEGER PRIMARY KEY, database_id VARCHAR(32) NOT NULL) {options}`
	if _, err := conn.ExecContext(ctx, d.types.Replace(versions)); err != nil {
		return nil, fmt.Errorf("creating the table shop_schema: %w", err)
	}
	for done := false; !done; {
		if done, err = db.migrateOnce(ctx, conn); err != nil {
			return nil, err
		}
	}
	return db, nil
}

// migrateOnce applies the next migration, or reports that none is left.
func (db *DB) migrateOnce(ctx context.Context, conn *sql.Conn) (done bool, err error) {
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit

	var version int
	err = tx.QueryRowContext(ctx, `SELECT COALESCE(MAX(version), 0), COALESCE(MAX(database_id), '') FROM shop_schema`).Scan(&version, &db.ID)
	switch {
	case err != nil:
		return false, fmt.Errorf("reading the schema's version: %w", err)
	case version > len(migrations):
		return false, fmt.Errorf("the database has schema version %d, and this program knows only %d: use a newer one", version, len(migrations))
	case version == len(migrations):
		return true, nil
	case version == 0:
		db.ID = strings.ToLower(rand.Text()[:10])
	}
	if err := migrations[version](ctx, db, tx); err != nil {
		return false, fmt.Errorf("migrating the schema to version %d: %w", version+1, err)
	}
	if _, err := tx.ExecContext(ctx, db.bind(`INSERT INTO shop_schema VALUES (?, ?)`), version+1, db.ID); err != nil {
		return false, fmt.Errorf("recording schema version %d: %w", version+1, err)
	}
	return false, tx.Commit()
}
