// Package linker_test checks what importing Larder does to the size of a user's program.
package linker_test

import (
	"encoding/json"
	"fmt"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/larder-go/larder/internal/testing/assert"
)

const modulePath = "github.com/larder-go/larder"

// programTemplate's probe has two methods, of which only Used is called.
const programTemplate = `package main

import (
	"google.golang.org/protobuf/types/known/emptypb"
%s)

type probe struct{}

//go:noinline
func (*probe) Used() {}

//go:noinline
func (*probe) Unused() {}

func main() {
	p := new(probe)
	p.Used()
	roots = append(roots, p)
}

var roots = []any{
%s}
`

// One reachable call of reflect's Method, or of MethodByName with a variable name, makes the linker keep every
// exported method in the program, which doubles its size. This test links the whole public API.
func TestPublicAPIKeepsDeadMethodElimination(t *testing.T) {
	edges := linkProgram(t, generateProgram(t))
	if !strings.Contains(edges, "main.(*probe).Used") || !strings.Contains(edges, modulePath+"/internal/cache/codec.Shape") {
		t.Fatal("the linker's dependency graph lacks probe.Used or codec.Shape")
	}
	if !strings.Contains(edges, "main.(*probe).Unused") {
		return
	}
	t.Error("the linker kept a method that is never called")
	for line := range strings.Lines(edges) {
		if _, callee, _ := strings.Cut(line, " -> "); strings.Contains(callee, "<ReflectMethod>") {
			t.Log(strings.TrimSpace(line))
		}
	}
}

// generateProgram returns the source of a program that refers to every exported function and method.
func generateProgram(t *testing.T) string {
	var paths []string
	for _, p := range assert.Must(packages.Load(&packages.Config{Mode: packages.NeedName}, modulePath+"/...")) {
		if p.Name != "main" && !strings.Contains(p.PkgPath, "/internal") {
			paths = append(paths, p.PkgPath)
		}
	}
	var imports, roots strings.Builder
	for _, p := range assert.Must(packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, paths...)) {
		if len(p.Errors) > 0 {
			t.Fatalf("loading %s: %v", p.PkgPath, p.Errors)
		}
		if functions := listFunctions(p.Types); functions != nil {
			fmt.Fprintf(&imports, "\t%q\n", p.PkgPath)
			fmt.Fprintf(&roots, "\t%s,\n", strings.Join(functions, ",\n\t"))
		}
	}
	return fmt.Sprintf(programTemplate, &imports, &roots)
}

// listFunctions returns an expression for each exported function and method of p.
func listFunctions(p *types.Package) (expressions []string) {
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		if function, ok := object.(*types.Func); ok {
			expressions = append(expressions, p.Name()+"."+name+formatTypeArguments(function.Signature().TypeParams()))
		}
		generic, ok := object.Type().(interface{ TypeParams() *types.TypeParamList })
		if _, isType := object.(*types.TypeName); !ok || !isType {
			continue
		}
		receiver := "(*" + p.Name() + "." + name + formatTypeArguments(generic.TypeParams()) + ")."
		if named, ok := types.Unalias(object.Type()).(*types.Named); ok {
			for method := range named.Methods() {
				if method.Exported() {
					expressions = append(expressions, receiver+method.Name()+formatTypeArguments(method.Signature().TypeParams()))
				}
			}
		}
	}
	return expressions
}

// formatTypeArguments instantiates each type parameter with int64, or with a message if it must be one.
func formatTypeArguments(parameters *types.TypeParamList) string {
	var arguments []string
	for parameter := range parameters.TypeParams() {
		argument := "int64"
		if strings.Contains(parameter.Constraint().String(), "protobuf") {
			argument = "*emptypb.Empty"
		}
		arguments = append(arguments, argument)
	}
	if arguments == nil {
		return ""
	}
	return "[" + strings.Join(arguments, ", ") + "]"
}

// linkProgram builds source as a command of this module, and returns the edges of the linker's dependency graph.
func linkProgram(t *testing.T, source string) string {
	directory := t.TempDir()
	sourcePath, overlayPath := filepath.Join(directory, "main.go"), filepath.Join(directory, "overlay.json")
	overlay := map[string]map[string]string{"Replace": {"program/main.go": sourcePath}}
	assert.NoError(t, os.WriteFile(sourcePath, []byte(source), 0o600))
	assert.NoError(t, os.WriteFile(overlayPath, assert.Must(json.Marshal(overlay)), 0o600))
	output, err := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlayPath,
		"-ldflags=-dumpdep -s -w", "-o", filepath.Join(directory, "program"), "./program").CombinedOutput()
	if err != nil {
		t.Fatalf("go build: %v\n%.4000s", err, output)
	}
	return string(output)
}
