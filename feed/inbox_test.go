package feed

import (
	"testing"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
	"github.com/larder-go/larder/internal/testing/assert"
)

func TestWritesToTheWitnessHaveNoEffect(t *testing.T) {
	for name, hasEffect := range map[string]bool{"larder_witness_rows": false, "larder_witness_members": false, "orders": true} {
		var in inbox
		in.catalog.Store(new(catalog.Catalog))
		in.table(sqltext.Name{Schema: "public", Name: name})
		assert.Equal(t, in.open.suspect || !in.open.Empty(), hasEffect)
	}
}
