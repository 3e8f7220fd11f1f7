package config

import (
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Limits on a file's shape. The deepest setting is 11 steps from the top, and its path has 200 bytes.
const (
	maxDepth      = 32
	maxPathLength = 1024
)

// A place is where a key is written.
type place struct {
	path string
	line int
	// start and end span a key/value pair, or the key of a header.
	start, end int
	// literal is a number as it is written, so that 1.10 in place of a string does not become "1.1".
	literal string
}

// places holds the first mention of each path.
type places map[string]place

// line returns the line of a key or, for one that is not written, of the nearest table around it.
func (p places) line(path string) int {
	for path != "" {
		if found, ok := p[path]; ok {
			return found.line
		}
		path = parentOf(path)
	}
	return 0
}

// linesWithin returns the lines of some paths, and of all that is below them.
func (p places) linesWithin(paths []string) places {
	wanted, lines := sets.New(paths...), places{}
	for path, found := range p {
		for around := path; around != ""; around = parentOf(around) {
			if wanted.Has(around) {
				lines[path] = place{path: path, line: found.line}
			}
		}
	}
	return lines
}

func parentOf(path string) string { return path[:max(0, strings.LastIndexAny(path, ".["))] }

// A locator walks the syntax tree for what the decoder does not tell: where each key stands.
type locator struct {
	places     places
	statements []place
	// canonical is the text with each known key in its declared letter case. Offsets stay the same.
	canonical []byte

	text         string
	lengths      map[string]int // of each [[list]] so far
	offset, line int
	tooDeep      *Problem
}

// A cursor is a position in the tree of values. Its setting is nil below a key that we do not know.
type cursor struct {
	path    string
	setting *setting
	depth   int
}

// locate reads as far as the syntax is valid; the decoder reports where it is not.
func locate(text string) (*locator, *Problem) {
	l := &locator{places: places{}, canonical: []byte(text), text: text, lengths: map[string]int{}, line: 1}
	top := cursor{setting: schema()}
	current := top

	var parser unstable.Parser
	parser.Reset([]byte(text))
	for l.tooDeep == nil && parser.NextExpression() {
		if node := parser.Expression(); node.Kind == unstable.KeyValue {
			l.statements = append(l.statements, l.pair(current, node))
		} else {
			current = l.header(top, node)
		}
	}
	if err := parser.Error(); err != nil && strings.Contains(err.Error(), "nest") {
		l.refuse()
	}
	return l, l.tooDeep
}

func (l *locator) header(top cursor, node *unstable.Node) cursor {
	at, where := l.follow(top, node)
	if node.Kind == unstable.ArrayTable {
		l.lengths[at.path]++
		at.path = nth(at.path, l.lengths[at.path]-1)
	}
	where.path = at.path
	l.places[at.path] = where
	l.statements = append(l.statements, where)
	return at
}

func (l *locator) pair(from cursor, node *unstable.Node) place {
	at, where := l.follow(from, node)
	where.start, where.end = span(node)
	l.value(at, where, node.Value())
	return where
}

func (l *locator) value(at cursor, where place, node *unstable.Node) {
	if l.isTooDeep(at) {
		return
	}
	where.path = at.path
	if node.Kind == unstable.Float || node.Kind == unstable.Integer {
		where.literal = strings.ReplaceAll(string(node.Data), "_", "")
	}
	l.places[at.path] = where

	children := node.Children()
	for i := 0; children.Next(); i++ {
		if node.Kind == unstable.InlineTable {
			l.pair(at, children.Node())
		} else {
			l.value(cursor{nth(at.path, i), at.setting, at.depth + 1}, where, children.Node())
		}
	}
}

// follow goes down a dotted key. A step through a [[list]] leads into its latest table.
func (l *locator) follow(at cursor, node *unstable.Node) (cursor, place) {
	var where place
	for keys := node.Key(); keys.Next() && !l.isTooDeep(at); {
		if length := l.lengths[at.path]; length > 0 {
			at.path = nth(at.path, length-1)
		}
		key := string(keys.Node().Data)
		start, end := span(keys.Node())
		known := at.setting.child(key)
		if known != nil {
			if i := strings.Index(l.text[start:end], key); i >= 0 {
				copy(l.canonical[start+i:], known.key)
				key = known.key
			}
		}
		at = cursor{JoinKey(at.path, key), known, at.depth + 1}
		where = place{path: at.path, line: l.lineAt(start), start: start, end: end}
		if _, seen := l.places[at.path]; !seen {
			l.places[at.path] = where
		}
	}
	return at, where
}

// lineAt counts on from the last key, since keys are visited in the order of the text.
func (l *locator) lineAt(offset int) int {
	l.line += strings.Count(l.text[l.offset:offset], "\n")
	l.offset = offset
	return l.line
}

func (l *locator) isTooDeep(at cursor) bool {
	if at.depth > maxDepth || len(at.path) > maxPathLength {
		l.refuse()
	}
	return l.tooDeep != nil
}

func (l *locator) refuse() {
	if l.tooDeep == nil {
		message := fmt.Sprintf("a key is over the limit of %d levels or %d bytes", maxDepth, maxPathLength)
		l.tooDeep = &Problem{Line: l.line, Message: message}
	}
}

func span(node *unstable.Node) (start, end int) {
	return int(node.Raw.Offset), int(node.Raw.Offset + node.Raw.Length)
}
