package larder_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Go code in the docs is taken from files that are compiled, and links lead somewhere.
func TestDocsMatchTheTree(t *testing.T) {
	t.Parallel()
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	var code strings.Builder
	pages := map[string]string{}
	noError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); err == nil && (ext == ".go" || ext == ".md") {
			var text []byte
			if text, err = os.ReadFile(path); ext == ".go" {
				code.WriteString(squeeze(string(text)))
			} else {
				pages[path] = string(text)
			}
		}
		return err
	}))
	if pages["README.md"] == "" {
		t.Fatal("the docs were not found")
	}
	blocks, links := regexp.MustCompile("(?s)```go\r?\n(.*?)```"), regexp.MustCompile(`\]\(([\w./-]+\.\w+)[#)]`)
	for path, text := range pages {
		for _, block := range blocks.FindAllStringSubmatch(text, -1) {
			for piece := range strings.SplitSeq(block[1], "\n\n") {
				if !strings.Contains(code.String(), squeeze(piece)) {
					t.Errorf("%s shows code that no Go file has:\n%s", path, piece)
				}
			}
		}
		for _, link := range links.FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s links to %s, which does not exist", path, link[1])
			}
		}
	}
}
