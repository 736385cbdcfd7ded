package testserver

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
)

// program says how to recognise one server's binary.
type program struct {
	name    string // in messages
	file    string
	version string // a pattern for what --version prints
	tool    string // its folder under the tools folder, and its name to scripts/install
}

// cacheDir holds installed tools and the templates of data folders.
func cacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir()
	}
	return filepath.Join(dir, "larder")
}

// find returns the program's path, from PATH, the system's usual folders or the tools folder.
func (p program) find(t T) string {
	t.Helper()
	return shared(t, "program "+p.name, func(t T) string {
		tools := os.Getenv("LARDER_TOOLS")
		if tools == "" {
			tools = filepath.Join(cacheDir(), "tools")
		}
		postgres, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is well formed
		slices.Reverse(postgres)
		dirs := slices.Concat(filepath.SplitList(os.Getenv("PATH")), []string{"/usr/sbin"}, postgres,
			[]string{filepath.Join(tools, p.tool, "bin")})
		version := regexp.MustCompile(p.version)
		for _, dir := range dirs {
			path := filepath.Join(dir, p.file)
			out, err := exec.Command(path, "--version").Output()
			if err == nil && version.Match(bytes.TrimSpace(out)) {
				return path
			}
		}
		t.Fatalf("%s is not installed: no fitting %s on PATH or in %s. Run `scripts/install %s`, or `scripts/test`, which installs all that the tests need",
			p.name, p.file, dirs[len(dirs)-1], p.tool)
		return ""
	})
}
