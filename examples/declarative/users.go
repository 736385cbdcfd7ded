package main

import (
	"context"
	"database/sql"
)

// In a module of your own, this line reads "go tool larder generate".
//go:generate go run ../../cmd/larder generate

// User is a row.
type User struct {
	ID         int64
	Name, Team string
}

// Users is what the rest of the program calls.
//
//larder:defaults ttl=10m notfound=sql.ErrNoRows
type Users interface {
	//larder:cache
	Get(ctx context.Context, id int64) (User, error)

	//larder:cache tags="team:"+team if=limit<=100
	Names(ctx context.Context, team string, limit int) ([]string, error)

	//larder:evict Get key=result
	//larder:evict tags="team:"+u.Team
	Create(ctx context.Context, u User) (int64, error)

	//larder:put Get key=id
	//larder:evict Names all
	Rename(ctx context.Context, id int64, name string) error
}

// sqlUsers knows nothing of caching. It counts its reads so that the example can show them.
type sqlUsers struct {
	db    *sql.DB
	reads int
}

func (s *sqlUsers) Get(ctx context.Context, id int64) (u User, err error) {
	s.reads++
	err = s.db.QueryRowContext(ctx, "SELECT id, name, team FROM users WHERE id = ?", id).Scan(&u.ID, &u.Name, &u.Team)
	return u, err
}

func (s *sqlUsers) Names(ctx context.Context, team string, limit int) ([]string, error) {
	s.reads++
	rows, err := s.db.QueryContext(ctx, "SELECT name FROM users WHERE team = ? ORDER BY name LIMIT ?", team, limit)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var names []string
	for rows.Next() {
		var name string
		if err := rows.Scan(&name); err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, rows.Err()
}

func (s *sqlUsers) Create(ctx context.Context, u User) (id int64, err error) {
	err = s.db.QueryRowContext(ctx, "INSERT INTO users (name, team) VALUES (?, ?) RETURNING id", u.Name, u.Team).Scan(&id)
	return id, err
}

func (s *sqlUsers) Rename(ctx context.Context, id int64, name string) error {
	_, err := s.db.ExecContext(ctx, "UPDATE users SET name = ? WHERE id = ?", name, id)
	return err
}
