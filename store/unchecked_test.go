package store

import (
	"bytes"
	"context"
	"runtime"
	"testing"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/fixture"
)

// uncheckedStore holds back every check until release is called.
func uncheckedStore(t *testing.T) (s *testStore, release func()) {
	if runtime.GOOS == "windows" {
		t.Skip("every upload is checked at once")
	}
	s = newStore(t)
	released, release := context.WithCancel(context.Background())
	s.largestQuickCheck = 0
	s.decode = func(ctx context.Context, files []*decoder.Binary, opts decoder.Options) (*decoder.Result, error) {
		result, err := decoder.Decode(ctx, files, opts)
		if err == nil && result.Check != nil {
			check := result.Check
			result.Check = func(ctx context.Context) (*decoder.Result, error) {
				select {
				case <-released.Done():
					return check(ctx)
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}
		}
		return result, err
	}
	return s, release
}

func TestNobodyGetsAWrongRowWhileTheCheckIsUnderWay(t *testing.T) {
	s, release := uncheckedStore(t)
	file := fixture.Read(t, "analysis/faults.so")
	right, err := table.Open(decoded(t, file))
	must(t, err)
	early := s.put(file, PutOptions{})

	stated, repair, err := s.TableToWalk(t.Context(), early.BuildID)
	must(t, err)
	if repair == nil || bytes.Equal(stated.Bytes(), right.Bytes()) {
		t.Fatal("the upload has waited for the check")
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = s.Table(impatient, early.BuildID)
	wantError(t, err, context.Canceled)

	release()
	s.wantTable(early.BuildID, file)
	for row := range right.Rows(0) { // A walk that began earlier goes on with the stated table.
		equal(t, "rules", repair(row.Start, stated.RulesAt(row.Start)).Text(right.Arch()), row.Text(right.Arch()))
	}
	equal(t, "checksum", s.get(early.BuildID).TableChecksum, right.Checksum())
	_, stillNeeded, err := s.TableToWalk(t.Context(), early.BuildID)
	must(t, err)
	equal(t, "a repair is needed", stillNeeded != nil, false)

	s = s.reopen()
	s.wantTable(early.BuildID, file)
	s.wantDecodes(0)
}

func TestAStatedTableDoesNotOutlastTheStore(t *testing.T) {
	s, release := uncheckedStore(t)
	defer release()
	file := fixture.Read(t, "analysis/faults.so")
	id := s.put(file, PutOptions{}).BuildID
	s = s.reopen()
	right, err := table.Open(decoded(t, file))
	must(t, err)
	listed, _, err := s.List(t.Context(), 0, "")
	must(t, err)
	equal(t, "the checksum in a list", listed[0].TableChecksum, right.Checksum())
	s.wantTable(id, file)
}
