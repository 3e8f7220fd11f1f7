package moa

import (
	"fmt"
	"strings"
)

type evaluator struct {
	names  map[string]any
	budget budget
}

// text evaluates n and turns the result into text.
func (e *evaluator) text(n node) (string, error) {
	value, err := e.evaluate(n)
	if err != nil {
		return "", err
	}
	text, err := e.budget.text(value)
	return text, locate(n.offset, err)
}

func (e *evaluator) evaluate(n node) (value any, err error) {
	switch form := n.form.(type) {
	case literal:
		value = form.value
	case identifier:
		value, err = lookUp(e.names, "name", string(form))
	case template:
		value, err = e.template(form)
	case arrayLiteral:
		value, err = e.array(form)
	case objectLiteral:
		value, err = e.object(form)
	case call:
		value, err = e.call(form)
	case unary:
		value, err = e.unary(form)
	case chain:
		value, err = e.chain(form)
	}
	return value, locate(n.offset, err)
}

func (e *evaluator) template(parts template) (string, error) {
	var joined strings.Builder
	for _, part := range parts {
		text, err := e.text(part)
		if err != nil {
			return "", err
		}
		joined.WriteString(text)
	}
	return joined.String(), nil
}

func (e *evaluator) array(elements arrayLiteral) ([]any, error) {
	array := make([]any, 0, len(elements))
	for _, element := range elements {
		value, err := e.evaluate(element)
		if err != nil {
			return nil, err
		}
		array = append(array, value)
	}
	return array, nil
}

func (e *evaluator) object(entries objectLiteral) (map[string]any, error) {
	object := make(map[string]any, len(entries))
	for _, entry := range entries {
		key, err := e.evaluate(entry.key)
		if err != nil {
			return nil, err
		}
		name, isString := key.(string)
		if !isString {
			return nil, errorAt(entry.key.offset, "an object's key must be a string, not %s", kindOf(key))
		}
		if err := e.budget.spend(len(name)); err != nil {
			return nil, err
		}
		object[name], err = e.evaluate(entry.value)
		if err != nil {
			return nil, err
		}
	}
	return object, nil
}

var functions = map[string]func(*budget, any) (any, error){
	"str":  func(b *budget, value any) (any, error) { return b.text(value) },
	"bool": func(_ *budget, value any) (any, error) { return isTruthy(value), nil },
	"num": func(b *budget, value any) (any, error) {
		if err := b.spendOn(value); err != nil {
			return nil, err
		}
		return toNumber(value)
	},
}

func (e *evaluator) call(c call) (any, error) {
	function, known := functions[c.function]
	switch {
	case !known:
		return nil, fmt.Errorf("unknown function %.40q; there are str, num and bool", c.function)
	case len(c.arguments) != 1:
		return nil, fmt.Errorf("%s takes one argument, not %d", c.function, len(c.arguments))
	}
	argument, err := e.evaluate(c.arguments[0])
	if err != nil {
		return nil, err
	}
	return function(&e.budget, argument)
}

func (e *evaluator) unary(u unary) (any, error) {
	operand, err := e.evaluate(u.operand)
	if err != nil {
		return nil, err
	}
	return applyUnary(u.operator, operand)
}

func (e *evaluator) chain(c chain) (any, error) {
	value, err := e.evaluate(c.first)
	if err != nil {
		return nil, err
	}
	for _, operation := range c.operations {
		value, err = e.apply(value, operation)
		if err != nil {
			return nil, locate(operation.offset, err)
		}
	}
	return value, nil
}

func (e *evaluator) apply(left any, o operation) (any, error) {
	if o.operator == "&&" && !isTruthy(left) || o.operator == "||" && isTruthy(left) {
		return left, nil
	}
	right, err := e.evaluate(o.operand)
	if err != nil || o.operator == "&&" || o.operator == "||" {
		return right, err
	}
	if err := e.budget.spendOn(right); err != nil {
		return nil, err
	}
	if o.operator == indexOperator {
		return index(left, right)
	}
	if err := e.budget.spendOn(left); err != nil {
		return nil, err
	}
	return applyBinary(o.operator, left, right)
}
