package doctor

import (
	"go/ast"
	"go/types"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitlabrunner/gitlab-runner/internal/programtest"
)

var (
	// rbacComment matches such as "// RBAC: list, watch pods", up to the resource's group.
	rbacComment = regexp.MustCompile(`// RBAC: ((?:(?:create|get|list|watch|update|patch|delete)(?:,| and)? )+)([a-z/]+)`)
	// typedClient matches client-go's client for one kind of object, and captures the kind.
	typedClient = regexp.MustCompile(`^k8s\.io/client-go/kubernetes/typed/.*\.(\w+)Interface$`)
	// untypedMethod matches the methods whose permission depends on their arguments.
	untypedMethod = regexp.MustCompile(`^k8s\.io/client-go/(rest\.Interface|(metadata|dynamic)\.\w*ResourceInterface)\.(Get|List|Watch|Create|Update|Patch|Delete|Post|Put|Verb)$`)
)

// callsOutsideTheTable need no rule in the runner's Role.
var callsOutsideTheTable = sets.New(
	"create selfsubjectaccessreviews", // Every account may.
	"list nodes",                      // Only doctor does, and without it goes by the nodes of the pods that it sees.
)

func TestTheTableListsTheCallsThatTheCodeMakes(t *testing.T) {
	listed, called := sets.New[string](), sets.New[string]()
	for _, p := range permissions {
		resource, _, _ := strings.Cut(p.resource, ".")
		for verb := range strings.FieldsSeq(p.verbs) {
			listed.Insert(verb + " " + resource)
		}
	}
	for _, pkg := range programtest.Packages(t) {
		for _, file := range pkg.Files {
			called.Insert(callsIn(t, pkg, file)...)
		}
	}

	assert.Empty(t, sets.List(called.Difference(listed).Difference(callsOutsideTheTable)), "calls that the table lacks")
	assert.Empty(t, sets.List(listed.Union(callsOutsideTheTable).Difference(called)), "permissions that no call needs")
}

// callsIn returns "verb resource" for each use of a method of an API client. A typed client's method tells
// both. Any other call must have an RBAC comment, on its line or the one above.
func callsIn(t *testing.T, pkg programtest.Package, file *ast.File) (calls []string) {
	commented := commentedCalls(pkg, file)
	for node := range ast.Preorder(file) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok || pkg.Info.Selections[selector] == nil {
			continue
		}
		client, method := types.Unalias(pkg.Info.Selections[selector].Recv()).String(), selector.Sel.Name
		position := pkg.Fset.Position(selector.Sel.Pos())
		comment := append(commented[position.Line], commented[position.Line-1]...)
		if call := typedCall(client, method); call != "" {
			calls = append(calls, call)
			assert.Subset(t, []string{call}, commented[position.Line], "%s: the comment names another call", position)
		} else if untypedMethod.MatchString(client + "." + method) {
			calls = append(calls, comment...)
			assert.NotEmpty(t, comment, "%s: this call needs an RBAC comment", position)
		}
	}
	return calls
}

// typedCall returns "" unless client is the typed client of one kind of object.
func typedCall(client, method string) string {
	match := typedClient.FindStringSubmatch(client)
	if match == nil || strings.HasSuffix(match[1], "V1") { // The client of a whole API group makes no call.
		return ""
	}
	if method == "GetLogs" {
		return "get pods/log"
	}
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: match[1]})
	return strings.ToLower(method) + " " + plural.Resource
}

// commentedCalls returns, by line, the calls that a file's RBAC comments name.
func commentedCalls(pkg programtest.Package, file *ast.File) map[int][]string {
	byLine := map[int][]string{}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			match, line := rbacComment.FindStringSubmatch(comment.Text), pkg.Fset.Position(comment.Pos()).Line
			if match == nil {
				continue
			}
			for verb := range strings.FieldsSeq(strings.NewReplacer(",", "", " and", "").Replace(match[1])) {
				byLine[line] = append(byLine[line], verb+" "+match[2])
			}
		}
	}
	return byLine
}
