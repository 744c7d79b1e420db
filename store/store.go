// Package store keeps uploaded binaries and hands out their unwind tables.
//
// It has three levels. The original files, in a folder, are the truth. Badger
// caches what is derived from them: each build ID's table and catalogue record.
// Memory holds the tables in use. A level that lacks something fills itself
// from the one before. See docs/storage.md.
//
// Every method takes a build ID in any accepted spelling, or an alias, and is
// safe for concurrent use.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"
	"github.com/maypok86/otter/v2"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/store/internal/cache"
	"github.com/unwindd/unwindd/store/internal/disk"
	"github.com/unwindd/unwindd/store/internal/originals"
)

var (
	// ErrNotFound means that no usable binary has the ID.
	ErrNotFound = errors.New("not found")
	// ErrInvalid means that the request is at fault: a malformed ID or page
	// token, an ambiguous alias, or an upload that is not what it was said to be.
	ErrInvalid = errors.New("invalid")
	// ErrBusy means that too many decodes are waiting. A later try may succeed.
	ErrBusy = errors.New("the server is busy")
	// ErrDiskFull means that storing a file would use up the disk's reserve.
	ErrDiskFull = disk.ErrFull

	errClosed = errors.New("the store is closed")
)

const (
	defaultMemoryBudget = 512 << 20
	rememberedNames     = 1 << 16

	originalsDir = "originals"
	cacheDir     = "badger-cache"
)

// Options configure a Store. The zero value is usable.
type Options struct {
	// MemoryBudget bounds the bytes of tables and symbols kept in memory. The default is 512 MiB.
	MemoryBudget int64
	// Logger hears of damage and of cache failures. The default is slog's.
	Logger *slog.Logger
}

// Store is an open data folder.
type Store struct {
	dir       string
	counters  counters
	log       *slog.Logger
	owner     *flock.Flock
	originals *originals.Folder
	cache     *cache.Cache
	hot       *otter.Cache[string, *loaded] // by build ID; changed only under the ID's lock
	names     *otter.Cache[string, resolution]
	locks     idLocks
	changes   atomic.Uint64 // counts uploads and deletes

	using  sync.RWMutex // held shared by whoever uses Badger or writes originals
	closed bool

	// Tests replace these, to count decodes and to play a later release.
	decode         func(context.Context, []*decoder.Binary, decoder.Options) (*decoder.Result, error)
	index          func(context.Context, []*objfile.File, symbols.Options) (*symbols.Result, error)
	decoderVersion int
}

// Open opens the data folder dir, creating it if need be. It refuses, and
// leaves untouched, a folder that is in use or that a newer release wrote.
func Open(dir string, opts Options) (*Store, error) {
	s, err := open(dir, opts)
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	return s, nil
}

func open(dir string, opts Options) (_ *Store, err error) {
	if opts.MemoryBudget < 0 {
		return nil, fmt.Errorf("the memory budget, %d, is negative", opts.MemoryBudget)
	}
	if err := originals.CheckFormat(filepath.Join(dir, originalsDir)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s := &Store{
		dir:            dir,
		log:            cmp.Or(opts.Logger, slog.Default()),
		owner:          flock.New(filepath.Join(dir, "lock")),
		decode:         decoder.Decode,
		index:          symbols.Build,
		decoderVersion: decoder.Version,
	}
	if locked, err := s.owner.TryLock(); !locked {
		return nil, cmp.Or(err, errors.New("another unwindd is using it"))
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.owner.Close())
		}
	}()
	if s.originals, err = originals.Open(filepath.Join(dir, originalsDir)); err != nil {
		return nil, err
	}
	if s.cache, err = cache.Open(filepath.Join(dir, cacheDir), s.log); err != nil {
		return nil, err
	}
	s.hot = otter.Must(&otter.Options[string, *loaded]{
		MaximumWeight: max(1, uint64(cmp.Or(opts.MemoryBudget, defaultMemoryBudget))>>10),
		Weigher:       func(_ string, l *loaded) uint32 { return l.kibibytes() },
	})
	s.names = otter.Must(&otter.Options[string, resolution]{MaximumSize: rememberedNames})
	return s, nil
}

// Close waits for the decodes and writes in progress, and releases the folder.
// Tables already handed out stay valid.
func (s *Store) Close() error {
	s.using.Lock()
	defer s.using.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	s.hot.InvalidateAll()
	return errors.Join(s.cache.Close(), s.owner.Close())
}

// Delete removes a binary with all its files and aliases.
func (s *Store) Delete(ctx context.Context, name string) error {
	id, err := s.resolve(name)
	if errors.Is(err, ErrNotFound) {
		return fmt.Errorf("binary %s %w: there is nothing to delete", name, ErrNotFound)
	} else if err != nil {
		return err
	}
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := s.stamp(id); err != nil {
		return err // another delete came first
	}
	return s.removeLocked(id)
}

func (s *Store) removeLocked(id string) error {
	defer s.changes.Add(1)
	s.hot.Invalidate(id)
	s.dropSymbols(id)
	// The cache goes first: after a crash, nothing would lead to its entry.
	if err := s.cache.Remove(id); err != nil {
		s.log.Warn("cannot remove a cached table", "buildId", id, "error", err)
	}
	return s.originals.Remove(id)
}
