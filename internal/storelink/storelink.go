// Package storelink gives the server what only it needs of a store, which as
// methods would become part of the public API. Package store fills it in.
package storelink

import (
	"context"

	"github.com/unwindd/unwindd/internal/symbols"
)

// Symbols returns the index of a binary in a *store.Store.
var Symbols func(ctx context.Context, store any, id string) (*symbols.Result, error)

// CheckRoom returns store.ErrDiskFull unless size bytes can be written in dir and leave the store's reserve.
var CheckRoom func(store any, dir string, size int64) error
