package symbols

import (
	"context"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"github.com/unwindd/unwindd/internal/objfile"
)

// Local finds the debug files of a binary on this machine, as gdb does.
type Local struct {
	// DebugDir is the root of installed debug files, such as /usr/lib/debug. It may be empty.
	DebugDir string
	// AlsoAt lists other places for the debug file.
	AlsoAt []string

	open []*os.File
}

// Build indexes f, which was read from path, with its debug file and supplement.
// It also reports whether it had debug information.
func (l *Local) Build(ctx context.Context, f *objfile.File, path string, addresses []uint64) (result *Result, hadDebugInfo bool, err error) {
	defer l.closeAll()
	files := []*objfile.File{f}
	if !f.HasDebugInfo {
		if debug, at := l.findDebugFile(f, path); debug != nil {
			files, path = append(files, debug), at
		}
	}
	result, err = Build(ctx, files, Options{Addresses: addresses, Supplement: func(id, named string) (*objfile.File, error) {
		found, _ := l.first([]string{l.Installed(id), SupplementPath(path, named)}, func(other *objfile.File) bool { return other.BuildID == id })
		return found, nil
	}})
	return result, files[len(files)-1].HasDebugInfo, err
}

// SupplementPath returns what the debug file at path means by the name that it gives its supplement.
func SupplementPath(path, named string) string {
	if filepath.IsAbs(named) {
		return named
	}
	return filepath.Join(realDir(path), named)
}

// DebugPath returns where the debug file of f is, or "".
func (l *Local) DebugPath(f *objfile.File, path string) string {
	defer l.closeAll()
	_, at := l.findDebugFile(f, path)
	return at
}

func (l *Local) closeAll() {
	for _, file := range l.open {
		_ = file.Close() // only read
	}
	l.open = nil
}

func (l *Local) findDebugFile(f *objfile.File, path string) (*objfile.File, string) {
	places := append([]string{l.Installed(f.BuildID)}, l.AlsoAt...)
	name, sum := debugLink(f)
	if dir := realDir(path); name != "" {
		places = append(places, filepath.Join(dir, name), filepath.Join(dir, ".debug", name))
		if l.DebugDir != "" {
			places = append(places, filepath.Join(l.DebugDir, dir, name))
		}
	}
	return l.first(places, func(debug *objfile.File) bool {
		if debug.BuildID != f.BuildID || !debug.HasDebugInfo && (!debug.HasSymbols || f.HasSymbols) {
			return false
		}
		return f.BuildID != "" || name != "" && hasChecksum(debug, sum)
	})
}

// debugLink reads .gnu_debuglink: a file's name, padding to 4 bytes, and the file's CRC-32.
func debugLink(f *objfile.File) (name string, sum uint32) {
	section := f.Section(".gnu_debuglink")
	if section == nil {
		return "", 0
	}
	data, _ := section.Data() // then there is no name
	c := f.Cursor(section.Name, data)
	name = c.CString()
	c.Skip(uint64(-c.Offset() & 3))
	if sum = c.U32(); c.Err() != nil || name != filepath.Base(name) {
		return "", 0
	}
	return name, sum
}

func hasChecksum(f *objfile.File, want uint32) bool {
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, io.NewSectionReader(f.Contents(), 0, f.Size()))
	return err == nil && sum.Sum32() == want
}

// Installed returns where a package puts the debug file or supplement with this ID.
func (l *Local) Installed(id string) string {
	if l.DebugDir == "" || len(id) < 3 {
		return ""
	}
	return filepath.Join(l.DebugDir, ".build-id", id[:2], id[2:]+".debug")
}

// realDir returns the folder that a file is in once links are followed.
func realDir(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	dir, _ := filepath.Abs(filepath.Dir(path)) // empty without a working folder, where no relative path leads anywhere
	return dir
}

// first returns the first wanted file and its path. It opens no pipe or device, which could block.
func (l *Local) first(paths []string, wanted func(*objfile.File) bool) (*objfile.File, string) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		l.open = append(l.open, file)
		if found, err := objfile.Open(file, info.Size()); err == nil && wanted(found[0]) {
			return found[0], path
		}
	}
	return nil, ""
}
