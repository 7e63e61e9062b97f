package kube

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrNoAnswer says that the limit of Within has passed.
var ErrNoAnswer = errors.New("no answer")

// Within returns what call returns, or an error once the limit has passed. It leaves a late call behind,
// because API discovery ignores its context.
func Within[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, fmt.Errorf("%w in %s", ErrNoAnswer, limit)
	}
}
