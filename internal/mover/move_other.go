//go:build !linux

package mover

import (
	"context"
	"errors"
)

func move(context.Context, Options, *meter) (Report, error) {
	return Report{}, errors.New("the mover needs Linux")
}

func whyStale(string) string { return "" }
