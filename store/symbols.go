package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/sources"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/store/internal/cache"
	"github.com/unwindd/unwindd/store/internal/disk"
)

// An indexKind follows a build ID in what an index goes by, in memory and in Badger. No ID has a dot.
type indexKind string

const (
	symbolsIndex indexKind = ".symbols"
	sourcesIndex indexKind = ".sources"
)

var indexKinds = []indexKind{symbolsIndex, sourcesIndex}

func (kind indexKind) key(id string) string { return id + string(kind) }

// indexed is a binary's symbols or else its sources, and what they were built from.
type indexed struct {
	result  *symbols.Result
	sources *sources.Index
	symbolsRecord
	// current is the count of the store's changes up to which the files are known to be the same.
	current atomic.Uint64
}

// packedIndex is what both kinds of index have in common.
type packedIndex interface {
	Bytes() []byte
	MemorySize() int
}

func (x *indexed) packed() packedIndex {
	if x.sources != nil {
		return x.sources
	}
	return x.result.Index
}

// symbolsRecord is kept in Badger beside an index.
type symbolsRecord struct {
	Supplements                     map[string]string // by build ID, the version of the files of other IDs that were sought
	Warnings, Missing, MissingUnits []string
}

// Symbols returns the index of a binary's functions and lines. It waits for the index
// if that is still being built, or must be built again because a file has come or gone.
func (s *Store) Symbols(ctx context.Context, name string) (*symbols.Result, error) {
	id, err := s.resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	x, err := s.indexOf(ctx, id, symbolsIndex)
	if err != nil {
		return nil, err
	}
	return x.result, nil
}

func (s *Store) indexOf(ctx context.Context, id string, kind indexKind) (*indexed, error) {
	if l := s.hotIndex(ctx, id, kind); l != nil {
		raise(&l.used)
		return l.symbols, nil
	}
	x, err := s.awaitIndex(ctx, id, kind)
	if err == nil && !s.complete(ctx, x) { // A supplement was uploaded after the shared job had looked for it.
		x, err = s.awaitIndex(ctx, id, kind)
	}
	if err != nil {
		return nil, err
	}
	s.markUsed(id)
	for other := range x.otherIDs() {
		s.markUsed(other)
	}
	return x, nil
}

// hotIndex returns nil unless memory has a current index.
func (s *Store) hotIndex(ctx context.Context, id string, kind indexKind) *loaded {
	l, ok := s.hot.GetIfPresent(kind.key(id))
	if ok && (s.valid(&l.lease) || s.confirm(ctx, l)) && s.complete(ctx, l.symbols) {
		return l
	}
	return nil
}

func (s *Store) awaitIndex(ctx context.Context, id string, kind indexKind) (*indexed, error) {
	asked := s.now()
	version, err := s.currentVersion(ctx, id)
	if err != nil {
		return nil, err
	}
	return share(ctx, s, kind.key(id)+version, func(ctx context.Context) (*indexed, error) {
		l := &loaded{id: id, version: version}
		l.renew(asked)
		return s.loadIndex(ctx, l, kind)
	})
}

func (s *Store) currentVersion(ctx context.Context, id string) (string, error) {
	unlock, err := s.lock(ctx) // of no ID: this only keeps Badger open
	if err != nil {
		return "", err
	}
	defer unlock()
	return s.version(ctx, id)
}

// loadIndex fills l from the first level that has its index. It works without
// the ID's lock, which a step needs to read a table from Badger.
func (s *Store) loadIndex(ctx context.Context, l *loaded, kind indexKind) (_ *indexed, err error) {
	if earlier := s.hotIndex(ctx, l.id, kind); earlier != nil && earlier.version == l.version {
		return earlier.symbols, nil // Another job ended just before this one began.
	}
	changes := s.changes.Load()
	l.symbols = s.cachedIndex(ctx, l.id, kind, s.stamp(l.version))
	if l.symbols == nil {
		build := s.buildSymbols
		if kind == sourcesIndex {
			build = s.buildSources
		}
		l.symbols, l.version, err = build(ctx, l.id)
		if err != nil {
			return nil, err
		}
		s.save(kind.key(l.id), l.version, l.symbols.symbolsRecord, l.symbols.packed().Bytes())
	}
	l.symbols.current.Store(changes)
	return l.symbols, s.publishIndex(ctx, l, kind, changes)
}

// publishIndex puts an index in memory, unless its files have changed since the store had seen so many changes.
func (s *Store) publishIndex(ctx context.Context, l *loaded, kind indexKind, changes uint64) error {
	unlock, err := s.lock(ctx, l.id)
	if err != nil {
		return err
	}
	defer unlock()
	if s.changes.Load() == changes || s.unchanged(ctx, map[string]string{l.id: l.version}) {
		s.hot.Set(kind.key(l.id), l)
	} else if _, isSaved := s.cache.Record(kind.key(l.id), s.stamp(l.version)); isSaved {
		s.uncache(kind.key(l.id))
	}
	return nil
}

// maxUnindexed bounds the uploads that wait for their index. The rest get it when it is first needed.
const maxUnindexed = 1 << 14

// indexSoon has an uploaded binary indexed in the background, if it has debug information.
func (s *Store) indexSoon(b Binary) {
	if !slices.ContainsFunc(b.Files, func(f File) bool { return f.HasDebugInfo }) {
		return
	}
	select {
	case s.unindexed <- b.BuildID:
	default:
	}
}

// indexUploads takes one at a time, so that a flood of uploads neither fills the queue nor holds its files open.
func (s *Store) indexUploads(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case id := <-s.unindexed:
			_, err := s.awaitIndex(ctx, id, symbolsIndex)
			if err != nil && ctx.Err() == nil && !errors.Is(err, ErrNotFound) {
				s.log.Warn("cannot index an upload; the first query will try again", "buildId", id, "error", err)
			}
		}
	}
}

// complete reports whether no upload or delete here has changed the files of
// other IDs that x draws on. An upload under x's own ID removes x from the cache instead.
func (s *Store) complete(ctx context.Context, x *indexed) bool {
	if changes := s.changes.Load(); x.current.Load() != changes {
		if !s.unchanged(ctx, x.Supplements) {
			return false
		}
		x.current.Store(changes)
	}
	return true
}

// unchanged reports whether the files of each ID still have their version. In an outage it assumes so.
func (s *Store) unchanged(ctx context.Context, versions map[string]string) bool {
	const atOnce = 16 // A program can have thousands of .dwo files.
	var group errgroup.Group
	group.SetLimit(atOnce)
	var hasChanged, isDown atomic.Bool
	for id, version := range versions {
		if hasChanged.Load() || isDown.Load() {
			break
		}
		group.Go(func() error {
			now, err := s.versionOf(ctx, id)
			if errors.Is(err, ErrUnavailable) {
				isDown.Store(true)
			} else if err != nil || now != version {
				hasChanged.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait()
	return !hasChanged.Load()
}

// cachedIndex returns nil unless Badger has an intact index whose supplements are unchanged.
func (s *Store) cachedIndex(ctx context.Context, id string, kind indexKind, stamp cache.Stamp) *indexed {
	x := &indexed{}
	record, ok := s.cache.Record(kind.key(id), stamp)
	if !ok || json.Unmarshal(record, &x.symbolsRecord) != nil || !s.unchanged(ctx, x.Supplements) {
		return nil
	}
	size, ok := s.cache.TableSize(kind.key(id), stamp)
	if !ok {
		return nil
	}
	fill := func(packed []byte) error {
		if !s.cache.ReadTable(kind.key(id), stamp, packed) {
			return errors.New("it was evicted or is damaged")
		}
		return nil
	}
	var err error
	if kind == sourcesIndex {
		x.sources, err = sources.Load(s.indexOptions(), size, fill)
	} else {
		x.result = &symbols.Result{Warnings: x.Warnings, Missing: x.Missing, MissingUnits: x.MissingUnits}
		x.result.Index, err = symbols.Load(s.indexOptions(), size, fill)
	}
	if err != nil {
		s.log.Info("a cached index cannot be used", "key", kind.key(id), "error", err)
		return nil
	}
	return x
}

// indexOptions keeps an index on disk if it would crowd the tables out of memory, or be evicted at once.
// In a crowded heap it keeps any there, since one request can hold the indexes of any number of binaries.
func (s *Store) indexOptions() symbols.Options {
	opts := symbols.Options{Disk: s.scratchDisk(), MaxHeapIndex: max(s.opts.MemoryBudget/8, 1<<20)}
	if s.isHeapOver(s.halfOfMemory()) {
		opts.MaxHeapIndex = 1
	}
	return opts
}

// buildSymbols also returns the version of the files that it read.
func (s *Store) buildSymbols(ctx context.Context, id string) (*indexed, string, error) {
	set, err := s.openStored(ctx, id)
	if err != nil {
		return nil, "", err
	}
	defer set.close()
	x, others := &indexed{}, &otherFiles{store: s, set: set, versions: map[string]string{}}
	opts := s.indexOptions()
	opts.Supplement = func(id, _ string) (*objfile.File, error) { return others.supplement(ctx, id) }
	opts.Split = others
	if set.size() > s.largestQuickIndex && len(set.warnings) == 0 {
		questions, release := s.questions.channel(id + set.stored.Version)
		defer release()
		opts.Questions = questions
	}
	err = s.admit(ctx, indexing(set, opts), func(ctx context.Context) (err error) {
		x.result, err = s.index(ctx, set.objects(), opts)
		return cmp.Or(others.failure, disk.Explain(err))
	})
	if err != nil {
		return nil, "", err
	}
	if len(x.result.MissingUnits) == 0 { // Then the packages of other programs are no reason to build it again.
		delete(others.versions, packagesKey)
	}
	x.result.Warnings = append(set.warnings, x.result.Warnings...)
	x.symbolsRecord = symbolsRecord{others.versions, x.result.Warnings, x.result.Missing, x.result.MissingUnits}
	return x, set.stored.Version, nil
}

// otherIDs yields the IDs whose files the index draws on. They are in use whenever it is.
func (x *indexed) otherIDs() iter.Seq[string] {
	return func(yield func(string) bool) {
		for id, version := range x.Supplements {
			if id != packagesKey && version != "" && !yield(id) {
				return
			}
		}
	}
}

// dropIndexes gives back the room of the indexes whose files are changing.
func (s *Store) dropIndexes(id string) {
	for _, kind := range indexKinds {
		s.hot.Invalidate(kind.key(id))
		s.uncache(kind.key(id))
	}
}
