// Package programtest gives tests the program's own source with its types, so that they can check a table against the code.
package programtest

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Module is the path of this module.
const Module = "github.com/gitlabrunner/gitlab-runner"

// Package is one package's source, without its tests.
type Package struct {
	Path  string
	Fset  *token.FileSet
	Files []*ast.File
	// Info has Types and Selections.
	Info *types.Info
}

// Packages returns the packages of this module that the binary links, each after those that it imports.
func Packages(t *testing.T) []Package {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-json=ImportPath,Dir,GoFiles,Export", Module+"/internal/commands")
	// Under the race detector cgo is on, and the whole program would be compiled once more for that.
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0"), t.Output()
	listing, err := list.Output()
	require.NoError(t, err)

	files := token.NewFileSet()
	exports := map[string]string{}
	checker := types.Config{Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})}
	var checked []Package
	for stream := json.NewDecoder(bytes.NewReader(listing)); stream.More(); {
		var listed struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
		}
		require.NoError(t, stream.Decode(&listed))
		exports[listed.ImportPath] = listed.Export
		if !strings.HasPrefix(listed.ImportPath, Module) {
			continue
		}
		pkg := Package{Path: listed.ImportPath, Fset: files, Info: &types.Info{
			Types:      map[ast.Expr]types.TypeAndValue{},
			Selections: map[*ast.SelectorExpr]*types.Selection{},
		}}
		for _, name := range listed.GoFiles {
			file, err := parser.ParseFile(files, filepath.Join(listed.Dir, name), nil, parser.ParseComments|parser.SkipObjectResolution)
			require.NoError(t, err)
			pkg.Files = append(pkg.Files, file)
		}
		_, err := checker.Check(pkg.Path, files, pkg.Files, pkg.Info)
		require.NoError(t, err)
		checked = append(checked, pkg)
	}
	return checked
}
