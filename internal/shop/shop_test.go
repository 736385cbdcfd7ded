package shop_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lardertest"
)

func TestEachServerShowsTheOthersWrites(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, source dburl.Source) {
		fleet := lardertest.NewFleet(t)
		a, b := start(t, source, fleet.Client()), start(t, source, fleet.Client())
		listed := func() []shop.DictType { return data[[]shop.DictType](t, b.warm(200, "/dict")) }

		miss := b.call(200, "GET /dict/1", "")
		first := data[shop.DictType](t, miss)
		if tier := miss.header.Get(shop.TierHeader); tier != "loader" || first.Name != "用户性别" || first.Type != "sys_user_sex" || len(listed()) != 10 {
			t.Fatalf("the first row, from %s, is %+v, of %d", tier, first, len(listed()))
		}
		if hit := b.warm(200, "/dict/1"); string(hit.Data) != string(miss.Data) {
			t.Errorf("a hit is %s, a miss %s", hit.Data, miss.Data)
		}

		const name = `性别'); DROP TABLE x; -- ? $1 <b>😀`
		updated := data[shop.DictType](t, a.call(200, "PUT /dict/1", fmt.Sprintf(`{"dict_name":%q}`, name), "X-User", "张三"))
		want := first
		want.Name, want.UpdateBy, want.UpdateTime = name, "张三", updated.UpdateTime
		if got := data[shop.DictType](t, b.call(200, "GET /dict/1", "")); got != want || updated != want || listed()[0] != want {
			t.Errorf("after a PUT: got %+v, listed %+v, want %+v", got, listed()[0], want)
		}
		if age := time.Since(updated.UpdateTime); age < 0 || age > 10*time.Minute {
			t.Errorf("the row was updated %v ago", age)
		}
		a.call(200, "PUT /dict/1", string(miss.Data)) // what GET gave can be sent back

		b.warm(404, "/dict/11")
		created := data[shop.DictType](t, a.call(201, "POST /dict", `{"dict_name":"颜色","dict_type":"shop_colour","status":1}`))
		if got := data[shop.DictType](t, b.warm(200, "/dict/11")); got != created || got.Status != 1 || len(listed()) != 11 {
			t.Errorf("after a POST: got %+v of %d, want %+v", got, len(listed()), created)
		}
		a.call(409, "POST /dict", `{"dict_name":"again","dict_type":"shop_colour"}`)
		a.call(409, "PUT /dict/2", `{"dict_type":"shop_colour"}`)

		a.call(200, "DELETE /dict/11", "")
		b.call(404, "GET /dict/11", "")
		if len(listed()) != 10 {
			t.Errorf("after a DELETE %d rows are listed", len(listed()))
		}
		a.call(404, "DELETE /dict/11", "")
		a.call(404, "PUT /dict/11", `{"remark":""}`)
	})
}

func TestBadRequestsNameTheCauseAndChangeNothing(t *testing.T) {
	t.Parallel()
	s := start(t, sqliteFile(t), open(t, larder.Config{Redis: lastingRedis(t)})).as("admin")
	everything := func() (all string) {
		for _, path := range []string{"/dict", "/categories", "/adverts?position=banner", "/users", "/products", "/me"} {
			all += string(s.call(200, "GET "+path, "").Data)
		}
		return all
	}
	before := everything()
	for _, c := range []struct {
		status               int
		request, body, cause string
	}{
		{400, "GET /dict/one", "", "whole number"},
		{400, "DELETE /dict/99999999999999999999", "", "whole number"},
		{404, "GET /nowhere", "", "no such path"},
		{405, "PATCH /dict/1", "", "GET, PUT, DELETE"},
		{400, "PUT /dict/1", "", "JSON object"},
		{400, "PUT /dict/1", "[]", "JSON object"},
		{400, "PUT /dict/1", "{}", "at least one"},
		{400, "PUT /dict/1", `{"remark":"a"`, "EOF"},
		{400, "PUT /dict/1", `{"remark":"a"} {"remark":"b"}`, "goes on"},
		{400, "PUT /dict/1", `{"dictName":"a"}`, `unknown field "dictName"`},
		{400, "PUT /dict/1", `{"dict_id":2,"remark":"a"}`, "dict_id is 2"},
		{400, "PUT /dict/1", `{"status":"0"}`, "status must be a whole number"},
		{400, "PUT /dict/1", `{"status":2}`, "status must be 0"},
		{400, "PUT /dict/1", `{"dict_name":" "}`, "blank"},
		{400, "PUT /dict/1", `{"dict_type":"Sys Sex"}`, "lower-case"},
		{400, "PUT /dict/1", `{"remark":"a\u0000"}`, "NUL"},
		{400, "PUT /dict/1", "{\"remark\":\"\xd0\xd4\xb1\xf0\"}", "UTF-8"}, // GBK
		{400, "PUT /dict/1", `{"dict_name":"` + strings.Repeat("字", 101) + `"}`, "at most 100"},
		{413, "PUT /dict/1", `{"remark":"` + strings.Repeat("a", 70_000) + `"}`, "65536"},
		{400, "POST /dict", `{"dict_name":"a"}`, "required"},
		{400, "POST /categories", `{"parent_id":1}`, "name is required"},
		{400, "POST /categories", `{"parent_id":8,"name":"a"}`, "at most 3 levels"},
		{400, "POST /categories", `{"parent_id":999,"name":"a"}`, "names no category"},
		{400, "PUT /categories/1", `{"parent_id":8}`, `unknown field "parent_id"`},
		{400, "PUT /categories/1", `{"shown":"no"}`, "true or false"},
		{404, "PUT /categories/999", `{"shown":true}`, "no such row"},
		{404, "GET /categories/999/children", "", "no such row"},
		{400, "GET /adverts?position=roof", "", "banner or side"},
		{400, "POST /adverts", `{}`, "title is required"},
		{400, "PUT /adverts/1", `{"position":"roof"}`, "banner or side"},
		{400, "PUT /adverts/1", `{"end_time":"2001-01-01T00:00:00Z"}`, "after start_time"},
		{400, "PUT /adverts/1", `{"start_time":"0001-01-01T00:00:00Z"}`, "years"},
		{400, "PUT /adverts/1", `{"start_time":"tomorrow"}`, "parsing time"},
		{404, "DELETE /adverts/999", "", "no such row"},
		{400, "POST /users", `{"name":"Buyer 9"}`, "lower-case"},
		{409, "POST /users", `{"name":"buyer1"}`, "name is already used"},
		{409, "PUT /users/3", `{"name":"buyer1"}`, "name is already used"},
		{400, "PUT /users/2", `{"role":"owner"}`, "admin or buyer"},
		{409, "DELETE /users/1", "", "first admin"},
		{400, "POST /products", `{"name":"a"}`, "required"},
		{400, "PUT /products/4", `{"cents":-1}`, "cents must be from 0"},
		{400, "PUT /products/4", `{"category_id":999}`, "names no category"},
		{409, "DELETE /products/1", "", "flash sale"},
		{404, "POST /products/4/orders", `{}`, "not in a flash sale"},
		{400, "POST /products/1/orders", `{"units":0}`, "units must be from 1 to 3"},
		{400, "POST /products/1/orders", `{"request_id":"2:a"}`, "request_id must"},
		{400, "POST /products/1/stock", `{"units":-5}`, "units must be from 1"},
		{401, "POST /login", `{"name":"nobody"}`, "no account"},
		{400, "PUT /me", `{"province":99}`, "/provinces"},
		{400, "POST /publish/a*", `{"text":"a"}`, "channel must"},
		{400, "POST /publish/news", `{}`, "blank"},
		{400, "POST /announcements", `{"text":"a","delay_seconds":-1}`, "delay_seconds must be from 0 to 86400"},
		{400, "POST /announcements", `{"delay_seconds":1}`, "blank"},
		{404, "POST /try/earthquake", "", "no such scenario"},
	} {
		if got := s.call(c.status, c.request, c.body); !strings.Contains(got.Message, c.cause) {
			t.Errorf("%s %.40s: %q does not mention %q", c.request, c.body, got.Message, c.cause)
		}
	}
	for range 100 {
		s.call(401, "POST /login", `{"name":"guessed"}`)
	}
	s.call(429, "POST /login", `{"name":"guessed"}`)
	for _, request := range []string{"DELETE /dict/1", "DELETE /products/4", "POST /logout", "POST /try/race", "POST /publish/news"} {
		s.call(403, request, "", "Sec-Fetch-Site", "cross-site")
		s.call(403, request, "", "Origin", "http://elsewhere.test")
	}
	buyer, stranger := s.as("buyer1"), server{t: t, Service: s.Service}
	for _, request := range []string{
		"POST /categories", "PUT /categories/1", "POST /adverts", "PUT /adverts/1", "DELETE /adverts/1", "POST /users", "PUT /users/2",
		"DELETE /users/2", "POST /products", "PUT /products/4", "DELETE /products/4", "POST /products/1/stock", "POST /announcements",
	} {
		buyer.call(403, request, "{}")
		stranger.call(401, request, "{}")
	}
	stranger.call(401, "POST /products/1/orders", "{}")
	if a, b := buyer.send("GET /admin", "").Code, stranger.send("GET /admin", "").Code; a != 403 || b != 401 {
		t.Errorf("the admin page is %d for a buyer and %d for a stranger", a, b)
	}
	if after := everything(); after != before {
		t.Errorf("the rows changed to %s", after)
	}

	saved := s.call(200, "PUT /dict/1", "\ufeff{\r\n  \"Dict_Name\": \""+strings.Repeat("字", 100)+"\"\r\n}\r\n\r\n")
	if got := data[shop.DictType](t, saved).Name; got != strings.Repeat("字", 100) {
		t.Errorf("a body saved on Windows gave the name %q", got)
	}
}

func TestWriteIsKeptWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	client := open(t, larder.Config{Redis: "redis://" + testserver.FreeAddr(t)})
	s := start(t, sqliteFile(t), client)
	s.call(202, "PUT /dict/1", `{"remark":"kept"}`)
	if got := data[shop.DictType](t, s.call(200, "GET /dict/1", "")); got.Remark != "kept" {
		t.Errorf("got %+v", got)
	}
	if page := s.send("GET /", ""); page.Code != 200 || !strings.Contains(page.Body.String(), "Longjing") {
		t.Errorf("the home page is %d %s", page.Code, page.Body)
	}
	s.call(503, "POST /login", `{"name":"admin"}`)
	s.call(503, "GET /ranking", "")
	s.call(503, "POST /publish/news", `{"text":"lost"}`)
}

func TestMigrate(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, source dburl.Source) {
		ctx, pool := t.Context(), connect(t, source)
		ids := make([]string, 4)
		var wg sync.WaitGroup
		for i := range ids {
			own := connect(t, source)
			wg.Go(func() {
				if db, err := shop.Migrate(ctx, own, source.Driver); err != nil {
					t.Error(err)
				} else {
					ids[i] = db.ID
				}
			})
		}
		wg.Wait()
		_, err := pool.ExecContext(ctx, "DELETE FROM sys_dict_type WHERE dict_id = 1")
		must(t, err)
		for _, id := range ids {
			if again := migrated(t, source).ID; id == "" || id != again {
				t.Errorf("one database has the ids %q and %q", id, again)
			}
		}
		var rows int
		must(t, pool.QueryRowContext(ctx, "SELECT COUNT(*) FROM sys_dict_type").Scan(&rows))
		if rows != 9 {
			t.Errorf("%d rows; want the ten starting rows, once, less the one deleted", rows)
		}

		_, err = pool.ExecContext(ctx, "INSERT INTO shop_schema VALUES (1000, '')")
		must(t, err)
		if _, err := shop.Migrate(ctx, pool, source.Driver); err == nil || !strings.Contains(err.Error(), "version 1000") {
			t.Errorf("on a schema from the future: %v", err)
		}
	})
}

// The statements are those of the demo that had only the dictionary, less nine of its rows.
func TestDatabaseOfVersionTwoIsKept(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, source dburl.Source) {
		types := map[string][]any{
			dburl.SQLite:   {"INTEGER PRIMARY KEY AUTOINCREMENT", "DATETIME", ""},
			dburl.MySQL:    {"BIGINT PRIMARY KEY AUTO_INCREMENT", "DATETIME", "ENGINE=InnoDB CHARACTER SET utf8mb4"},
			dburl.Postgres: {"BIGINT GENERATED BY DEFAULT AS IDENTITY (START WITH 11) PRIMARY KEY", "TIMESTAMPTZ", ""},
		}[source.Driver]
		pool := connect(t, source)
		for _, statement := range []string{
			fmt.Sprintf(`CREATE TABLE sys_dict_type (dict_id %[1]s, dict_name VARCHAR(100) NOT NULL, dict_type VARCHAR(100) NOT NULL UNIQUE,
				status SMALLINT NOT NULL, remark VARCHAR(500) NOT NULL, create_by VARCHAR(64) NOT NULL, create_time %[2]s NOT NULL,
				update_by VARCHAR(64) NOT NULL, update_time %[2]s NOT NULL) %[3]s`, types...),
			`INSERT INTO sys_dict_type VALUES (1, '用户性别', 'sys_user_sex', 0, 'edited', 'admin', '2026-01-02 03:04:05', 'admin', '2026-01-02 03:04:05')`,
			`CREATE TABLE shop_schema (version INTEGER PRIMARY KEY, database_id VARCHAR(32) NOT NULL)`,
			`INSERT INTO shop_schema VALUES (1, 'olddemo'), (2, 'olddemo')`,
		} {
			_, err := pool.ExecContext(t.Context(), statement)
			must(t, err)
		}
		client, _ := lardertest.New(t)
		s := start(t, source, client)
		dict, products := data[[]shop.DictType](t, s.call(200, "GET /dict", "")), data[[]shop.Product](t, s.call(200, "GET /products", ""))
		if id := migrated(t, source).ID; id != "olddemo" || len(dict) != 1 || dict[0].Remark != "edited" || len(products) != 12 {
			t.Errorf("the database %q has %+v, and %d products", id, dict, len(products))
		}
	})
}

func TestDatabaseOfVersionTwelveIsKept(t *testing.T) {
	t.Parallel()
	source := sqliteFile(t)
	assert.Must(connect(t, source).ExecContext(t.Context(), string(assert.Must(os.ReadFile("testdata/schema12.sql")))))
	assert.Equal(t, migrated(t, source).ID, "us4vqpvnc7")
	s := start(t, source, open(t, larder.Config{Redis: lastingRedis(t)}))

	dict := data[[]shop.DictType](t, s.call(200, "GET /dict", ""))
	assert.Equal(t, len(dict), 9)
	assert.Equal(t, dict[0].Remark, "edited 已改")
	products := data[[]shop.Product](t, s.call(200, "GET /products", ""))
	assert.Equal(t, len(products), 13)
	assert.Equal(t, products[12], shop.Product{ID: 13, CategoryID: 18, Name: "Rye bread", Icon: "📦", Cents: 1250})
	assert.Equal(t, outline(data[[]shop.Category](t, s.call(200, "GET /categories/0/children", ""))), "Bakery Pantry Fresh Drinks")
	assert.Equal(t, data[shop.Advert](t, s.as("carol").call(200, "PUT /adverts/1", "{}")).Title, "Edited advert")

	// The stored order of 3 units counts toward its buyer's limit.
	s.as("buyer1").call(409, "POST /products/2/orders", "{}")
	s.as("buyer2").call(201, "POST /products/2/orders", "{}")
	honey := data[shop.Product](t, s.call(200, "GET /products/2", ""))
	assert.Equal(t, [2]int64{honey.Stock, honey.Sold}, [2]int64{5, 4})
}
