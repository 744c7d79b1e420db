package store

import (
	"context"
	"slices"
	"sync"

	"github.com/unwindd/unwindd/internal/symbols"
)

// largestQuickIndex is the size of files whose whole index takes about as long as an early answer from large ones.
const largestQuickIndex = 8 << 20

// SymbolsAt is Symbols for a caller that looks up only these addresses. While the
// index of a large binary is being built, it may return one that has no others.
func (s *Store) SymbolsAt(ctx context.Context, name string, addresses []uint64) (_ *symbols.Result, isWhole bool, _ error) {
	id, err := s.resolve(ctx, name)
	if err != nil {
		return nil, false, err
	}
	if len(addresses) == 0 || s.hotIndex(ctx, id, symbolsIndex) != nil {
		result, err := s.Symbols(ctx, id)
		return result, true, err
	}
	version, err := s.currentVersion(ctx, id)
	if err != nil {
		return nil, false, err
	}
	questions, release := s.questions.channel(id + version)
	defer release()
	addresses = slices.Compact(slices.Sorted(slices.Values(addresses)))
	if len(addresses) > symbols.MaxEarlyAddresses {
		questions = nil
	}

	// The wait for the whole index also starts its build, which outlasts the caller.
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	var whole *symbols.Result
	var wholeErr error
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		defer s.recoverPanic(&wholeErr)
		whole, wholeErr = s.Symbols(waiting, id)
	}()
	answer := make(chan *symbols.Result, 1)
	for {
		select {
		case questions <- symbols.Question{Addresses: addresses, Answer: answer}:
			questions = nil
		case early := <-answer:
			if early != nil {
				s.markUsed(id)
				return early, false, nil
			}
		case <-finished:
			return whole, true, wholeErr
		}
	}
}

// questionChannels joins those who ask to the build that answers, whichever comes first.
type questionChannels struct {
	mu   sync.Mutex
	open map[string]*questionChannel // by build ID and version
}

type questionChannel struct {
	questions chan symbols.Question
	users     int
}

func (all *questionChannels) channel(key string) (_ chan symbols.Question, release func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	c := all.open[key]
	if c == nil {
		c = &questionChannel{questions: make(chan symbols.Question)}
		all.open[key] = c
	}
	c.users++
	return c.questions, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		c.users--
		if c.users == 0 {
			delete(all.open, key)
		}
	}
}
