package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/store/internal/cache"
)

// symbolsKey is what a binary's index goes by, in memory and in Badger. No ID has a dot.
func symbolsKey(id string) string { return id + ".symbols" }

// indexed is a binary's symbols, and what they were built from.
type indexed struct {
	result *symbols.Result
	stamp  cache.Stamp
	symbolsRecord
	// current is the count of the store's changes up to which the files are known to be the same.
	current atomic.Uint64
}

// symbolsRecord is kept in Badger beside an index.
type symbolsRecord struct {
	Supplements       map[string]string // by build ID, the version of the files that dwz split off
	Warnings, Missing []string
}

// Symbols returns the index of a binary's functions and lines. The first call
// builds it, and so does the first after a file arrives that may improve it.
func (s *Store) Symbols(ctx context.Context, name string) (*symbols.Result, error) {
	id, err := s.resolve(name)
	if err != nil {
		return nil, err
	}
	if x := s.hotSymbols(id); x != nil {
		return x.result, nil
	}
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if x := s.hotSymbols(id); x != nil {
		return x.result, nil
	}
	changes := s.changes.Load()
	stamp, err := s.stamp(id)
	if err != nil {
		return nil, err
	}
	x := s.cachedSymbols(id, stamp)
	if x == nil {
		if x, err = s.buildSymbols(ctx, id, stamp); err != nil {
			return nil, err
		}
	}
	x.current.Store(changes)
	s.hot.Set(symbolsKey(id), &loaded{symbols: x})
	return x.result, nil
}

func (s *Store) hotSymbols(id string) *indexed {
	l, ok := s.hot.GetIfPresent(symbolsKey(id))
	if !ok {
		return nil
	}
	if changes := s.changes.Load(); l.symbols.current.Load() != changes {
		if stamp, err := s.stamp(id); err != nil || stamp != l.symbols.stamp || !s.unchanged(l.symbols.Supplements) {
			return nil
		}
		l.symbols.current.Store(changes)
	}
	return l.symbols
}

func (s *Store) unchanged(versions map[string]string) bool {
	for id, version := range versions {
		if now, err := s.originals.Version(id); err != nil || now != version {
			return false
		}
	}
	return true
}

// cachedSymbols also misses an index of another release, which says so in its header.
func (s *Store) cachedSymbols(id string, stamp cache.Stamp) *indexed {
	x := &indexed{stamp: stamp}
	record, ok := s.cache.Record(symbolsKey(id), stamp)
	if !ok || json.Unmarshal(record, &x.symbolsRecord) != nil || !s.unchanged(x.Supplements) {
		return nil
	}
	packed, ok := s.cache.Table(symbolsKey(id), stamp)
	if !ok {
		return nil
	}
	index, err := symbols.Open(packed)
	if err != nil {
		s.log.Info("cached symbols cannot be used", "buildId", id, "error", err)
		return nil
	}
	x.result = &symbols.Result{Index: index, Warnings: x.Warnings, Missing: x.Missing}
	return x
}

func (s *Store) buildSymbols(ctx context.Context, id string, stamp cache.Stamp) (*indexed, error) {
	set, err := s.openStored(ctx, id)
	if err != nil {
		return nil, err
	}
	defer set.close()
	files, err := set.objectFiles()
	if err != nil {
		return nil, err
	}
	x := &indexed{stamp: stamp, symbolsRecord: symbolsRecord{Supplements: map[string]string{}}}
	x.result, err = s.index(ctx, files, symbols.Options{Supplement: func(other, _ string) (_ *objfile.File, err error) {
		if x.Supplements[other], err = s.originals.Version(other); err != nil {
			return nil, err
		}
		return s.openSupplement(ctx, set, other)
	}})
	if err != nil {
		return nil, err
	}
	x.result.Warnings = append(set.warnings, x.result.Warnings...)
	x.Warnings, x.Missing = x.result.Warnings, x.result.Missing
	record, err := json.Marshal(x.symbolsRecord)
	if err == nil {
		err = s.cache.Save(symbolsKey(id), stamp, record, x.result.Index.Bytes())
	}
	if err != nil { // costs a build later, and nothing now
		s.log.Warn("cannot cache symbols", "buildId", id, "error", err)
	}
	return x, nil
}

// openSupplement opens a file that is closed with set. It takes no lock on id:
// a change meanwhile shows in the version.
func (s *Store) openSupplement(ctx context.Context, set *fileSet, id string) (*objfile.File, error) {
	other, err := s.openStored(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	set.open = append(set.open, other.open...)
	files, err := other.objectFiles()
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

// objectFiles opens the members of a stored set once more, as the decoder does not show its own.
func (set *fileSet) objectFiles() (files []*objfile.File, err error) {
	for _, sum := range set.sums() {
		f, err := set.members[sum].objectFile(set.contents[sum])
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

func (m member) objectFile(contents io.ReaderAt) (*objfile.File, error) {
	all, err := objfile.Open(contents, m.size)
	if err != nil {
		return nil, err
	}
	for _, f := range all {
		if f.BuildID == m.BuildID || f.BuildID == "" && f.Arch == m.Arch {
			return f, nil
		}
	}
	return nil, fmt.Errorf("a file of binary %s changed while it was read", m.BuildID)
}

// dropSymbols gives back the room of an index whose files are changing.
func (s *Store) dropSymbols(id string) {
	s.hot.Invalidate(symbolsKey(id))
	if !s.cache.Has(symbolsKey(id)) {
		return
	}
	if err := s.cache.Remove(symbolsKey(id)); err != nil {
		s.log.Warn("cannot remove cached symbols", "buildId", id, "error", err)
	}
}
