package shop_test

import (
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/embedded"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/shop/trial"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/browser"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A site is a shop that a browser can reach.
type site struct {
	url, database string
	admin         server
}

func startSite(t *testing.T, source dburl.Source, config shop.Config) site {
	s := startWith(t, source, config)
	web := httptest.NewServer(s)
	t.Cleanup(web.Close)
	t.Cleanup(s.EndStreams)
	return site{web.URL, source.Driver, s.as("admin")}
}

// checkLayout checks that the page fits a phone and a desktop, and takes screenshots if $LARDER_SCREENSHOTS names a directory.
func checkLayout(t *testing.T, page *browser.Page, s site, name string) {
	t.Helper()
	if s.database != dburl.SQLite && !strings.HasSuffix(name, "outage") {
		return // the same page has been checked on SQLite
	}
	clearToasts(page)
	for _, width := range []int{360, 1280} {
		page.Screen(width, 700, false)
		page.Eval("new Promise(done => requestAnimationFrame(() => done(true)))")
		if actual := page.Eval("document.documentElement.scrollWidth"); actual != strconv.Itoa(width) {
			t.Errorf("%s is %s pixels wide on a screen of %d", name, actual, width)
		}
		if os.Getenv("LARDER_SCREENSHOTS") != "" {
			page.Eval("scrollTo(0, 0)")
			page.Screen(width, min(assert.Must(strconv.Atoi(page.Eval("document.documentElement.scrollHeight"))), 4000), false)
			page.Screenshot(fmt.Sprint("shop-", name, "-", width))
		}
	}
}

func clearToasts(page *browser.Page) {
	page.Eval(`document.querySelector("#toasts").replaceChildren()`)
}

func logIn(page *browser.Page, url, name string) {
	page.Go(url + "/login")
	page.Click("#as-" + name)
	page.Wait(`location.pathname !== "/login" && document.readyState === "complete"`)
	page.WaitText("#who", name)
}

// selectForm returns the selector of the admin form that sends request, followed by a space.
func selectForm(request string) string { return fmt.Sprintf(`form[data-request=%q] `, request) }

// submit clicks a button of the admin page, and waits for the confirmation.
func submit(page *browser.Page, button, confirmation string) {
	clearToasts(page)
	page.Click(button)
	page.WaitText("#toasts", confirmation)
}

func readValue(page *browser.Page, selector string) string {
	return page.Eval(fmt.Sprintf("document.querySelector(%q).value", selector))
}

// One browser runs every scenario, because starting it takes longer than most of them.
func TestPagesInABrowser(t *testing.T) {
	t.Parallel()
	// The shop runs as it does with no flags: on SQLite and the embedded Redis.
	redis := assert.Must(embedded.Start())
	t.Cleanup(redis.Close)
	runs := larder.Config{Redis: redis.URL(), NeverRollsBack: true, Namespace: "try", Logger: slog.New(slog.DiscardHandler)}
	source := sqliteFile(t)
	source.DSN += "&_pragma=journal_mode(WAL)"
	s := startSite(t, source, shop.Config{
		Caches:   open(t, larder.Config{Redis: redis.URL(), NeverRollsBack: true}),
		Instance: "one", Trials: trial.Servers{Caches: runs, Sale: runs, Outage: runs},
	})
	page := browser.Start(t)
	checkPages(t, page, s)
	page.Click(`header a[href="/_larder/"]`)
	page.WaitText("body", "category-tree")

	for _, engine := range []testserver.Engine{testserver.Postgres, testserver.MariaDB} {
		redis := testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})
		source := assert.Must(dburl.Parse(testserver.NewDatabase(t, engine).URL))
		runs.Redis, runs.NeverRollsBack = redis.URL(), false
		s := startSite(t, source, shop.Config{Caches: open(t, larder.Config{Redis: redis.URL()}), Trials: trial.Servers{Sale: runs}})
		checkPages(t, page, s)
		checkRedisOutage(t, page, s, redis)
	}
}

func checkPages(t *testing.T, page *browser.Page, s site) {
	for _, check := range []func(*testing.T, *browser.Page, site){
		checkStorefront, checkAdminForms, checkEditsAndDoubleClicks, checkTrials, checkBackAfterLogout,
	} {
		check(t, page, s)
	}
	t.Log("passed on", s.database)
}

func checkStorefront(t *testing.T, page *browser.Page, s site) {
	// A visitor is sent to log in, buys the last units, and is notified.
	page.Screen(360, 700, false)
	page.Go(s.url)
	page.Click(`[data-buy="3"] button`)
	page.WaitText("h1", "Choose an account")
	checkLayout(t, page, s, "login")
	logIn(page, s.url, "buyer1")
	page.Wait(`document.querySelector("#notices.listening") && document.querySelector("#province").length === 32`)
	for _, stock := range []string{"1 left", "Sold out"} {
		page.Click(`[data-buy="3"] button`)
		page.WaitText("#toasts", "Bought")
		clearToasts(page)
		page.WaitText(`[data-buy="3"]`, stock)
	}
	page.WaitText("#ranking", "2 sold")
	page.WaitText("#notices", "0 left")
	page.Fill("#province", "33")
	page.WaitText("#toasts", "Saved in your session")
	page.WaitText("#cache-status", "hit")
	checkLayout(t, page, s, "home")

	// A hidden tab misses no notice. The page shows other users' text as text.
	const markup = `<img src=x onerror="throw 1">`
	page.WhileHidden(func() {
		s.admin.call(200, "PUT /products/3", fmt.Sprintf(`{"name":%q}`, markup))
		s.admin.call(201, "POST /announcements", fmt.Sprintf(`{"text":%q}`, markup))
	})
	for _, part := range []string{"#products", "#ranking", "#notices"} {
		page.WaitText(part, markup)
	}
	s.admin.call(200, "PUT /products/3", `{"name":"Peaches, box of six"}`)
	page.Go(s.url + "/?category=2")
	page.Wait(`document.querySelector("#province").value === "33"`)
	checkLayout(t, page, s, "category")
}

func checkAdminForms(t *testing.T, page *browser.Page, s site) {
	page.Go(s.url + "/admin")
	page.WaitText("h1", "Log in")
	checkLayout(t, page, s, "admin-login")
	page.Click("main button")
	page.WaitText("#who", "admin")
	page.Wait(`document.readyState === "complete"`)

	// An error names the field by its label, marks it, and survives another form's request.
	advert, account, row := selectForm("PUT /adverts/4"), selectForm("POST /users"), selectForm("PUT /dict/1")
	page.Fill(advert+"[name=end_time]", "2001-01-01T00:00")
	page.Click(advert + "button")
	page.WaitText(advert+".error", "“Until” must be at least a second after “From”.")
	page.Wait(`document.activeElement.name === "end_time"`)
	page.Fill(account+"[name=name]", "buyer1")
	page.Click(account + "button")
	page.WaitText(account+".error", "“Name” is already used by another account.")
	page.Fill(row+"[name=remark]", "edited")
	s.admin.call(200, "PUT /dict/1", `{"dict_name":"two\nlines"}`)
	submit(page, row+"button", "Saved")
	page.WaitText(row, "Last changed by admin")
	assert.Equal(t, data[shop.DictType](t, s.admin.call(200, "GET /dict/1", "")).UpdateBy, "admin")
	assert.Equal(t, page.Eval(`[...document.querySelectorAll("[aria-invalid]")].map(field => field.name).join()`), "end_time,name")
	checkLayout(t, page, s, "admin")

	page.Fill("#announce [name=text]", "Closing soon")
	page.Fill("#announce [name=delay_seconds]", "3600")
	submit(page, "#announce button", "Scheduled")

	const deleteButton = `[data-request="DELETE /dict/2"]`
	page.Eval(`window.nativeConfirm = confirm; confirm = question => (window.question = question, false); 0`)
	page.Click(deleteButton)
	submit(page, row+"button", "Nothing has changed") // though the field has dropped the name's line break; requests run in order
	assert.Equal(t, page.Eval("question"), "Delete “"+data[shop.DictType](t, s.admin.call(200, "GET /dict/2", "")).Name+"”? This cannot be undone.")
	page.Eval(`confirm = nativeConfirm; 0`)
	submit(page, deleteButton, "Deleted")
	assert.Equal(t, page.Eval("document.querySelector('"+deleteButton+"') === null"), "true")
	s.admin.call(404, "GET /dict/2", "")
}

func checkTrials(t *testing.T, page *browser.Page, s site) {
	page.Go(s.url + "/try")
	page.Eval(`window.otherVisitorStatus = fetch("/try/sale", {method: "POST"}).then(response => response.status); 0`)
	for _, scenario := range trial.Scenarios {
		if scenario.Name == "sale" || os.Getenv("LARDER_SCREENSHOTS") != "" && s.database == dburl.SQLite {
			page.Click("#" + scenario.Name + " .run")
			page.WaitText("#"+scenario.Name+" .summary", "It did worse on")
		}
	}
	assert.Equal(t, page.Eval("otherVisitorStatus"), "200")
	assert.Equal(t, page.Eval(`document.querySelector("#sale figure:last-child p.larder b").textContent`), "0 units")
	checkLayout(t, page, s, "try")
}

func checkBackAfterLogout(t *testing.T, page *browser.Page, s site) {
	page.Go(s.url + "/admin")
	page.Click("#logout button")
	page.Wait(`location.pathname === "/"`)
	page.WaitText("#login", "Log in")
	for _, heading := range []string{"Log in to use the admin page", "Try it"} {
		page.Eval("history.back()")
		page.WaitText("h1", heading)
		page.WaitText("#login", "Log in")
		assert.Equal(t, page.Eval(`document.querySelector("#who").textContent`), "")
	}
}

func checkEditsAndDoubleClicks(t *testing.T, page *browser.Page, s site) {
	page.Go(s.url + "/admin")
	advert, restock, addition := selectForm("PUT /adverts/4"), selectForm("POST /products/1/stock"), selectForm("POST /products")
	expected := data[shop.Advert](t, s.admin.call(200, "PUT /adverts/4", `{"title":"From another tab"}`))
	expected.Position, expected.Status = "banner", 1
	page.Fill(advert+"[name=position]", "banner")
	page.Fill(advert+"[name=status]", "1")
	submit(page, advert+"button", "Saved")
	assert.Equal(t, data[shop.Advert](t, s.admin.call(200, "PUT /adverts/4", "{}")), expected)
	assert.Equal(t, readValue(page, advert+"[name=title]"), expected.Title)

	// A form is submitted again while its request is pending, and a second click comes after the request.
	page.Fill(advert+"[name=body]", "Unsaved")
	page.Fill(addition+"[name=name]", "Added")
	page.Eval(fmt.Sprintf("for (const _ of [1, 2]) document.querySelector(%q).requestSubmit()", addition))
	page.WaitText("#toasts", "Added")
	page.DoubleClick(restock+"button", func() { page.WaitText("#toasts", "Restocked") })
	assert.Equal(t, readValue(page, advert+"[name=body]"), "Unsaved")
	submit(page, advert+"button", "Saved") // requests run in order
	assert.Equal(t, readValue(page, addition+"[name=name]"), "")
	products := data[[]shop.Product](t, s.admin.call(200, "GET /products", ""))
	assert.Equal(t, len(products), 13)
	assert.Equal(t, products[0].Stock, 15)

	page.Go(s.url)
	page.Eval(`window.orderCount = 0; const nativeFetch = fetch;
		fetch = (path, options) => (orderCount += path.endsWith("/orders"), nativeFetch(path, options)); 0`)
	page.DoubleClick(`[data-buy="1"] button`, func() { page.WaitText("#toasts", "Bought") })
	page.Eval(`for (const _ of [1, 2]) document.querySelector('[data-buy="2"]').requestSubmit()`)
	page.WaitText(`[data-buy="1"]`, "14 left")
	page.WaitText(`[data-buy="2"]`, "4 left")
	assert.Equal(t, page.Eval("orderCount"), "2")
}

// checkRedisOutage expects that checkPages has bought products.
func checkRedisOutage(t *testing.T, page *browser.Page, s site, redis *testserver.Redis) {
	logIn(page, s.url, "admin")
	page.Go(s.url)
	page.WaitText("#ranking", "2 sold")
	page.Wait(`document.querySelector("#notices.listening")`)
	redis.Kill()
	page.WaitText("#outage", "until Redis is back")
	page.WaitText("#notices-paused", "paused")
	page.Go(s.url)
	page.WaitText("#account", "Login status unknown")
	page.Wait(`document.querySelector("#ranking").dataset.empty.includes("unavailable")`)
	page.WaitText("#province", "Unavailable")
	page.Click(`[data-buy="1"] button`)
	page.WaitText("#toasts", "could not be confirmed")
	checkLayout(t, page, s, "home-outage")
	page.Go(s.url + "/admin")
	page.WaitText("main section", "until Redis is back")
	text := page.Eval("document.body.innerText")
	assert.Equal(t, strings.Contains(text, "Log in") || strings.Contains(text, "dial tcp"), false)
	checkLayout(t, page, s, "admin-outage")

	// Redis returns empty. The open page recovers, and the sales are still known.
	page.Go(s.url)
	page.WaitText("#province", "Unavailable")
	redis.Restart()
	page.WaitText("#login", "Log in")
	page.WaitText("#province", "Choose a province")
	page.WaitText("#ranking", "2 sold")
}
