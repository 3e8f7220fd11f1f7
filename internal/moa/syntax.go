package moa

// node is a part of an expression's syntax tree.
type node struct {
	offset int
	// form is one of the types below.
	form any
}

type (
	literal    struct{ value any }
	identifier string
	// template is a double-quoted string: the text of its parts, joined.
	template      []node
	arrayLiteral  []node
	objectLiteral []entry
	call          struct {
		function  string
		arguments []node
	}
	unary struct {
		operator string
		operand  node
	}
	// chain applies operations from left to right. It is a list, so that a long sum makes no deep tree.
	chain struct {
		first      node
		operations []operation
	}
)

type entry struct{ key, value node }

// operation is a binary operator with its right operand.
type operation struct {
	offset   int
	operator string
	operand  node
}

// indexOperator stands for both a[b] and a.b.
const indexOperator = "[]"

func newChain(first node, operations []operation) node {
	if len(operations) == 0 {
		return first
	}
	return node{first.offset, chain{first, operations}}
}
