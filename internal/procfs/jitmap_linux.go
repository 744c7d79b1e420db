package procfs

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/unwindd/unwindd/internal/diskfile"
)

// A JITMap is the file in which a process lists its JIT's functions: /tmp/perf-PID.map, by its own root and
// its own ID. It may be written at any time until the process ends, and a container's /tmp may go with that.
type JITMap struct {
	folder *os.Root
	name   string
	owner  string // the process's user ID
	held   atomic.Pointer[os.File]
}

// FindJITMap returns nil if the process has gone, or has no /tmp.
func FindJITMap(pid uint32) *JITMap {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return nil
	}
	// os.Root keeps a link that the process has made from leading to our own files.
	root, err := os.OpenRoot(fmt.Sprintf("/proc/%d/root", pid))
	if err != nil {
		return nil
	}
	defer root.Close()
	folder, err := root.OpenRoot("tmp")
	if err != nil {
		return nil
	}
	// The last of these IDs is that in the process's own namespace, and the user that its new files get.
	return &JITMap{folder: folder, name: "perf-" + lastField(status, "NSpid:") + ".map", owner: lastField(status, "Uid:")}
}

func lastField(status []byte, key string) string {
	for line := range strings.Lines(string(status)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key {
			return fields[len(fields)-1]
		}
	}
	return ""
}

// Hold opens the map if it is there by now.
func (m *JITMap) Hold() {
	if m.held.Load() == nil {
		file, _ := m.openPresent() // Open reports the cause.
		m.held.Store(file)
	}
}

func (m *JITMap) openPresent() (*os.File, error) {
	file, err := m.folder.OpenFile(m.name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	// Anybody can write to /tmp.
	var stat unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Uid != 0 && fmt.Sprint(stat.Uid) != m.owner {
		file.Close()
		return nil, errors.New("it is not a regular file that belongs to the process's user, or to root")
	}
	return file, nil
}

// Open implements engine.Opener. It prefers the file that is there now, since some tools replace the map.
func (m *JITMap) Open() (*diskfile.File, error) {
	file, err := m.openPresent()
	if err == nil {
		return diskfile.Of(file)
	}
	if held := m.held.Load(); held != nil {
		return Duplicate(held)
	}
	return nil, diskfile.WithoutPath(err)
}

// Duplicate opens a file once more, whatever has become of its path.
func Duplicate(file *os.File) (*diskfile.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return diskfile.Of(os.NewFile(uintptr(fd), file.Name()))
}
