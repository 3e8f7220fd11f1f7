package config

import (
	"go/ast"
	"go/constant"
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"gitlab.com/gitlab-org/gitlab-runner/helpers/featureflags"

	"github.com/gitlabrunner/gitlab-runner/internal/programtest"
)

const module = programtest.Module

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
	for _, pkg := range programtest.Packages(t) {
		var declarations []ast.Decl
		for _, file := range pkg.Files {
			declarations = append(declarations, file.Decls...)
		}
		switch pkg.Path {
		case module + "/internal/config", module + "/internal/lint":
		case module + "/common":
			for _, declaration := range declarations {
				if method, ok := declaration.(*ast.FuncDecl); ok && method.Recv != nil {
					viaMethod[member(pkg.Info.TypeOf(method.Recv.List[0].Type), method.Name.Name)] = namesIn(pkg.Info, method)
				}
			}
		default:
			for _, declaration := range declarations {
				mark(namesIn(pkg.Info, declaration))
			}
		}
	}
	return used
}

func namesIn(info *types.Info, root ast.Node) (names []string) {
	for node := range ast.Preorder(root) {
		if selector, ok := node.(*ast.SelectorExpr); ok && info.Selections[selector] != nil {
			names = append(names, member(info.Selections[selector].Recv(), selector.Sel.Name))
		}
		if call, ok := node.(*ast.CallExpr); ok && info.Types[call.Fun].IsType() {
			names = append(names, fieldsOf(info.TypeOf(call.Args[0]))...)
		}
		if expression, ok := node.(ast.Expr); ok {
			if value := info.Types[expression].Value; value != nil && value.Kind() == constant.String {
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
