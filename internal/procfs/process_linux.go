package procfs

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/unwindd/unwindd/internal/diskfile"
)

// ReadProcess lists the code that a process has mapped. It does not stop the
// process. If that has exited, the error wraps os.ErrProcessDone.
func ReadProcess(pid int) (*Process, error) {
	p := &Process{PID: pid}
	text, err := p.readMaps()
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ESRCH):
		return nil, exitedError(fmt.Sprintf("there is no process %d", pid))
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w: run as the owner of process %d, or as root", err, pid)
	case err != nil:
		return nil, err
	case len(text) == 0:
		return nil, exitedError(fmt.Sprintf("process %d maps nothing: it has exited, or is a kernel thread", pid))
	}
	if p.Mappings, err = parseCode(string(text)); err != nil {
		return nil, fmt.Errorf("%s: %w", p.Path("maps"), err)
	}
	return p, nil
}

// exitedError is os.ErrProcessDone in other words.
type exitedError string

func (e exitedError) Error() string { return string(e) }
func (exitedError) Unwrap() error   { return os.ErrProcessDone }

// readMaps turns to another thread if the first has exited, since /proc then shows nothing under its ID.
func (p *Process) readMaps() ([]byte, error) {
	text, err := os.ReadFile(p.Path("maps"))
	if err != nil || len(text) > 0 {
		return text, err
	}
	ids, err := ThreadIDs(p.PID)
	for _, id := range ids {
		thread := &Process{PID: id}
		text, _ := os.ReadFile(thread.Path("maps")) // It may have exited too.
		if len(text) > 0 {
			p.PID = id
			return text, nil
		}
	}
	return nil, err
}

// ThreadIDs lists the threads of a process, in order of their start.
func ThreadIDs(pid int) ([]int, error) {
	dir, err := os.Open(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	ids := make([]int, len(names))
	for i, name := range names {
		ids[i], _ = strconv.Atoi(name)
	}
	return ids, err
}

// Open opens the image behind one of p.Images. It is the file that the process
// sees, even in a container, and never a newer one at the same path.
func (p *Process) Open(m Mapping) (*diskfile.File, error) {
	if m.Path == VDSOPath {
		return p.openVDSO(m)
	}
	// map_files leads to the mapped file itself, but only root may follow it.
	f, err := openRegular(hostFiles{}, p.Path(fmt.Sprintf("map_files/%x-%x", m.Start, m.End)))
	if err != nil && !errors.Is(err, errNotRegular) {
		f, err = p.openUnprivileged(m)
	}
	if err != nil {
		return nil, err
	}
	if err := p.checkIsMapped(f, m); err != nil {
		f.Close()
		return nil, err
	}
	return diskfile.Of(f)
}

var errNotRegular = errors.New("it is not a regular file")

// fileSystem is an os.Root, or hostFiles.
type fileSystem interface {
	Stat(name string) (fs.FileInfo, error)
	OpenFile(name string, flag int, mode fs.FileMode) (*os.File, error)
}

type hostFiles struct{}

func (hostFiles) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

func (hostFiles) OpenFile(name string, flag int, mode fs.FileMode) (*os.File, error) {
	return os.OpenFile(name, flag, mode)
}

// openRegular is for names that another process controls. Opening a device can have effects, and a pipe can block.
func openRegular(in fileSystem, name string) (*os.File, error) {
	info, err := in.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errNotRegular
	}
	return in.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// checkIsMapped refuses a file that an upgrade or an exec has put in a mapping's place since p was read.
func (p *Process) checkIsMapped(f *os.File, m Mapping) error {
	stamp, err := StampOf(f)
	if err != nil || stamp.inode == m.Inode {
		return err
	}
	// An overlay file system may number an inode otherwise than the maps file does, so that has the last word.
	now, err := ReadProcess(p.PID)
	if err != nil {
		return err
	}
	// By now the library may be back in the place that another had when it was opened.
	opened, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", f.Fd())) // No name is then no match.
	hasItsName := filepath.Base(strings.TrimSuffix(opened, DeletedSuffix)) == filepath.Base(m.Path)
	if !hasItsName || !slices.Contains(now.Mappings, m) {
		return errors.New("it was replaced or unmapped while the process was being read")
	}
	return nil
}

// StampOf returns the stamp that an open file has now.
func StampOf(f *os.File) (Stamp, error) {
	info, err := f.Stat()
	if err != nil {
		return Stamp{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	device := uint64(stat.Dev) //nolint:unconvert // It has 32 bits on MIPS.
	return Stamp{device: device, inode: stat.Ino, size: stat.Size, changed: stat.Ctim.Nano()}, nil
}

func (p *Process) openUnprivileged(m Mapping) (*os.File, error) {
	if m.Deleted {
		if info, err := os.Stat(p.Path("exe")); err == nil && info.Sys().(*syscall.Stat_t).Ino == m.Inode {
			return os.Open(p.Path("exe"))
		}
		return nil, errors.New("it was deleted or replaced after it was mapped, so only root can read it")
	}
	// The kernel spells paths from our root where it can. So the root of a
	// container reads as "/", while that of a chroot is a prefix of its paths.
	root, err := os.Readlink(p.Path("root"))
	if err != nil {
		return nil, err
	}
	inside, err := filepath.Rel(root, m.Path)
	if err != nil || !filepath.IsLocal(inside) {
		return openRegular(hostFiles{}, m.Path) // mapped before the chroot
	}
	own, err := os.OpenRoot(p.Path("root"))
	if err != nil {
		return nil, err
	}
	defer own.Close()
	return openRegular(own, inside)
}

func (p *Process) openVDSO(m Mapping) (*diskfile.File, error) {
	vdso, err := p.readMemory(m)
	if errors.Is(err, fs.ErrPermission) {
		// Yama keeps users out of the memory even of their own processes, but
		// the kernel gives every process of one ABI the same vDSO.
		if own, ownErr := OwnVDSO(); ownErr == nil && p.hasABIOf(own) {
			return own, nil
		}
	}
	return vdso, err
}

// OwnVDSO returns this process's vDSO.
func OwnVDSO() (*diskfile.File, error) {
	self, err := ReadProcess(os.Getpid())
	if err != nil {
		return nil, err
	}
	for _, m := range self.Mappings {
		if m.Path == VDSOPath {
			return self.readMemory(m)
		}
	}
	return nil, fs.ErrNotExist
}

func (p *Process) hasABIOf(image io.ReaderAt) bool {
	other, err := elf.NewFile(image)
	if err != nil {
		return false
	}
	exe, err := elf.Open(p.Path("exe"))
	if err != nil {
		return false
	}
	defer exe.Close()
	return exe.Class == other.Class && exe.Machine == other.Machine
}

func (p *Process) readMemory(m Mapping) (*diskfile.File, error) {
	mem, err := os.Open(p.Path("mem"))
	if err != nil {
		return nil, err
	}
	defer mem.Close()
	data := make([]byte, m.End-m.Start)
	_, err = mem.ReadAt(data, int64(m.Start))
	return diskfile.InMemory(data), err
}
