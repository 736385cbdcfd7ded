package generate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCommittedOutputIsCurrent(t *testing.T) {
	t.Parallel()
	if err := Run(t.Context(), Options{Patterns: []string{"./fixture", "../../examples/declarative"}, Check: true}); err != nil {
		t.Error(err)
	}
}

// A module is a user's module, which takes Larder from this checkout.
type module struct {
	*testing.T
	dir string
}

func newModule(t *testing.T) module {
	t.Parallel()
	m := module{t, t.TempDir()}
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	ours := module{t, root}
	m.write("go.sum", ours.read("go.sum"))
	m.write("go.mod", strings.Replace(ours.read("go.mod"), larderPath, "example.com/app", 1)+
		fmt.Sprintf("\nrequire %s v0.0.0\nreplace %[1]s => %q\n", larderPath, root))
	return m
}

func (m module) write(name, text string) {
	m.Helper()
	path := filepath.Join(m.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		m.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		m.Fatal(err)
	}
}

// read returns "" for a file that is not there.
func (m module) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(m.dir, name))
	return string(text)
}

// run fails the test unless Run's error contains want, or with want empty is nil.
func (m module) run(o Options, want string) {
	m.Helper()
	o.Dir = m.dir
	if err := Run(m.Context(), o); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		m.Fatalf("got error %v, want %q", err, want)
	}
}

const usersSource = `package app

import "context"

var _, _ = NewCachedUsers(nil, nil, CachedUsersOptions{}) // does not compile until it is generated

type Users interface {
	//larder:cache ttl=1m tags="all"
	Get(ctx context.Context, id int64) (string, error)
}
`

func TestRegenerating(t *testing.T) {
	m := newModule(t)
	m.write("users.go", usersSource)
	m.run(Options{Check: true}, "out of date")
	m.run(Options{}, "")
	want := m.read(outputName)

	for _, broken := range []string{
		"", strings.Replace(want, "package app", "package old", 1), strings.Replace(want, `"context"`, `"example.com/app/gone"`, 1),
		"<<<<<<< HEAD\n" + want + "=======\n",
	} {
		m.write(outputName, broken)
		if m.run(Options{}, ""); m.read(outputName) != want {
			t.Fatalf("after\n%s\nthe output is\n%s", broken, m.read(outputName))
		}
	}

	m.write("users.go", strings.Replace(usersSource, "ttl=1m", "ttl=soon", 1))
	if m.run(Options{}, "users.go:8:21: undefined: soon"); m.read(outputName) != want {
		t.Error("a mistake changed the output")
	}
}

func TestPackagesOfOneNameDoNotShareCaches(t *testing.T) {
	m := newModule(t)
	m.write("billing/app/users.go", usersSource)
	m.write("search/app/users.go", usersSource)
	m.run(Options{Patterns: []string{"./..."}}, "")
	if m.read("billing/app/"+outputName) == m.read("search/app/"+outputName) {
		t.Error("the caches have the same names")
	}
	m.run(Options{Patterns: []string{"./billing/app/users.go"}}, "name packages, not files")
}

func TestFilesSavedOnWindows(t *testing.T) {
	m := newModule(t)
	m.write("users.go", usersSource)
	m.run(Options{}, "")
	m.write("users.go", "\ufeff"+strings.ReplaceAll(usersSource, "\n", "\r\n"))
	m.write(outputName, strings.ReplaceAll(m.read(outputName), "\n", "\r\n"))
	m.run(Options{Check: true}, "")
}

func TestOnlyItsOwnFileIsReplacedOrRemoved(t *testing.T) {
	m := newModule(t)
	m.write("users.go", "package app\n")
	m.run(Options{}, "found no //larder: directive")
	m.run(Options{Patterns: []string{"./missing"}}, "missing")

	m.write(outputName, "package app // mine\n")
	m.run(Options{}, "was not written by larder generate")

	m.write(outputName, header+"\npackage app\n")
	if m.run(Options{}, ""); m.read(outputName) != "" {
		t.Error("the output outlived its directives")
	}
}

func TestInterfacesFromOtherPackages(t *testing.T) {
	m := newModule(t)
	m.write("model/v2/model.go", "package model\n\ntype User struct{ ID int64 }\n")
	m.write("query/query.go", `package query

import ("context"; "net/url"; "example.com/app/model/v2")

type Querier interface {
	Get(ctx context.Context, id int64) (model.User, error)
	Home(u model.User) *url.URL
}
`)
	m.write("users.go", `package app

import ("context"; . "example.com/app/model/v2"; "example.com/app/query")

type Users interface {
	query.Querier
	//larder:cache tags=fmt.Sprint(result.ID)
	Get(ctx context.Context, id int64) (User, error)
}
`)
	m.run(Options{Patterns: []string{"./..."}}, "")
	for _, want := range []string{"Home(u model.User) *url.URL", "w.Caches.Get.Get(ctx, id)"} {
		if !strings.Contains(m.read(outputName), want) {
			t.Errorf("no %q in\n%s", want, m.read(outputName))
		}
	}
}

func TestDirectivesInAnotherPackageAreNotDroppedUnseen(t *testing.T) {
	m := newModule(t)
	m.write("base/base.go", `package base

import "context"

type Writer[K any] interface {
	//larder:evict tags="users"
	Delete(ctx context.Context, id K) error
	Ping()
}
`)
	m.write("middle/middle.go", "package middle\n\nimport \"example.com/app/base\"\n\ntype Store interface{ base.Writer[int64] }\n")
	const users = `package app

import ("context"; "example.com/app/middle")

type Users interface {
	middle.Store
	//larder:cache tags="users"
	Get(ctx context.Context, id int64) (string, error)
`
	m.write("users.go", users+"}\n")
	m.run(Options{}, "users.go:5:6: base.Writer.Delete has directives")
	m.write("users.go", users+"//larder:evict tags=\"users\"\nDelete(ctx context.Context, id int64) error\n}\n")
	m.run(Options{}, "")
}
