// Package mutation builds programs with one part of Larder's source replaced, to show that a check can fail.
// It needs the go command, and must be used inside Larder's module.
package mutation

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// An Edit replaces Old, which must occur exactly once in File, with New. File is relative to the module's root.
type Edit struct{ File, Old, New string }

var findModuleRoot = sync.OnceValues(func() (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/larder-go/larder").Output()
	return strings.TrimSpace(string(root)), err
})

// Apply returns the file's path and its edited text.
func (e Edit) Apply() (path, edited string, err error) {
	root, err := findModuleRoot()
	if err != nil {
		return "", "", fmt.Errorf("finding the module's root: %w", err)
	}
	path = filepath.Join(root, e.File)
	source, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	if count := strings.Count(string(source), e.Old); count != 1 {
		return "", "", fmt.Errorf("%s contains %q %d times, expected once", e.File, e.Old, count)
	}
	return path, strings.Replace(string(source), e.Old, e.New, 1), nil
}

// Build compiles the main package into outputDirectory, with edit applied unless it is zero, and returns the program's path.
func Build(mainPackage, outputDirectory string, edit Edit, flags ...string) (string, error) {
	program := filepath.Join(outputDirectory, "program")
	args := append([]string{"build", "-ldflags=-s -w", "-buildvcs=false", "-o", program}, flags...)
	if edit != (Edit{}) {
		path, text, err := edit.Apply()
		if err != nil {
			return "", err
		}
		edited, overlay := filepath.Join(outputDirectory, "edited"), filepath.Join(outputDirectory, "overlay.json")
		encoded, _ := json.Marshal(map[string]map[string]string{"Replace": {path: edited}}) // strings always encode
		for name, content := range map[string][]byte{edited: []byte(text), overlay: encoded} {
			if err := os.WriteFile(name, content, 0o600); err != nil {
				return "", err
			}
		}
		args = append(args, "-overlay", overlay)
	}
	if output, err := exec.Command("go", append(args, mainPackage)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", mainPackage, err, output)
	}
	return program, nil
}
