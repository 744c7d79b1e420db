//go:build linux && (amd64 || arm64)

package sampler

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"time"
	"weak"

	"golang.org/x/sys/unix"

	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/procfs"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// heldFiles opens each mapped file once. Mappings of the same content get the same heldFile, and so share
// a table. The garbage collector closes a file when no record and no binary refers to it any longer.
type heldFiles struct {
	byInode map[inodeKey]weak.Pointer[heldFile]
	// byStatus finds a file that containers share, though each one's overlay shows it on a device of its own.
	byStatus map[fileStatus]weak.Pointer[heldFile]
	vdso32   engine.Opener
}

type inodeKey struct {
	major, minor      uint32
	inode, generation uint64
}

type fileStatus struct {
	path              string
	inode             uint64
	size              int64
	modified, changed unix.Timespec
}

type heldFile struct {
	file   *os.File
	status fileStatus
}

func newHeldFiles() *heldFiles {
	return &heldFiles{byInode: map[inodeKey]weak.Pointer[heldFile]{}, byStatus: map[fileStatus]weak.Pointer[heldFile]{}}
}

// hold returns nil if the file is out of reach. pids has the mapping's process, and then its ancestors.
func (fs *heldFiles) hold(m *perfdata.Mapping, pids []uint32) *heldFile {
	key := inodeKey{m.Major, m.Minor, m.Inode, m.Generation}
	if held := fs.byInode[key].Value(); held != nil && !held.isOverwritten() {
		return held
	}
	file, stat := openMapped(m, pids)
	if file == nil {
		return nil
	}
	status := fileStatus{m.Path, stat.Ino, stat.Size, stat.Mtim, stat.Ctim}
	held := fs.byStatus[status].Value()
	if held == nil {
		held = &heldFile{file, status}
	} else {
		file.Close()
	}
	fs.byInode[key], fs.byStatus[status] = weak.Make(held), weak.Make(held)
	return held
}

// openMapped falls back on the roots of the ancestors, for a process that has gone already.
func openMapped(m *perfdata.Mapping, pids []uint32) (*os.File, *unix.Stat_t) {
	mapping := procfs.Mapping{Start: m.Start, End: m.End, FileOffset: m.FileOffset, Device: fmt.Sprintf("%02x:%02x", m.Major, m.Minor), Inode: m.Inode}
	mapping.Path, mapping.Deleted = strings.CutSuffix(m.Path, procfs.DeletedSuffix)
	for i, pid := range append(pids, uint32(os.Getpid())) {
		// Only while the first thread lives does /proc show the process under its own ID.
		process := &procfs.Process{PID: int(pid)}
		opened, err := process.Open(mapping)
		if err != nil && i == 0 {
			opened, err = openThroughAnyThread(int(pid), mapping)
		}
		if err != nil {
			continue
		}
		var stat unix.Stat_t
		err = unix.Fstat(int(opened.OS.Fd()), &stat)
		// A file that took the place of the mapped one may have its number too. Then it has changed just now.
		isSurelyMapped := stat.Dev == unix.Mkdev(m.Major, m.Minor) && stat.Ino == m.Inode && time.Since(time.Unix(stat.Ctim.Unix())) > time.Second
		if err == nil && (i == 0 || isSurelyMapped) {
			return opened.OS, &stat
		}
		opened.Close()
	}
	return nil, nil
}

func openThroughAnyThread(pid int, m procfs.Mapping) (*diskfile.File, error) {
	process, err := procfs.ReadProcess(pid)
	if err != nil {
		return nil, err
	}
	return process.Open(m)
}

// vdsoOf32BitProcess returns nil for any other, whose vDSO is the same as this process's.
func (fs *heldFiles) vdsoOf32BitProcess(m *perfdata.Mapping, pid uint32) engine.Opener {
	if m.End > 1<<32 {
		return nil
	}
	if fs.vdso32 == nil {
		process := &procfs.Process{PID: int(pid)}
		content, err := process.Open(procfs.Mapping{Start: m.Start, End: m.End, Path: m.Path})
		if err == nil {
			fs.vdso32 = heldMemory{content}
		}
	}
	return fs.vdso32
}

type heldMemory struct{ content *diskfile.File }

// Open implements engine.Opener. Content in memory is not closed, so all can share it.
func (h heldMemory) Open() (*diskfile.File, error) { return h.content, nil }

func (fs *heldFiles) prune() {
	maps.DeleteFunc(fs.byInode, func(_ inodeKey, held weak.Pointer[heldFile]) bool { return held.Value() == nil })
	maps.DeleteFunc(fs.byStatus, func(_ fileStatus, held weak.Pointer[heldFile]) bool { return held.Value() == nil })
}

// isOverwritten goes by the date. A build ID would not do: two builds that differ only in their names have the same.
func (h *heldFile) isOverwritten() bool {
	var stat unix.Stat_t
	return unix.Fstat(int(h.file.Fd()), &stat) != nil || stat.Size != h.status.size || stat.Mtim != h.status.modified
}

// Open implements engine.Opener.
func (h *heldFile) Open() (*diskfile.File, error) {
	if h.isOverwritten() {
		return nil, fmt.Errorf("%s has been overwritten or touched since it ran", h.status.path)
	}
	return procfs.Duplicate(h.file)
}

// A growingFile is one that its process goes on writing.
type growingFile struct{ file *os.File }

// Open implements engine.Opener.
func (g growingFile) Open() (*diskfile.File, error) { return procfs.Duplicate(g.file) }
