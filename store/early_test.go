package store

import (
	"context"
	"testing"

	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols"
)

func TestSomeAddressesAreNamedBeforeTheWholeIndex(t *testing.T) {
	s, early := newStore(t), new(symbols.Result)
	s.largestQuickIndex = 0
	s.index = func(ctx context.Context, files []*objfile.File, opts symbols.Options) (*symbols.Result, error) {
		for _, answer := range []*symbols.Result{early, nil} {
			select {
			case q := <-opts.Questions:
				equal(t, "addresses", q.Addresses, []uint64{inRing, inRing + 1})
				q.Answer <- answer
			case <-ctx.Done():
			}
		}
		return symbols.Build(ctx, files, opts)
	}
	id := s.putSymbols("calls.so").BuildID
	for _, wantWhole := range []bool{false, true, true} { // answered, declined, and in memory
		result, isWhole, err := s.SymbolsAt(t.Context(), id, []uint64{inRing + 1, inRing, inRing})
		must(t, err)
		equal(t, "whole, and early", [2]bool{isWhole, result == early}, [2]bool{wantWhole, !wantWhole})
	}
	equal(t, "names", s.names(id), ringNames)
	equal(t, "open channels", len(s.questions.open), 0)
}
