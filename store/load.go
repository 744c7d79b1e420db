package store

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/store/internal/originals"
)

// record is a binary's entry in the catalogue.
type record struct {
	Version string // of its files
	Binary  Binary
}

// loaded is a binary in memory, or else one of its indexes, which share the budget.
// Only its lease and its flag ever change.
type loaded struct {
	id, version string
	lease
	used atomic.Bool // since upkeep last looked

	binary    Binary
	table     *table.Table
	unchecked *unchecked // nil if the table is checked

	symbols *indexed
}

// kibibytes is what l counts against the memory budget. The added one stands
// for rounding and for the catalogue record, whose warnings alone can be long.
func (l *loaded) kibibytes() uint32 {
	if l.symbols != nil {
		return uint32(l.symbols.packed().MemorySize()>>10) + 1
	}
	size := l.table.MemorySize()
	if l.unchecked != nil {
		size *= unpackedPerByte
	}
	for _, warning := range l.binary.Warnings {
		size += len(warning)
	}
	return uint32(size>>10) + 1
}

// Table returns a binary's checked unwind table. It neither locks nor allocates when
// the table is in memory.
func (s *Store) Table(ctx context.Context, buildID string) (*table.Table, error) {
	if l := s.hotBinary(buildID); l != nil && l.unchecked == nil {
		return l.table, nil
	}
	id, err := s.resolve(ctx, buildID)
	if err != nil {
		return nil, err
	}
	if l := s.hotBinary(id); l != nil && l.unchecked == nil {
		return l.table, nil
	}
	l, err := s.load(ctx, id)
	if err != nil {
		return nil, err
	}
	s.markUsed(id)
	return l.table, nil
}

func (s *Store) hotBinary(id string) *loaded {
	l, ok := s.hot.GetIfPresent(id)
	if !ok || l.table == nil || !s.valid(&l.lease) {
		return nil
	}
	raise(&l.used)
	s.counters.memoryHits.Add(1)
	return l
}

func (s *Store) load(ctx context.Context, id string) (*loaded, error) {
	if l, ok := s.hot.GetIfPresent(id); ok && l.unchecked == nil && (s.valid(&l.lease) || s.confirm(ctx, l)) {
		return l, nil
	}
	return share(ctx, s, "table of "+id, func(ctx context.Context) (*loaded, error) {
		unlock, err := s.lock(ctx, id)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if err := s.checkRoomForTable(); err != nil {
			return nil, err
		}
		return s.loadLocked(ctx, id)
	})
}

// loadLocked takes a binary from the first level that has it.
func (s *Store) loadLocked(ctx context.Context, id string) (*loaded, error) {
	switch l, err := s.currentLocked(ctx, id); {
	case l != nil && l.unchecked != nil:
		return s.checkLocked(ctx, l)
	case l != nil || err != nil:
		return l, err
	}
	asked := s.now()
	version, err := s.version(ctx, id)
	if err != nil {
		return nil, err
	}
	if l, ok := s.cachedTable(id, version); ok {
		s.counters.cacheHits.Add(1)
		l.renew(asked)
		s.hot.Set(id, l)
		return l, nil
	}
	set, err := s.openStored(ctx, id)
	if err != nil {
		return nil, err
	}
	defer set.close()
	if err := s.decodeFiles(ctx, set, decoder.Options{}); err != nil {
		return nil, err
	}
	return s.publish(set, set.stored, asked), nil
}

// cachedRecord returns what this program last knew of a binary, if anything.
func (s *Store) cachedRecord(id string) (r record) {
	text, stamp, ok := s.cache.Latest(id)
	if !ok || json.Unmarshal(text, &r) != nil || stamp != s.stamp(r.Version) {
		return record{}
	}
	return r
}

func (s *Store) cachedVersion(id string) string { return s.cachedRecord(id).Version }

func (s *Store) cachedTable(id, version string) (*loaded, bool) {
	r := s.cachedRecord(id)
	if r.Version != version {
		return nil, false
	}
	packed, ok := s.cache.Table(id, s.stamp(version))
	if !ok {
		return nil, false
	}
	t, err := table.Open(packed)
	if err != nil {
		s.log.Warn("a cached table cannot be used", "buildId", id, "error", err)
		return nil, false
	}
	return &loaded{id: id, version: version, binary: r.Binary, table: t}, true
}

// publish puts in memory and in Badger a set that was decoded from the files
// that the originals had when they were asked.
func (s *Store) publish(set *fileSet, stored originals.Set, asked time.Duration) *loaded {
	l := &loaded{id: set.id, version: stored.Version, binary: newBinary(set, stored.Files), table: set.table, unchecked: set.unchecked}
	l.renew(asked)
	if l.unchecked != nil {
		l.unchecked.stored = stored
		s.hot.Set(set.id, l)
		s.checkSoon(set.id)
		return l
	}
	s.hot.Set(set.id, l)
	s.save(set.id, l.version, record{l.version, l.binary}, l.table.Bytes())
	return l
}

// save writes to Badger. A failure costs a decode later, and nothing now.
func (s *Store) save(key, version string, record any, packed []byte) {
	text, err := json.Marshal(record)
	if err == nil {
		err = s.cache.Save(key, s.stamp(version), text, packed)
	}
	if err != nil {
		s.log.Warn("cannot write to the cache", "key", key, "error", err)
	}
}

// forget drops all that was derived from the files of a locked ID.
func (s *Store) forget(id string) {
	s.hot.Invalidate(id)
	s.closeCode(id)
	s.dropIndexes(id)
	s.uncache(id)
}

// uncache leaves what it cannot remove to the next survey.
func (s *Store) uncache(key string) {
	if !s.cache.Has(key) {
		return
	}
	if err := s.cache.Remove(key); err != nil && !errors.Is(err, ErrDiskFull) {
		s.log.Warn("cannot remove from the cache", "key", key, "error", err)
	}
}
