package store

import (
	"context"

	"github.com/unwindd/unwindd/decoder"
)

// Verify checks a binary's unwind information against its code, as
// [decoder.Verify] does. The result is not cached.
func (s *Store) Verify(ctx context.Context, buildID string) (*decoder.Report, error) {
	id, err := s.resolve(ctx, buildID)
	if err != nil {
		return nil, err
	}
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	set, err := s.openStored(ctx, id)
	unlock() // the open files do not change, and queries need not wait
	if err != nil {
		return nil, err
	}
	defer set.close()
	var report *decoder.Report
	err = s.admit(ctx, "verifying", set, func(ctx context.Context) (err error) {
		report, err = decoder.Verify(ctx, set.binaries())
		return err
	})
	if err != nil {
		return nil, err
	}
	report.Warnings = append(set.warnings, report.Warnings...)
	return report, nil
}
