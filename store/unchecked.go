package store

import (
	"context"
	"errors"
	"os"
	"runtime"
	"time"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/store/internal/originals"
)

// To check a large file's CFI against its code takes several times as long as to decode it. So its
// upload is answered with the stated table, and the checked one is made in the background. Until
// then walks check the functions that they reach, and whoever wants rows waits. A stated table
// stays in memory: it is never cached, and leaves the store only together with its Repair.

// largestQuickCheck is the size of CFI whose check takes a few hundredths of a second.
const largestQuickCheck = 1 << 20

// unpackedPerByte is the memory that each byte of a stated table stands for, since Repair holds the rows unpacked.
const unpackedPerByte = 5

// Repair is as in decoder.Result.
type Repair = func(address uint64, stated *table.Rules) *table.Rules

// unchecked is what goes with a stated table.
type unchecked struct {
	*decoder.Result
	members map[string]member
	stored  originals.Set
}

// TableToWalk is Table without the wait for a check. If there is a Repair, no row may be used but through it.
func (s *Store) TableToWalk(ctx context.Context, buildID string) (*table.Table, Repair, error) {
	if l := s.hotBinary(buildID); l != nil && l.unchecked != nil {
		return l.table, l.unchecked.Repair, nil
	} else if l != nil {
		return l.table, nil, nil
	}
	t, err := s.Table(ctx, buildID)
	return t, nil, err
}

// mayCheckLater is false on Windows, which renames no file that is open.
func (s *Store) mayCheckLater(set *fileSet, m member) bool {
	isAlone := len(set.members) == 1 && len(set.warnings) == 0
	fits := unpackedPerByte*m.frames < s.opts.MemoryBudget/2 // A table is smaller than its CFI.
	return isAlone && fits && m.HasCode && m.frames > s.largestQuickCheck && runtime.GOOS != "windows"
}

// decodeUnchecked decodes a set whose only file is an upload.
func (s *Store) decodeUnchecked(ctx context.Context, set *fileSet, upload *originals.Upload) error {
	// The upload's own file is closed as it is stored. The collector closes this one,
	// since a walk may call Repair long after the table has been replaced.
	file, err := os.Open(upload.File.Name())
	if err != nil {
		return err
	}
	binaries, err := decoder.Open(file, upload.Size)
	if err == nil {
		set.members[upload.SHA256] = newMember(binaries[0], upload.Size)
		err = s.decodeFiles(ctx, set, decoder.Options{CheckOnDemand: true})
	}
	if set.unchecked == nil {
		_ = file.Close() // only read
	}
	return err
}

// checkSoon makes the checked table. If it fails, the first request for rows tries again.
func (s *Store) checkSoon(id string) {
	go func() {
		if _, err := s.load(s.lifetime, id); err != nil && s.lifetime.Err() == nil && !errors.Is(err, ErrNotFound) {
			s.log.Warn("cannot check an upload's CFI; walks check what they reach", "buildId", id, "error", err)
		}
	}()
}

// checkLocked replaces a stated table.
func (s *Store) checkLocked(ctx context.Context, stated *loaded) (*loaded, error) {
	set := &fileSet{id: stated.id, members: stated.unchecked.members}
	err := s.admit(ctx, decoding(set), func(ctx context.Context) error {
		result, err := stated.unchecked.Check(ctx)
		if err == nil {
			set.table, set.warnings = result.Table, result.Warnings
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	l := s.publish(set, stated.unchecked.stored, time.Duration(stated.confirmed.Load()))
	s.saveSummary(ctx, l)
	return l, nil
}
