package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/store/internal/disk"
	"github.com/unwindd/unwindd/store/internal/originals"
)

// fileSet is the usable files of one build ID, open for decoding.
type fileSet struct {
	id        string
	members   map[string]member // by SHA-256
	open      []io.Closer
	stored    originals.Set // what the originals had when it was opened
	warnings  []string
	table     *table.Table // once decoded
	unchecked *unchecked   // set if the check of the table is left for later
}

type member struct {
	*decoder.Binary
	size     int64
	expanded int64 // the size of its compressed sections once they are read
	frames   int64 // that of its call frame information, unless it is among those
}

// openFiles opens the stored files of id, but for the one whose hash is except.
// A file that cannot be used costs that file and a warning: the others still
// give right rows, and clients see that it is missing and send it again.
func (s *Store) openFiles(ctx context.Context, id, except string) (*fileSet, error) {
	stored, err := s.originals.Files(ctx, id)
	if err != nil {
		return nil, err
	}
	set := &fileSet{id: id, stored: stored, members: map[string]member{}}
	for _, file := range stored.Files { // by hash, so that of two that conflict the lower always wins
		if file.SHA256 == except {
			continue
		}
		switch err := s.openMember(ctx, set, file); {
		case err == nil:
		case isUnusable(err):
			s.leaveOut(ctx, id, file, err)
			set.warnings = append(set.warnings, fmt.Sprintf("file %s is left out (%v): upload it again", file.SHA256, err))
		default:
			set.close()
			return nil, err
		}
	}
	return set, nil
}

// openStored opens all the files of id, of which some must be usable.
func (s *Store) openStored(ctx context.Context, id string) (*fileSet, error) {
	set, err := s.openFiles(ctx, id, "")
	if err != nil || len(set.members) > 0 {
		return set, err
	}
	set.close()
	if len(set.warnings) == 0 {
		return nil, notFound(id)
	}
	return nil, fmt.Errorf("binary %s %w: %s", id, ErrNotFound, strings.Join(set.warnings, "; "))
}

func (s *Store) openMember(ctx context.Context, set *fileSet, file originals.File) (err error) {
	defer s.recoverPanic(&err)
	r, err := s.openOriginal(ctx, set.id, file)
	if err != nil {
		return err
	}
	set.open = append(set.open, r)
	binaries, err := decoder.Open(r, r.Size)
	if err != nil {
		return err
	}
	for _, b := range binaries {
		if isFileOf(b, set.id) {
			return set.add(file.SHA256, newMember(b, r.Size))
		}
	}
	return fmt.Errorf("%w: it holds no binary with this build ID", table.ErrCorrupt)
}

// isUnusable tells a fault in a file's content from a failure to read it just now.
func isUnusable(err error) bool {
	kinds := []error{originals.ErrDamaged, decoder.ErrConflict, decoder.ErrNotBinary, table.ErrCorrupt, table.ErrUnsupported}
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// add refuses a file that cannot be of the same build as the others.
func (set *fileSet) add(sum string, m member) error {
	for _, other := range set.sums() {
		if err := decoder.Compatible(set.members[other].Binary, m.Binary); err != nil {
			return fmt.Errorf("build ID %s already has file %s: %w", set.id, other, err)
		}
	}
	set.members[sum] = m
	return nil
}

func (set *fileSet) sums() []string { return slices.Sorted(maps.Keys(set.members)) }

// size counts compressed sections as expanded.
func (set *fileSet) size() (bytes int64) {
	for _, m := range set.members {
		bytes += m.size + m.expanded
	}
	return bytes
}

func (set *fileSet) close() {
	for _, r := range set.open {
		_ = r.Close() // only read
	}
}

func (set *fileSet) binaries() (binaries []*decoder.Binary) {
	for _, sum := range set.sums() {
		binaries = append(binaries, set.members[sum].Binary)
	}
	return binaries
}

func (set *fileSet) objects() (objects []*objfile.File) {
	for _, b := range set.binaries() {
		objects = append(objects, b.Object)
	}
	return objects
}

func (s *Store) decodeFiles(ctx context.Context, set *fileSet, opts decoder.Options) error {
	return s.admit(ctx, decoding(set), func(ctx context.Context) error {
		defer s.expandToDisk(ctx, set)()
		result, err := s.decode(ctx, set.binaries(), opts)
		if err != nil {
			return disk.Explain(err)
		}
		set.table = result.Table
		if result.Repair != nil {
			set.unchecked = &unchecked{Result: result, members: set.members}
		}
		set.warnings = append(set.warnings, result.Warnings...)
		return nil
	})
}
