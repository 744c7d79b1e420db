package decoder

import (
	"context"
	"errors"

	"github.com/unwindd/unwindd/internal/verify"
)

// Report is where a binary's unwind information disagrees with its code, or is missing.
type Report = verify.Report

// Verify checks the unwind information in the files of one build against their
// instructions. The error wraps table.ErrUnsupported if none of them has the
// code, or if its architecture cannot be analysed.
func Verify(ctx context.Context, binaries []*Binary) (*Report, error) {
	if len(binaries) == 0 {
		return nil, errors.New("there is no file to verify")
	}
	files := richestFirst(binaries)
	stated, err := merge(ctx, files, func(f format) bool { return !f.fromCode })
	if err != nil {
		return nil, err
	}
	report, err := verify.Check(ctx, files, stated)
	if err != nil {
		return nil, err
	}
	report.Warnings = distinct(stated.Warnings())
	return report, nil
}
