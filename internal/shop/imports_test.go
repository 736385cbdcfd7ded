package shop_test

import (
	"go/build"
	"strings"
	"testing"
)

func TestShopUsesOnlyThePublicAPI(t *testing.T) {
	for _, dir := range []string{".", "trial"} {
		p, err := build.ImportDir(dir, 0)
		must(t, err)
		for _, path := range p.Imports {
			if strings.Contains(path, "/internal/") && !strings.Contains(path, "/internal/shop/") {
				t.Errorf("%s imports %s", p.Name, path)
			}
		}
	}
}
