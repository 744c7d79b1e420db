package local

import (
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/resolve/symbolserver"
)

// A Build is the files of one build: the binary, and those that describe it.
type Build struct {
	// ID is the one that the files were sought by, if any.
	ID    string
	Files []*File
	// Supplement has the debug information that dwz moved out of one of the files. Complete sets it.
	Supplement *File
	// Warning says why the file to unwind with is lacking.
	Warning string
	// IsAmbiguous says that there are no files because a name did not tell which.
	IsAmbiguous bool

	isUnconfirmed bool // as in engine.Module

	finder      *Finder
	wanted      symbolserver.Binary // what other servers are asked for
	processRoot string              // of a process that still runs, and may have debug files of its own
	completed   sync.Once
	fetch       func(context.Context) // downloads the file to unwind with; nil unless that is lacking and may be had
}

// Binaries returns the files as the decoder takes them.
func (b *Build) Binaries() (binaries []*decoder.Binary) {
	for _, file := range b.Files {
		binaries = append(binaries, file.Binary)
	}
	return binaries
}

func (b *Build) objects() (objects []*objfile.File) {
	for _, file := range b.Files {
		objects = append(objects, file.Object)
	}
	return objects
}

func (b *Build) hasUnwind() bool {
	return slices.ContainsFunc(b.Files, func(file *File) bool { return file.MayUnwind() })
}

func (b *Build) hasDebugInfo() bool {
	return slices.ContainsFunc(b.Files, func(file *File) bool { return file.HasDebugInfo })
}

// add leaves out nil, a file that it has, and one that cannot be of the same build as the others.
func (b *Build) add(file *File) {
	rulesOut := func(other *File) bool {
		return other.Path == file.Path || decoder.Compatible(other.Binary, file.Binary) != nil
	}
	switch {
	case file == nil:
	case slices.ContainsFunc(b.Files, rulesOut):
		b.finder.release(file)
	default:
		b.Files = append(b.Files, file)
	}
}

func (b *Build) close() {
	for _, file := range b.Files {
		b.finder.release(file)
	}
	b.finder.release(b.Supplement)
}

// checkUnchanged is called after the files have been read. In a long run, one may have been overwritten since it was opened.
func (b *Build) checkUnchanged() error {
	for _, file := range b.Files {
		if file.isOverwritten() {
			return fmt.Errorf("%s has been overwritten or touched since it ran", file.Path)
		}
	}
	return nil
}

// addOthers adds the files that were given or are installed for an ID, and the one that the binary links to.
func (b *Build) addOthers(ctx context.Context, id string, a *arch.Arch) {
	if id == "" {
		return
	}
	f := b.finder
	isOfBuild := func(file *File) bool { return hasID(file.Binary, id) }
	hadBinary := len(b.Files) > 0
	for _, path := range f.givenWithID(id) {
		if !slices.ContainsFunc(b.Files, func(file *File) bool { return file.Path == path }) {
			b.add(f.first(ctx, []string{path}, a, isOfBuild))
		}
	}
	if !b.hasDebugInfo() {
		b.add(f.first(ctx, f.installed(id), a, isOfBuild))
	}
	if !b.hasDebugInfo() && (hadBinary || b.hasUnwind()) {
		b.add(f.linkedDebugFile(ctx, b.Files[0]))
	}
	if !b.hasDebugInfo() && b.processRoot != "" {
		name, _ := debugLink(b.Files[0].Object)
		inside := []string{ByBuildID(b.processRoot+SystemDebugDir, id) + ".debug"}
		if dir := filepath.Join(b.processRoot, filepath.Dir(b.Files[0].Path)); name != "" {
			inside = append(inside, filepath.Join(dir, name), filepath.Join(dir, ".debug", name))
		}
		b.add(f.first(ctx, inside, a, isOfBuild))
	}
}

func (f *Finder) givenWithID(id string) (paths []string) {
	for _, given := range f.given {
		if slices.ContainsFunc(given.binaries, func(b *decoder.Binary) bool { return hasID(b, id) }) {
			paths = append(paths, given.path)
		}
	}
	return paths
}

// installed returns where a package or perf puts the debug file or supplement with this ID.
func (f *Finder) installed(id string) (paths []string) {
	if entry := ByBuildID(f.DebugDir, id); entry != "" {
		paths = []string{filepath.Join(f.Root, entry) + ".debug", entry + ".debug"}
	}
	if entry := ByBuildID(f.PerfCache, id); entry != "" {
		paths = append(paths, filepath.Join(entry, "debug"))
	}
	return paths
}

// linkedDebugFile looks where gdb does for the file that .gnu_debuglink names.
func (f *Finder) linkedDebugFile(ctx context.Context, binary *File) *File {
	if binary.IsInMemory() {
		return nil
	}
	name, sum := debugLink(binary.Object)
	paths := []string{binary.Path + ".debug"}
	if name != "" {
		dir := realDir(binary.Path)
		paths = append(paths, filepath.Join(dir, name), filepath.Join(dir, ".debug", name))
		if f.DebugDir != "" {
			paths = append(paths, filepath.Join(f.underDebugDir(dir), name))
		}
		for _, given := range f.given {
			if filepath.Base(given.path) == name {
				paths = append(paths, given.path)
			}
		}
	}
	return f.first(ctx, paths, binary.Arch, func(debug *File) bool {
		isRicher := debug.HasDebugInfo || debug.HasSymbols && !binary.HasSymbols
		if !isRicher || debug.Object.BuildID != binary.Object.BuildID {
			return false
		}
		return !binary.ContentID || name != "" && hasChecksum(debug, sum)
	})
}

// underDebugDir returns the folder where a package puts the debug files of the binaries in dir.
func (f *Finder) underDebugDir(dir string) string {
	root, _ := filepath.Abs(f.Root + "/") // It fails only without a working folder.
	return filepath.Join(f.Root, f.DebugDir, strings.TrimPrefix(dir, root))
}

// debugLink reads .gnu_debuglink: a file's name, padding to 4 bytes, and the file's CRC-32.
func debugLink(f *objfile.File) (name string, sum uint32) {
	section := f.Section(".gnu_debuglink")
	if section == nil {
		return "", 0
	}
	data, _ := section.Data() // Without it there is no name.
	c := f.Cursor(section.Name, data)
	name = c.CString()
	c.Skip(uint64(-c.Offset() & 3))
	sum = c.U32()
	if c.Err() != nil || name != filepath.Base(name) {
		return "", 0
	}
	return name, sum
}

func hasChecksum(file *File, want uint32) bool {
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, io.NewSectionReader(file.Content, 0, file.Content.Size()))
	return err == nil && sum.Sum32() == want
}

// realDir returns the folder that a file is in once links are followed.
func realDir(path string) string { return filepath.Dir(realPath(path)) }

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	path, _ = filepath.Abs(path) // It fails only without a working folder.
	return path
}

// Complete adds what may have to be downloaded, and so is left until the binary
// proves to be needed: the debug file, and its supplement.
func (b *Build) Complete(ctx context.Context) {
	b.completed.Do(func() {
		if len(b.Files) > 0 && !b.hasDebugInfo() && !b.Files[0].ContentID {
			wanted := b.wanted
			wanted.ID, wanted.OS, wanted.Name = b.Files[0].BuildID, b.Files[0].OS, cmp.Or(wanted.Name, b.Files[0].Path)
			b.add(b.finder.download(ctx, wanted, b.Files[0].Arch, debugFile))
		}
		for _, file := range b.Files {
			if b.Supplement == nil {
				b.Supplement = b.finder.supplementOf(ctx, file)
			}
		}
	})
}

func (f *Finder) supplementOf(ctx context.Context, debug *File) *File {
	id, named, err := debug.Object.Supplement()
	if id == "" || err != nil {
		return nil
	}
	paths := append(f.givenWithID(id), f.installed(id)...)
	if filepath.IsAbs(named) {
		paths = append(paths, filepath.Join(f.Root, named), named)
	} else {
		paths = append(paths, filepath.Join(realDir(debug.Path), named))
	}
	if found := f.first(ctx, paths, debug.Arch, func(file *File) bool { return file.BuildID == id }); found != nil {
		return found
	}
	return f.download(ctx, symbolserver.Binary{ID: id}, debug.Arch, debugFile)
}

// interpreter returns the dynamic linker that a program names, or "".
func interpreter(program *objfile.File) string {
	if program.ELF == nil {
		return ""
	}
	for _, p := range program.ELF.Progs {
		if p.Type == elf.PT_INTERP {
			const maxPath = 4096
			path, _ := io.ReadAll(io.LimitReader(p.Open(), maxPath)) // A part of it leads to no file.
			return strings.TrimRight(string(path), "\x00")
		}
	}
	return ""
}
