package moa

import (
	"slices"
	"strconv"
	"strings"
)

var (
	// precedence lists the binary operators, from those that bind least to those that bind most.
	precedence = [][]string{{"||"}, {"&&"}, {"==", "!=", "<", "<=", ">", ">="}, {"+", "-"}, {"*", "/", "%"}}
	keywords   = map[string]any{"null": nil, "true": true, "false": false}
	reserved   = strings.Fields(`array as break case const continue default else fallthrough float for func function goto
		if import in int let loop map namespace number object package range return string struct switch type var void while`)
)

// parser keeps its first error. From then on it sees only the end of the text, so that every loop ends.
type parser struct {
	lexer lexer
	token token // the first that has not been used
	start int
	depth int
	err   error
}

// parse reads the expression whose ${{ is at start in text, and returns the offset after its }}.
func parse(text string, start int) (expression node, end int, err error) {
	p := &parser{lexer: lexer{text, start}, start: start}
	expression = p.delimited()
	p.checkSize()
	return expression, p.lexer.offset, p.err
}

func (p *parser) fail(err error) {
	if p.err == nil && err != nil {
		p.err, p.token = err, token{kind: endOfText}
	}
}

func (p *parser) checkSize() {
	if p.lexer.offset-p.start > MaxExpressionBytes {
		p.fail(errorAt(p.start, "this expression is longer than the limit of %d KiB", MaxExpressionBytes>>10))
	}
}

// advance returns the present token and reads the next.
func (p *parser) advance() token {
	used := p.token
	if p.err == nil {
		p.token = p.lexer.next()
		p.checkSize()
	}
	return used
}

func (p *parser) accept(symbol string) bool {
	found := p.token.text == symbol
	if found {
		p.advance()
	}
	return found
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		p.unexpected(strconv.Quote(symbol))
	}
}

func (p *parser) unexpected(wanted string) {
	if p.token.kind == endOfText {
		p.fail(errorAt(p.start, `this %s has no closing %s; write %s for the characters themselves`, opening, closing, escapedOpening))
	}
	p.fail(errorAt(p.token.offset, "expected %s, found %.40q", wanted, p.token.text))
}

// delimited reads ${{ expression }}. It reads no token after that, where plain text follows.
func (p *parser) delimited() node {
	p.lexer.skip(opening)
	p.advance()
	expression := p.expression()
	if p.token.text != "}" || !p.lexer.skip("}") {
		p.unexpected(strconv.Quote(closing))
	}
	return expression
}

func (p *parser) expression() node { return p.binary(0) }

func (p *parser) binary(level int) node {
	if level == len(precedence) {
		return p.unary()
	}
	first := p.binary(level + 1)
	var operations []operation
	for slices.Contains(precedence[level], p.token.text) {
		operator := p.advance()
		operations = append(operations, operation{operator.offset, operator.text, p.binary(level + 1)})
	}
	return newChain(first, operations)
}

// unary counts the depth, because each kind of nesting passes through it.
func (p *parser) unary() node {
	p.depth++
	defer func() { p.depth-- }()
	if p.depth > MaxDepth {
		p.fail(errorAt(p.token.offset, "this expression is nested deeper than the limit of %d levels", MaxDepth))
	}
	if first := p.token; p.accept("+") || p.accept("-") || p.accept("!") {
		return node{first.offset, unary{first.text, p.unary()}}
	}
	return p.indexed()
}

// indexed reads a value with each .name and [index] that follows it.
func (p *parser) indexed() node {
	first := node{p.token.offset, nil}
	first.form = p.primary()
	var operations []operation
	for {
		switch offset := p.token.offset; {
		case p.accept("."):
			if p.token.kind != nameToken {
				p.unexpected("a name")
			}
			name := p.advance()
			operations = append(operations, operation{name.offset, indexOperator, node{name.offset, literal{name.text}}})
		case p.accept("["):
			operations = append(operations, operation{offset, indexOperator, p.expression()})
			p.expect("]")
		default:
			return newChain(first, operations)
		}
	}
}

// primary returns the form of a node.
func (p *parser) primary() any {
	switch first := p.token; {
	case first.kind == numberToken:
		value, err := parseNumber(first.text)
		p.fail(locate(first.offset, err))
		p.advance()
		return literal{value}
	case first.kind == nameToken:
		return p.named()
	case first.text == `'`:
		value, err := p.lexer.singleQuoted(first.offset)
		p.fail(err)
		p.advance()
		return literal{value}
	case first.text == `"`:
		return p.template()
	case p.accept("("):
		inner := p.expression()
		p.expect(")")
		return inner.form
	case p.accept("["):
		return arrayLiteral(list(p, "]", p.expression))
	case p.accept("{"):
		return objectLiteral(list(p, "}", p.entry))
	}
	p.unexpected("a value")
	return nil
}

// named reads a keyword, an identifier or a call.
func (p *parser) named() any {
	name := p.name()
	if value, isKeyword := keywords[name]; isKeyword {
		return literal{value}
	}
	if p.accept("(") {
		return call{name, list(p, ")", p.expression)}
	}
	return identifier(name)
}

func (p *parser) name() string {
	if slices.Contains(reserved, p.token.text) {
		p.fail(errorAt(p.token.offset, "%q is a reserved word", p.token.text))
	}
	return p.advance().text
}

func (p *parser) template() template {
	start := p.token.offset
	var parts template
	for p.err == nil && !p.lexer.skip(`"`) {
		if strings.HasPrefix(p.lexer.rest(), opening) {
			parts = append(parts, p.delimited())
			continue
		}
		text, err := p.lexer.doubleQuoted(start)
		p.fail(err)
		parts = append(parts, node{start, literal{text}})
	}
	p.advance()
	return parts
}

// entry reads key: value. A bare name is the key itself, and any other key is evaluated.
func (p *parser) entry() entry {
	key := node{offset: p.token.offset}
	if p.token.kind == nameToken {
		key.form = literal{p.name()}
	} else {
		key = p.unary()
	}
	p.expect(":")
	return entry{key, p.expression()}
}

// list reads items between commas, and then closer. A comma may follow the last item.
func list[T any](p *parser, closer string, item func() T) []T {
	var items []T
	for p.token.text != closer {
		items = append(items, item())
		if !p.accept(",") {
			break
		}
	}
	p.expect(closer)
	return items
}
