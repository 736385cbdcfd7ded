package values_test

import (
	"context"
	"database/sql"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"testing"
	"time"
	"uuid"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/text/currency"
	"golang.org/x/text/language"
	"gorm.io/gorm"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// register returns value in an interface, so that one cache can hold every type.
func register[T any](value T) any {
	larder.Register[T]()
	return value
}

func TestLibraryTypesAreHitsEqualToTheLoadedValue(t *testing.T) {
	instant := time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC)
	_, network, _ := net.ParseCIDR("10.1.0.0/16")
	values := []any{
		register(gin.H{"items": []any{gin.H{"id": 1}}}),
		register(gorm.Model{ID: 1, CreatedAt: instant, DeletedAt: gorm.DeletedAt{Time: instant, Valid: true}}),
		register(pgtype.Numeric{Int: big.NewInt(12345), Exp: -2, Valid: true}),
		register(pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true}),
		register(pgtype.Range[pgtype.Date]{Lower: pgtype.Date{Time: instant, Valid: true}, LowerType: pgtype.Inclusive, Valid: true}),
		register(pgtype.Array[pgtype.Text]{Elements: []pgtype.Text{{}}, Dims: []pgtype.ArrayDimension{{Length: 1, LowerBound: 3}}, Valid: true}),
		register(pgtype.Hstore{"a": nil, "b": new("")}),
		register(pgtype.Interval{Months: 1, Valid: true}),
		register(language.MustParse("de-CH")),
		register(language.MustParse("sr-Latn-RS-u-co-phonebk")),
		register(currency.EUR),
		register(sql.Null[uuid.UUID]{V: uuid.New(), Valid: true}),
		register(netip.MustParsePrefix("2001:db8::/32")),
		register(netip.MustParseAddrPort("[fe80::1%eth0]:80")),
		register(network),
		register(assert.Must(url.Parse("https://user:secret@example.com/a%2Fb?c#d"))),
		register(http.Header{"Accept": {"a", "b"}}),
		register(big.NewRat(1, 3)),
		register(regexp.MustCompile(`^a+$`)),
	}
	client := assert.Must(larder.Open(t.Context(), larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace()}))
	defer client.Close()
	cache := assert.Must(larder.New(client, "values", larder.Options[int, any]{
		Load:      func(_ context.Context, index int) (any, error) { return values[index], nil },
		LocalSize: -1,
	}))
	for index, expected := range values {
		hitCount := cache.Stats().RedisHits
		assert.WaitUntil(t, reflect.TypeOf(expected).String()+" is a Redis hit", func() bool {
			if actual := assert.Must(cache.Get(t.Context(), index)); !reflect.DeepEqual(actual, expected) {
				t.Fatalf("got %#v, expected %#v", actual, expected)
			}
			return cache.Stats().RedisHits > hitCount
		})
	}
}
