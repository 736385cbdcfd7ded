package shop_test

import (
	"bufio"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/lardertest"
	"github.com/larder-go/larder/queue"
)

// openNoticeStream returns the events of GET /notices, once s has subscribed. Reads fail after a minute.
func openNoticeStream(t *testing.T, s server) *bufio.Reader {
	web := httptest.NewServer(s)
	t.Cleanup(web.Close)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	response, err := web.Client().Do(assert.Must(http.NewRequestWithContext(ctx, "GET", web.URL+"/notices", nil)))
	assert.NoError(t, err)
	t.Cleanup(func() { response.Body.Close() })
	assert.Equal(t, response.StatusCode, http.StatusOK)
	return bufio.NewReader(response.Body)
}

// readNotice returns the next notice, and skips other events.
func readNotice(t *testing.T, events *bufio.Reader) (notice shop.Notice) {
	t.Helper()
	for {
		line, err := events.ReadString('\n')
		assert.NoError(t, err)
		if body, ok := strings.CutPrefix(line, "data: "); ok && strings.Contains(body, `"channel"`) {
			assert.NoError(t, json.Unmarshal([]byte(body), &notice))
			return notice
		}
	}
}

func TestDelayedAnnouncementOutlivesItsInstance(t *testing.T) {
	t.Parallel()
	source, fleet := sqliteFile(t), lardertest.NewFleet(t)
	events := openNoticeStream(t, start(t, source, fleet.Client()))
	sender := assert.Must(shop.New(t.Context(), shop.Config{DB: migrated(t, source), DSN: source.DSN, Caches: fleet.Client()}))
	admin := server{t: t, Service: sender}.as("admin")
	admin.call(201, "POST /announcements", `{"text":"later","delay_seconds":3600}`)
	admin.call(201, "POST /announcements", `{"text":"now"}`)
	assert.Equal(t, readNotice(t, events), shop.Notice{Channel: "news", Text: "now"})
	assert.NoError(t, sender.Close())

	fleet.Clock.Advance(time.Hour)
	assert.Equal(t, readNotice(t, events), shop.Notice{Channel: "news", Text: "later"})
}

func TestBestSellerIsAnnouncedOncePerTick(t *testing.T) {
	t.Parallel()
	source, config := sqliteFile(t), larder.Config{Redis: lastingRedis(t)}
	var instances [2]server
	for i := range instances {
		instances[i] = startWith(t, source, shop.Config{Caches: open(t, config), BestSellerSchedule: queue.Schedule{Every: time.Second}})
	}
	events := openNoticeStream(t, instances[1])
	instances[0].as("buyer1").call(201, "POST /products/2/orders", "{}")
	for seen := map[string]bool{}; len(seen) < 3; {
		if notice := readNotice(t, events); notice.Channel == "ranking" {
			if seen[notice.Text] || !strings.HasSuffix(notice.Text, "UTC: Acacia honey, 500 g") {
				t.Fatalf("got %q after %v, expected a new tick that names product 2", notice.Text, seen)
			}
			seen[notice.Text] = true
		}
	}
}
