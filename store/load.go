package store

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/store/internal/cache"
)

// catalogueVersion is raised when Binary, or how it is filled in, changes.
const catalogueVersion = 1

// loaded is a binary in memory, or else its symbols, which share the budget. It is never changed.
type loaded struct {
	binary Binary
	table  *table.Table

	symbols *indexed
}

// kibibytes is what l counts against the memory budget. The added one stands
// for rounding and for the catalogue record, whose warnings alone can be long.
func (l *loaded) kibibytes() uint32 {
	if l.symbols != nil {
		return uint32(l.symbols.result.Index.MemorySize()>>10) + 1
	}
	size := l.table.MemorySize()
	for _, warning := range l.binary.Warnings {
		size += len(warning)
	}
	return uint32(size>>10) + 1
}

// Table returns a binary's unwind table. It neither locks nor allocates when
// the table is in memory.
func (s *Store) Table(ctx context.Context, id string) (*table.Table, error) {
	if l, ok := s.hot.GetIfPresent(id); ok && l.table != nil {
		s.counters.memoryHits.Add(1)
		return l.table, nil
	}
	id, err := s.resolve(id)
	if err != nil {
		return nil, err
	}
	l, err := s.load(ctx, id)
	if err != nil {
		return nil, err
	}
	return l.table, nil
}

func (s *Store) load(ctx context.Context, id string) (*loaded, error) {
	if l, ok := s.hot.GetIfPresent(id); ok {
		return l, nil
	}
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return s.loadLocked(ctx, id)
}

// loadLocked takes a binary from the first level that has it.
func (s *Store) loadLocked(ctx context.Context, id string) (*loaded, error) {
	if l, ok := s.hot.GetIfPresent(id); ok {
		return l, nil
	}
	stamp, err := s.stamp(id)
	if err != nil {
		return nil, err
	}
	if l, ok := s.cachedTable(id, stamp); ok {
		s.counters.badgerHits.Add(1)
		s.hot.Set(id, l)
		return l, nil
	}
	set, err := s.openStored(ctx, id)
	if err != nil {
		return nil, err
	}
	defer set.close()
	if err := s.decodeFiles(ctx, set); err != nil {
		return nil, err
	}
	return s.publish(set)
}

// stamp names all that a build ID's table and catalogue record depend on. It
// comes from the originals each time, so the cache can be stale but never wrong.
func (s *Store) stamp(id string) (cache.Stamp, error) {
	files, err := s.originals.Version(id)
	if err != nil {
		return cache.Stamp{}, err
	}
	if files == "" {
		return cache.Stamp{}, notFound(id)
	}
	return sha256.Sum256(fmt.Appendln(nil, catalogueVersion, s.decoderVersion, files)), nil
}

func (s *Store) cachedBinary(id string, stamp cache.Stamp) (b Binary, ok bool) {
	record, ok := s.cache.Record(id, stamp)
	ok = ok && json.Unmarshal(record, &b) == nil
	return b, ok
}

func (s *Store) cachedTable(id string, stamp cache.Stamp) (*loaded, bool) {
	b, ok := s.cachedBinary(id, stamp)
	if !ok {
		return nil, false
	}
	packed, ok := s.cache.Table(id, stamp)
	if !ok {
		return nil, false
	}
	t, err := table.Open(packed)
	if err != nil {
		s.log.Warn("a cached table cannot be used", "buildId", id, "error", err)
		return nil, false
	}
	return &loaded{binary: b, table: t}, true
}

// publish puts a decoded set, whose files are all stored, in memory and in Badger.
func (s *Store) publish(set *fileSet) (*loaded, error) {
	files, err := s.originals.Files(set.id)
	if err != nil {
		return nil, err
	}
	stamp, err := s.stamp(set.id)
	if err != nil {
		return nil, err
	}
	l := &loaded{binary: newBinary(set, files), table: set.table}
	s.hot.Set(set.id, l)
	record, err := json.Marshal(l.binary)
	if err == nil {
		err = s.cache.Save(set.id, stamp, record, l.table.Bytes())
	}
	if err != nil { // costs a decode later, and nothing now
		s.log.Warn("cannot cache a table", "buildId", set.id, "error", err)
	}
	return l, nil
}
