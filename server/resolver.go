package server

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/resolve/local"
	"github.com/unwindd/unwindd/internal/resolve/symbolserver"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/internal/unwind"
	"github.com/unwindd/unwindd/store"
)

// purpose is what a request wants binaries for.
type purpose int

const (
	forSamples purpose = iota
	forCapture
	forNames
	forText
)

// resolver presents the store to the engine, and says what upstream servers might add.
type resolver struct {
	*service
	purpose  purpose
	indexing *semaphore.Weighted // see fetchForSymbols
	names    func() (*engine.FileNames, error)
}

// newTracer returns one that the caller closes.
func (s *service) newTracer(ctx context.Context, purpose purpose) *engine.Tracer {
	r := resolver{service: s, purpose: purpose, indexing: semaphore.NewWeighted(indexesAtOnce)}
	if purpose == forText {
		r.names = sync.OnceValues(func() (*engine.FileNames, error) { return s.storedNames(ctx) })
	}
	tracer := engine.NewTracer(ctx, r)
	tracer.FetchTimeout = s.opts.DebuginfodTimeout
	return tracer
}

// Resolve implements engine.Resolver.
func (r resolver) Resolve(ctx context.Context, ref *engine.ModuleRef) (*engine.Module, error) {
	if ref.Content != nil {
		if m := local.InMemory(ctx, ref); m != nil {
			return m, nil
		}
	}
	if ref.ByName && ref.Path != "" {
		return r.resolveByName(ctx, ref)
	}
	if ref.BuildID == "" {
		return &engine.Module{}, nil
	}
	stored, err := r.store.Describe(ctx, ref.BuildID)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return r.withFetches(&engine.Module{}, gapsOfMissing(symbolserver.BinaryOf(ref))), nil
	case errors.Is(err, store.ErrInvalid) && (r.purpose == forCapture || r.purpose == forText): // The sender cannot mend an ambiguous alias.
		return &engine.Module{Warning: err.Error()}, nil
	case errors.Is(err, store.ErrInvalid):
		return nil, &engine.RefError{Err: blame("buildId", err)}
	case err != nil:
		return nil, err
	case r.isContradicted(ctx, ref, stored):
		return &engine.Module{Warning: "binary " + stored.BuildID + " has the ID that the capture gives for want of a build ID, but other code"}, nil
	}
	m, err := r.module(stored)
	return r.withFetches(m, gapsOf(symbolserver.BinaryOf(ref), stored)), err
}

// withFetches lets the engine fill a binary's gaps from upstream, once it needs to.
func (r resolver) withFetches(m *engine.Module, g gaps) *engine.Module {
	if r.upstream == nil || g.ID == "" {
		return m
	}
	if r.mayFetchForUnwind(g) {
		m.FetchCode = func(ctx context.Context) { r.fetchForUnwind(ctx, g) }
	}
	m.FetchSymbols = func(ctx context.Context) { r.fetchForSymbols(ctx, g, r.indexing) }
	return m
}

// isContradicted holds a binary that was found by a weak ID against the bytes that a capture has.
func (r resolver) isContradicted(ctx context.Context, ref *engine.ModuleRef, stored store.Binary) bool {
	if ref.Compare == nil || !stored.ContentID || !buildid.MayBeWeak(ref.BuildID) {
		return false
	}
	code, err := r.store.Code(ctx, stored)
	if err != nil {
		return false // In an outage, the cached table is all that there is to go by.
	}
	return ref.Compare(code, 0) == engine.Different
}

func (r resolver) module(stored store.Binary) (*engine.Module, error) {
	a, err := arch.ByName(stored.Arch)
	m := &engine.Module{BuildID: stored.BuildID, Name: stored.Name, Arch: a, HasUnwind: stored.HasUnwind, HasSymbols: stored.HasSymbols}
	m.Table = func(ctx context.Context) (*table.Table, error) {
		t, repair, err := r.store.TableToWalk(ctx, stored.BuildID)
		m.Repair = repair
		if errors.Is(err, store.ErrNotFound) {
			return nil, nil
		}
		return t, err
	}
	m.Code = func(ctx context.Context) unwind.Reader {
		code, err := r.store.Code(ctx, stored)
		if err != nil {
			return nil
		}
		return code.Read
	}
	m.Sources = r.sourcesOf(stored.BuildID)
	var all *engine.Symbols
	m.Symbols = func(ctx context.Context, wanted []uint64) (*engine.Symbols, error) {
		if all != nil {
			return all, nil
		}
		found, err := r.storedSymbols(ctx, stored.BuildID, wanted)
		if found.result == nil {
			return nil, err
		}
		named := local.SymbolsOf(found.result, found.isStripped)
		if found.isWhole {
			all = named
		}
		return named, err
	}
	return m, err
}

type foundSymbols struct {
	result              *symbols.Result // nil for a binary that is missing
	isStripped, isWhole bool
}

// storedSymbols returns the whole index unless some addresses are wanted.
func (s *service) storedSymbols(ctx context.Context, id string, wanted []uint64) (found foundSymbols, err error) {
	stored, err := s.store.Describe(ctx, id)
	if err == nil {
		found.isStripped = !stored.HasSymbols
		found.result, found.isWhole, err = s.store.SymbolsAt(ctx, id, wanted)
	}
	if errors.Is(err, store.ErrNotFound) {
		return foundSymbols{}, nil
	}
	return found, err
}
