package generate

import (
	"context"
	"fmt"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"
)

// ambientImports are loaded once, since each load runs the go command.
var ambientImports = sync.OnceValues(func() (map[string]*packages.Package, error) {
	s := &source{fset: token.NewFileSet()}
	err := s.loadImports(context.Background())
	return s.imports, err
})

const prelude = `package app

import ("context"; "database/sql"; "time")

type User struct { ID int64; Team string }
type Page struct { Number, Size int }
type Query struct { Team string; Page }
func (q *Query) GetTeam() string { return q.Team }
func (q *Query) GetOwner() string { return "" }
type DBTX interface { ExecContext(context.Context, string, ...any) (sql.Result, error) }
type Tx struct { Hash string }
var _, _ = sql.ErrNoRows, time.Second

type Users interface {
	//larder:cache
	Get(ctx context.Context, id int64) (User, error)
	//larder:cache key=team, strings.ToLower(name)
	Find(ctx context.Context, team, name string) (*User, error)
`

// generateWith runs the generator on the prelude's interface with more lines in it.
func generateWith(t testing.TB, path, lines string) error {
	if err := os.WriteFile(path, []byte(prelude+lines+"\n}\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	s, err := parseSource(&packages.Package{PkgPath: "example.com/app", GoFiles: []string{path}})
	if err != nil {
		return err
	}
	if s.imports, err = ambientImports(); err != nil {
		t.Fatal(err)
	}
	_, err = s.generate(t.Context())
	return err
}

const (
	usersGet = "app-391577fd.Users.Get"

	read   = "\nM(ctx context.Context, id int64, team string) (User, error)"
	search = "\nM(ctx context.Context, q *Query) ([]User, error)"
	write  = "\nM(ctx context.Context, u User) (int, error)"
	evicts = "//larder:evict Get all" + write
)

func TestMistakesAreReportedAtTheirLine(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "app.go")
	at := fmt.Sprintf("app.go:%d:", strings.Count(prelude, "\n")+1)
	for lines, want := range map[string]string{
		"//larder:cacheable" + read:              "unknown directive //larder:cacheable",
		"/* larder:cache */" + read:              "a directive is a line comment",
		"//larder:cache\n" + read:                "belongs directly above a method",
		"//larder:defaults" + read:               "belongs directly above an interface",
		"//larder:cache users" + read:            `unexpected "users"`,
		"//larder:cache expire=1m" + read:        "has no option expire=",
		"//larder:cache ttl=" + read:             "ttl= lacks a value",
		"//larder:cache key=id,,team" + read:     "key= lacks a value",
		"//larder:cache ttl=1m ttl=2m" + read:    "ttl= is given twice",
		"//larder:cache ttl=1m, 2m" + read:       "ttl= takes one value",
		"//larder:cache ttl=60" + read:           "ttl=60 is not a time",
		"//larder:cache ttl=7d" + read:           "ttl=7d is not a time",
		"//larder:cache ttl=-1s" + read:          "ttl=-1s is not a time",
		"//larder:cache ttl=5*60" + read:         "must be a time.Duration",
		"//larder:cache name=a b" + read:         "a b is not a name",
		"//larder:cache if=id=1" + read:          ":21: in id=1: expected '=='",
		"//larder:cache if=id" + read:            "id is of type int64, and must be a bool",
		"//larder:cache tags=result.Name" + read: ":28: result.Name undefined",
		`//larder:cache tags="u"+id` + read:      "mismatched types",
		"//larder:cache tags=id" + read:          "must be a string or a []string",
		"//larder:cache tags=User" + read:        "User is not a single value",
		"//larder:cache if=err == nil" + read:    "uses the error",
		`//larder:cache notfound="x"` + read:     "must be an error, or nil",
		"//larder:cache notfound=nil" + read:     "for a method that returns a pointer",

		"//larder:cache name=" + usersGet + read:                     "is also that of Get",
		"//larder:cache key=id" + read:                               "leaves out team",
		"//larder:cache key=result.ID" + read:                        "cannot use the result",
		"//larder:cache key=id ignore=1" + read:                      "ignore= lists parameters",
		"//larder:cache ignore=team tags=team" + read:                "only the result and the parts of the key (id), not team",
		"//larder:cache" + search:                                    "write key=*q",
		"//larder:cache key=q.Team, q.Number" + search:               "leaves out q.Page.Size",
		"//larder:cache key=q.GetTeam()" + search:                    "leaves out q.Page,",
		"//larder:cache\nM(context.Context, time.Time) (int, error)": "write key=arg1.UnixNano()",
		"//larder:cache\nM(context.Context, ...int) (int, error)":    "arg1 is of type []int",
		"//larder:cache\nM(id int) (int, error)":                     "must take a context.Context first",
		"//larder:cache\nM(context.Context) int":                     "must return an error last",
		"//larder:cache\nM(context.Context) error":                   "returns nothing to cache",
		"//larder:evict Get all\nM(context.Context, *sql.Tx) error":  "works inside the transaction",

		"//larder:evict Get all\nM(context.Context, DBTX) error":                         "works inside the transaction",
		"//larder:cache key=q.GetOwner()" + search:                                       "leaves out q.Team, q.Page,",
		"//larder:cache key=r.Name\nM(ctx context.Context, r sql.NamedArg) (int, error)": "leaves out r",
		"//larder:cache\nM(context.Context, []*User) (int, error)":                       "say with key= what to use",
		"//larder:evict Find key=u.Team, u.Team" + write:                                 "Find is cached under strings.ToLower(name)",

		"//larder:evict Find key=name, strings.ToLower(team)\nM(ctx context.Context, team, name string) error": "name is given for team, but looks like",
		"//larder:evict Find key=\"x\", strings.ToLower(u.Team)" + write:                                       "is given for strings.ToLower(name), but looks like team",
		"//larder:evict tags=fmt.Sprint(result)" + write:                                                       "would invalidate nothing",
		"//larder:evict Get all\nM(context.Context, func(Users) error) error":                                  "M takes no directive",

		"//larder:evict key=u.ID" + write:              "say which cached method",
		"//larder:evict Got key=u.ID" + write:          "no cached method Got, only Get, Find",
		"// larder: evict Got key=u.ID" + write:        "no cached method Got",
		"//\u00a0Larder : evict Got all" + write:       "no cached method Got",
		"// larder: evict" + write:                     "say which cached method",
		"//larder:evict Get Find all" + write:          `unexpected "Find"`,
		"//larder:evict Get" + write:                   "key= has 0 of the 1 parts",
		"//larder:evict Find key=u.Team" + write:       "key= has 1 of the 2 parts",
		"//larder:evict Get key=result" + write:        "result is of type int, and must be int64",
		"//larder:evict Get keys=u.ID" + write:         "must be []int64",
		"//larder:evict Get all key=u.ID" + write:      "give one of",
		"//larder:evict Get key=1<<70" + write:         "would not compile",
		"//larder:evict Find keys=[]int{1}" + write:    "would not compile",
		"//larder:evict Get all unchanged=err" + write: "must be a bool, as in errors.Is",
		"//larder:put Get all" + write:                 "cannot reload all",
		`//larder:put Find key=u.Team, ""` + write:     "its key is not simply its arguments",
	} {
		err := generateWith(t, path, lines)
		if err == nil || !strings.Contains(err.Error(), at) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\ngot  %v\nwant %s %s", lines, err, at, want)
		}
	}
	for lines, want := range map[string]string{
		"//larder:cache\n//larder:evict Get all" + read: "cannot both be cached and invalidate",
		"}\ntype W interface {\nUsers\n//larder:cache ttl=1m\nA(ctx context.Context, b int) (int, error)\nV }\n" +
			"type V interface {\n//larder:cache tags=fmt.Sprint(a)\nA(ctx context.Context, a int) (int, error)": "the same names in both",
		"}\n//larder:defaults tags=\"w\"\ntype W interface { V }\n//larder:defaults\ntype V interface {\n//larder:cache" + read: "tag it differently",
		"}\ntype A interface{ R[int] }\ntype B interface{ R[bool] }\ntype R[T any] interface {\n//larder:cache name=r" + read:   "every instance of R",
		"WithTx(string) Users\n" + evicts:                                                          "WithTx returns a Users, whose M would invalidate nothing",
		"WithTx(*sql.Tx) (Users, error)\n" + evicts:                                                "WithTx returns a Users",
		"WithTx(*sql.Tx) struct{ Users }\nDo(context.Context, func(Users) error) error\n" + evicts: "Do needs CachedUsers to implement Users",
		"Begin() (struct{ Users Users }, error)\n" + evicts:                                        "Begin returns a struct",
		"Do(func(Users))\n" + evicts:                                                               "Do passes arg1 something whose M would invalidate nothing",
		"Do(context.Context, func(interface{ Users() Users })) error\n" + evicts:                   "Do passes arg1",
		"Do(ctx context.Context, steps ...func(Users) error) error\n" + evicts:                     "Do passes steps",
		"Do(ctx context.Context, job interface{ Run(Users) }) error\n" + evicts:                    "Do passes job",
		"Shards() map[string]Users\n" + evicts:                                                     "Shards returns a map",
		"Shards() func(yield func(Users) bool)\n" + evicts:                                         "Shards returns a func",

		"M(Missing)":                   "the signature of M does not compile",
		"Missing":                      "embeds a type that does not compile",
		"}\ntype CachedUsers struct {": "CachedUsers redeclared",
		"}\ntype R[T any] interface {\n//larder:cache" + read:                    "R is generic",
		"}\ntype W interface {\n//larder:evict Get all" + write:                  "W has no cached method",
		"}\n//larder:defaults\ntype W interface {" + write:                       "no method of W has a directive",
		"}\n//larder:defaults\ntype W struct {":                                  "W is not an interface",
		"}\n//larder:defaults tags=x\ntype W interface {\n//larder:cache" + read: "undefined: x (as a default for M)",
	} {
		if err := generateWith(t, path, lines); err == nil || !strings.Contains(err.Error(), "app.go:") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot  %v\nwant %s", lines, err, want)
		}
	}
}

var accepted = []string{
	"// Larder: caches this, as n=1.\n// Larder: cache this, says a sentence.\n//larder:cache" + read,
	"// larder:Cache TTL = 1H30M, Key = id, team, // a comment, with=sign" + read,
	`//larder:cache name="users:v2" ttl="90s" tags="a=b, c // d", []string{"x", team} if=-id<0` + read,
	"//larder:cache key=id\n//larder:cache ignore=team ttl=time.Duration(id)*time.Second" + read,
	"//larder:cache key=q.Team, q.Page if=q!=nil tags=q.Team" + search,
	"//larder:cache key=q.Team ignore=q" + search,
	"//larder:cache key=q.GetTeam(), q.Size ignore=q.Number" + search,
	"//larder:cache key=*q tags=q.GetTeam(), fmt.Sprint(*q, len(result))" + search,
	"//larder:evict Get all\nM(context.Context, Tx) error",
	"//larder:evict Find key=u.Team, strings.ToLower(u.Team)" + write,
	"//larder:evict Find key=u.Team, string(u.Team)" + write,
	"//larder:evict Find key=u.Team, string(u.Team) if=u != nil\n//larder:evict Get keys=[]int64{u.ID}\nM(ctx context.Context, u *User) error",
	"//larder:cache key=*q.Team, q.Page\nM(ctx context.Context, q *struct{ Team *string; Page int }) (int, error)",
	"//larder:put M key=1, u.Team\nA(ctx context.Context, u User) error\n//larder:cache if=id>0" + read,
	"//larder:put M keys=[]int64{1}\n//larder:put M key=2\nA(context.Context) error\n//larder:cache if=arg1>0\nM(context.Context, int64) (int, int, error)",
	"//larder:evict Find key=string(name), strings.ToLower(team)\nM(ctx context.Context, team, name string) error",
	"//larder:evict Get all\nDo(context.Context, func(interface{ Users() Users })) error\n" + evicts,
	"Do(tx context.Context, update func(w Users, n int, again Users), more ...int) (int, error)\n" + evicts,
	"WithTx(bound *sql.Tx) Users\nDo(scope context.Context, cancel func(Users) error) error\n" + evicts,
	"WithTx(DBTX) *struct{ Users }\n" + evicts,
	"CopyFrom(context.Context, ...Users) error\nDo(context.Context, func(Users) error) error\n" + evicts,
	"//larder:evict Get key=int64(u.ID[0]) tags=fmt.Sprint(u.ID)\nM(ctx context.Context, u *struct{ ID [16]byte }) error",
	"//larder:evict Get ALL tags=u.Team unless=result==0" + write,
	`//larder:evict Find key=u.Team, "x" if=u == User{}` + write,
	"//larder:put Get keys=[]int64{u.ID, int64(result)}" + write,
}

func TestWaysToWriteADirective(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "app.go")
	for _, lines := range accepted {
		if err := generateWith(t, path, lines); err != nil {
			t.Errorf("%s\n%v", lines, err)
		}
	}
}

// Each item that the parser returns is the text at its position.
func FuzzParseDirective(f *testing.F) {
	for _, lines := range accepted {
		f.Add(lines[:strings.Index(lines, "\n")])
	}
	f.Fuzz(func(t *testing.T, comment string) {
		d, m := parseDirective(comment, 1)
		if m != nil && (m.pos < 1 || int(m.pos) > len(comment)+1) {
			t.Fatalf("a mistake at %d", m.pos)
		}
		for i := 0; d != nil && i < len(d.options); i++ {
			for _, it := range d.options[i].items {
				if it.text == "" || !strings.HasPrefix(comment[it.pos-1:], it.text) {
					t.Fatalf("item %q at %d", it.text, it.pos)
				}
			}
		}
	})
}

// Any directive gives code that compiles, or a mistake in the user's file.
func FuzzGenerate(f *testing.F) {
	signatures := []string{read, search, write}
	for _, lines := range accepted {
		for i, signature := range signatures {
			if text, ok := strings.CutSuffix(lines, signature); ok {
				f.Add(text[strings.LastIndex(text, "larder:")+len("larder:"):], uint8(i))
			}
		}
	}
	path := filepath.Join(f.TempDir(), "app.go")
	f.Fuzz(func(t *testing.T, text string, signature uint8) {
		lines := "//larder:" + strings.ReplaceAll(text, "\n", " ") + signatures[int(signature)%len(signatures)]
		if err := generateWith(t, path, lines); err != nil && !strings.Contains(err.Error(), "app.go:") {
			t.Fatal(err)
		}
	})
}
