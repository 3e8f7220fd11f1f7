package config

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"
)

const module = "github.com/gitlabrunner/gitlab-runner"

// A setting that we accept works, or says that it does not. Reading it only to check it is not working.
func TestEverySettingIsUsedOrListedAsUnsupported(t *testing.T) {
	used := usedByTheProgram(t)

	// The loader itself decides by these whether an entry is served.
	used["RunnerConfig.Executor"], used["RunnerConfig.Shell"] = true, true

	for _, s := range schema().descendants() {
		_, listed := unsupportedKey(s.path)
		isUsed := used[s.parent.elem().Name()+"."+s.field.Name]
		if !s.isTable() {
			assert.NotEqual(t, listed, isUsed, "%s: read by the program: %t; in unsupportedKeys: %t", s.path, isUsed, listed)
		}
	}
	for _, flag := range featureflags.GetAll() {
		listed := slices.ContainsFunc(unsupportedFlags, func(u Unsupported) bool { return u.Name == flag.Name })
		assert.NotEqual(t, listed, used[flag.Name], "%s: read by the program: %t; in unsupportedFlags: %t", flag.Name, used[flag.Name], listed)
	}
}

// usedByTheProgram returns the fields of package common, as Type.Field, and the feature flags that the
// program's code names, directly or through common's methods.
func usedByTheProgram(t *testing.T) map[string]bool {
	used := map[string]bool{}
	viaMethod := map[string][]string{}
	var mark func(names []string)
	mark = func(names []string) {
		for _, name := range names {
			if !used[name] {
				used[name] = true
				mark(viaMethod[name])
			}
		}
	}

	// Dependencies come first, so common's methods are known before anything calls them.
	for _, pkg := range typeCheckProgram(t) {
		switch pkg.path {
		case module + "/internal/config", module + "/internal/lint":
		case module + "/common":
			for _, declaration := range pkg.declarations {
				if method, ok := declaration.(*ast.FuncDecl); ok && method.Recv != nil {
					viaMethod[member(pkg.info.TypeOf(method.Recv.List[0].Type), method.Name.Name)] = pkg.names(method)
				}
			}
		default:
			for _, declaration := range pkg.declarations {
				mark(pkg.names(declaration))
			}
		}
	}
	return used
}

type checkedPackage struct {
	path         string
	declarations []ast.Decl
	info         *types.Info
}

func (p checkedPackage) names(root ast.Node) (names []string) {
	for node := range ast.Preorder(root) {
		if selector, ok := node.(*ast.SelectorExpr); ok && p.info.Selections[selector] != nil {
			names = append(names, member(p.info.Selections[selector].Recv(), selector.Sel.Name))
		}
		if call, ok := node.(*ast.CallExpr); ok && p.info.Types[call.Fun].IsType() {
			names = append(names, fieldsOf(p.info.TypeOf(call.Args[0]))...)
		}
		if expression, ok := node.(ast.Expr); ok {
			if value := p.info.Types[expression].Value; value != nil && value.Kind() == constant.String {
				names = append(names, constant.StringVal(value))
			}
		}
	}
	return names
}

// fieldsOf names all that a conversion to another struct type reads.
func fieldsOf(owner types.Type) (names []string) {
	if fields, ok := owner.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			names = append(names, member(owner, field.Name()))
		}
	}
	return names
}

func member(owner types.Type, name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(owner.String(), "*"), module+"/common.") + "." + name
}

// typeCheckProgram checks each of the binary's own packages against its compiled imports.
func typeCheckProgram(t *testing.T) []checkedPackage {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-json=ImportPath,Dir,GoFiles,Export", module+"/internal/commands")
	// Under the race detector cgo is on, and the whole program would be compiled once more for that.
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0"), t.Output()
	listing, err := list.Output()
	require.NoError(t, err)

	files := token.NewFileSet()
	exports := map[string]string{}
	checker := types.Config{Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})}

	var checked []checkedPackage
	for stream := json.NewDecoder(bytes.NewReader(listing)); stream.More(); {
		var listed struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
		}
		require.NoError(t, stream.Decode(&listed))
		exports[listed.ImportPath] = listed.Export
		if !strings.HasPrefix(listed.ImportPath, module) {
			continue
		}
		pkg := checkedPackage{path: listed.ImportPath, info: &types.Info{
			Types:      map[ast.Expr]types.TypeAndValue{},
			Selections: map[*ast.SelectorExpr]*types.Selection{},
		}}
		var syntax []*ast.File
		for _, name := range listed.GoFiles {
			file, err := parser.ParseFile(files, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			syntax, pkg.declarations = append(syntax, file), append(pkg.declarations, file.Decls...)
		}
		_, err := checker.Check(listed.ImportPath, files, syntax, pkg.info)
		require.NoError(t, err)
		checked = append(checked, pkg)
	}
	return checked
}
