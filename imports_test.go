package larder_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// A program that imports only this package links no SQL driver, CLI or metrics library.
func TestTheRootPackageLinksOnlyWhatACacheNeeds(t *testing.T) {
	t.Parallel()
	allowed := []string{
		"github.com/larder-go/larder",
		"github.com/redis/go-redis/v9", "github.com/maypok86/otter/v2",
		"github.com/cespare/xxhash/v2", "github.com/klauspost/compress", "golang.org/x/time",
		"go.uber.org/atomic", "golang.org/x/sys", // go-redis's
	}
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".").Output()
	noError(t, err)
	modules := strings.Fields(string(out))
	if !slices.Contains(modules, allowed[1]) {
		t.Fatalf("go list gave %q", out)
	}
	for _, module := range slices.Compact(modules) {
		if !slices.Contains(allowed, module) {
			t.Errorf("the root package links %s", module)
		}
	}
}
