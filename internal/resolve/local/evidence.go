package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
)

// This file decides whether a file is the one that ran.

// origin is how a candidate was come by.
type origin int

const (
	fromMemory        origin = iota // the reference holds the whole file
	fromProcess                     // a running process has it mapped
	fromUser                        // it was named on the command line, or is under the root that was
	fromPath                        // it is at the path that the process knew
	fromConfirmedPath               // it is in the archive at that path, and the user has named a file of its build
	fromSearch                      // it has the name that the process knew, in a folder of libraries
	fromCache                       // it is filed under the build ID
)

// explainsLack reports whether users would expect such a file to be used, and so want to hear why it is not.
func (o origin) explainsLack() bool { return o != fromMemory && o != fromSearch && o != fromCache }

var (
	errReplaced = errors.New("the file there is not the one that ran: it has been replaced, or the process had files of its own")
	errChanged  = errors.New("the file there has changed since it ran")
)

// checkEvidence returns an error unless the file may be taken for the module.
func checkEvidence(ref *engine.ModuleRef, from origin, file *File) error {
	switch {
	case ref.BuildID != "" && !hasID(file.Binary, ref.BuildID):
		return fmt.Errorf("the file there is of another build: its ID is %s", file.BuildID)
	case ref.WrongID != "" && hasID(file.Binary, ref.WrongID):
		return errReplaced
	case ref.BuildID != "", from == fromMemory:
		return nil
	case !file.HasCode:
		return errors.New("the file there has no code")
	case from == fromProcess && !file.status.mayBe(ref.Inode):
		return errReplaced
	case from == fromProcess && isTooLate(ref, file.status.modified):
		return errChanged
	case from == fromProcess:
		return nil
	}
	likeness := engine.Inconclusive
	if ref.Compare != nil {
		likeness = ref.Compare(file.Content, file.member.Offset)
	}
	switch {
	case likeness == engine.Different:
		return errors.New("it is not the file that the process loaded: its layout or its bytes differ")
	case from == fromUser:
		return nil
	case ref.Inode != nil && !file.status.is(ref.Inode):
		return errReplaced
	case ref.Inode != nil && isTooLate(ref, file.status.changed):
		return errChanged
	case ref.Inode == nil && likeness != engine.Same && from != fromConfirmedPath:
		return errors.New("nothing shows that the file there is the one that ran")
	case ref.Inode == nil && ref.IsDeleted:
		return errReplaced
	case isTooLate(ref, file.status.modified):
		return errChanged
	}
	return nil
}

func isTooLate(ref *engine.ModuleRef, changed time.Time) bool {
	return ref.IsTooLate != nil && ref.IsTooLate(changed)
}

// trustedID returns the ID that a reference's file can be sought by, or "". Perf reads an ID from whatever
// is at a path when it ends, so that one counts unless this machine or the recording shows it to be another file's.
func (f *Finder) trustedID(ctx context.Context, ref *engine.ModuleRef) (id string, isUnconfirmed bool) {
	if ref.BuildID != "" || ref.LaterID == "" {
		return ref.BuildID, false
	}
	likeness := f.compareLaterFile(ctx, ref)
	if likeness == engine.Different || likeness == engine.Inconclusive && f.recordingDeniesLaterID(ref) {
		return "", false
	}
	return ref.LaterID, likeness == engine.Inconclusive
}

// compareLaterFile tells whether the file whose ID perf read is the one that was mapped, if it is still at its path.
func (f *Finder) compareLaterFile(ctx context.Context, ref *engine.ModuleRef) engine.Likeness {
	if ref.Inode == nil || ref.Recorded.IsZero() || f.Root != "" {
		return engine.Inconclusive
	}
	files, err := openPath(ctx, ref.Path)
	if err != nil {
		return engine.Inconclusive
	}
	defer files[0].close()
	f.excuseLinking(files[0])
	status := files[0].status
	// File systems count time in ticks, and perf's last write may fall in the same one as the change.
	switch {
	case !hasID(files[0].Binary, ref.LaterID):
	case status.is(ref.Inode) && isTooLate(ref, status.modified) && !status.modified.After(ref.Recorded):
		return engine.Different // It was overwritten during the recording.
	case status.is(ref.Inode):
		return engine.Same
	case !status.changed.After(ref.Recorded):
		return engine.Different // It was there when perf ended, but is not what was mapped.
	}
	return engine.Inconclusive
}

// recordingDeniesLaterID needs nothing of the recording's machine but perf's copy of the file that it read.
func (f *Finder) recordingDeniesLaterID(ref *engine.ModuleRef) bool {
	if f.PerfCache != "" && ref.Compare != nil {
		copied, err := diskfile.Open(filepath.Join(f.PerfCache, ref.Path, ref.LaterID, "elf"))
		if err == nil {
			defer copied.Close()
			if ref.Compare(copied, 0) == engine.Different {
				return true
			}
		}
	}
	return ref.IsLastAtPath != nil && !ref.IsLastAtPath()
}

// excuseLinking forgets the change that perf makes to a file by linking it into its cache.
func (f *Finder) excuseLinking(file *File) {
	entry := ByBuildID(f.PerfCache, file.BuildID[:min(len(file.BuildID), perfDigits)])
	cached, err := os.Stat(filepath.Join(entry, "elf"))
	if entry != "" && err == nil && os.SameFile(cached, file.status.info) {
		file.status.changed = file.status.modified
	}
}

// perfDigits is as much of an ID as perf keeps.
const perfDigits = 40

// hasID reports whether a binary is of the build with this ID or alias. A weak ID must have been replaced.
func hasID(b *decoder.Binary, id string) bool {
	return b.BuildID == id || b.BuildID == buildid.WithAge(id) || buildid.IsAmong(id, b.Aliases) && !hasWeakID(b, id) ||
		b.PartialID && b.BuildID == buildid.BreakpadOf(id) ||
		len(id) == perfDigits && strings.HasPrefix(b.BuildID, id)
}
