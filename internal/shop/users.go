package shop

import "context"

// In a module of your own, this line reads "go tool larder generate".
//go:generate go run ../../cmd/larder generate

// User is an account.
type User struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
	Role string `json:"role"` // admin or buyer
}

func (u *User) fields() []any { return []any{&u.ID, &u.Name, &u.Role} }

// Users is the accounts. Its directives are all the caching that they have: larder_gen.go is
// generated from them.
//
//larder:defaults name=users ttl=10m unchanged=isDuplicate(err)
type Users interface {
	//larder:cache
	Get(ctx context.Context, id int64) (User, error)

	//larder:cache
	List(ctx context.Context) ([]User, error)

	//larder:evict Get key=result
	//larder:evict List all
	Create(ctx context.Context, name, role string) (int64, error)

	// Update leaves alone what is nil.
	//
	//larder:put Get key=id
	//larder:evict List all
	Update(ctx context.Context, id int64, name, role *string) error

	//larder:evict Get key=id
	//larder:evict List all
	Delete(ctx context.Context, id int64) error
}

// sqlUsers knows nothing of caching.
type sqlUsers struct{ db *DB }

func (s sqlUsers) Get(ctx context.Context, id int64) (User, error) {
	return selectOne[User](ctx, s.db, s.db.bind(`SELECT id, name, role FROM shop_user WHERE id = ?`), id)
}

func (s sqlUsers) List(ctx context.Context) ([]User, error) {
	return selectAll[User](ctx, s.db, `SELECT id, name, role FROM shop_user ORDER BY id`)
}

func (s sqlUsers) Create(ctx context.Context, name, role string) (int64, error) {
	return s.db.insert(ctx, s.db, "id", `INSERT INTO shop_user (name, role) VALUES (?, ?)`, name, role)
}

func (s sqlUsers) Update(ctx context.Context, id int64, name, role *string) error {
	_, err := s.db.ExecContext(ctx, s.db.bind(`UPDATE shop_user SET name = COALESCE(?, name), role = COALESCE(?, role) WHERE id = ?`), name, role, id)
	return err
}

func (s sqlUsers) Delete(ctx context.Context, id int64) error {
	_, err := s.db.ExecContext(ctx, s.db.bind(`DELETE FROM shop_user WHERE id = ?`), id)
	return err
}
