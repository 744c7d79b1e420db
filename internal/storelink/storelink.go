// Package storelink gives the server what a store has in internal types, which
// as a method would become part of the public API. Package store fills it in.
package storelink

import (
	"context"

	"github.com/unwindd/unwindd/internal/symbols"
)

// Symbols returns the index of a binary in a *store.Store.
var Symbols func(ctx context.Context, store any, id string) (*symbols.Result, error)
