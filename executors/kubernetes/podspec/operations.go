package podspec

import (
	"slices"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/util/json"
)

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// applyOperations applies a JSON patch. Unlike RFC 6902 it makes the missing parents of what is added:
// an empty list or table is left out of the document, and which are empty differs from upstream's pod.
func applyOperations(document, patch []byte) ([]byte, error) {
	operations, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, err
	}
	for _, operation := range operations {
		if path, err := operation.Path(); err == nil && slices.Contains([]string{"add", "copy", "move"}, operation.Kind()) {
			document, err = withParents(document, path)
			if err != nil {
				return nil, err
			}
		}
		document, err = (jsonpatch.Patch{operation}).Apply(document)
		if err != nil {
			return nil, err
		}
	}
	return document, nil
}

func withParents(document []byte, pointer string) ([]byte, error) {
	var root any
	if err := json.Unmarshal(document, &root); err != nil {
		return nil, err
	}
	makeParents(root, each(strings.Split(pointer, "/")[1:], pointerEscapes.Replace))
	return json.Marshal(root)
}

// makeParents makes tables and lists, but no element of a list: a wrong index stays an error.
func makeParents(node any, path []string) {
	if len(path) < 2 {
		return
	}
	key, rest := path[0], path[1:]
	switch node := node.(type) {
	case []any:
		if i, err := strconv.Atoi(key); err == nil && 0 <= i && i < len(node) {
			makeParents(node[i], rest)
		}
	case map[string]any:
		if node[key] == nil {
			node[key] = parentOf(rest[0])
		}
		makeParents(node[key], rest)
	}
}

func parentOf(key string) any {
	if _, err := strconv.Atoi(key); err == nil || key == "-" {
		return []any{}
	}
	return map[string]any{}
}
