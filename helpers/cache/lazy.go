package cache

import (
	"context"
	"fmt"
)

// lazy keeps a value that takes a network call to make. One caller makes it while the others wait, each
// for as long as its own context allows. A failure is not kept.
type lazy[T any] struct {
	turn  chan struct{}
	value *T
}

func newLazy[T any]() *lazy[T] {
	return &lazy[T]{turn: make(chan struct{}, 1)}
}

// get returns the kept value if there is one and usable accepts it, and else one made anew.
func (l *lazy[T]) get(ctx context.Context, usable func(*T) bool, create func(context.Context) (*T, error)) (*T, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for the cache's credentials: %w", ctx.Err())
	}
	if l.value == nil || !usable(l.value) {
		value, err := create(ctx)
		if err != nil {
			return nil, err
		}
		l.value = value
	}
	return l.value, nil
}
