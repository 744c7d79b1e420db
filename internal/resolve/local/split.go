package local

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/internal/symbols/dwarf"
)

// splitFinder looks for a build's split DWARF. A program can have thousands of
// .dwo files, so each is open only while it is used.
type splitFinder struct {
	build *Build
	// visit, unless it is nil, is shown each file that has been found.
	visit func(*File)
}

// Packages implements symbols.SplitFinder.
func (s splitFinder) Packages(ctx context.Context, ids []uint64, use func(*objfile.File) error) error {
	var paths []string
	for _, given := range s.build.finder.given {
		if buildid.CountShared(given.splitUnits, ids) > 0 {
			paths = append(paths, given.path)
		}
	}
	for _, file := range s.build.Files {
		if file.IsInMemory() {
			continue
		}
		program := strings.TrimSuffix(file.Path, ".debug")
		paths = append(paths, file.Path+".dwp", program+".dwp")
		for _, dir := range s.build.debugDirs(file) {
			paths = append(paths, filepath.Join(dir, filepath.Base(realPath(program))+".dwp"))
		}
	}
	return s.each(ctx, paths, ids, use)
}

// debugDirs returns the folder that a file is in, and its counterpart among the installed debug files.
func (b *Build) debugDirs(file *File) []string {
	dir := realDir(file.Path)
	if b.finder.DebugDir == "" {
		return []string{dir}
	}
	return []string{dir, b.finder.underDebugDir(dir)}
}

// Unit implements symbols.SplitFinder.
func (s splitFinder) Unit(ctx context.Context, skeleton dwarf.Skeleton, use func(*objfile.File) error) error {
	f := s.build.finder
	paths := slices.Clone(f.givenUnits[skeleton.ID])
	named := filepath.FromSlash(skeleton.Name)
	written := named
	if !filepath.IsAbs(named) {
		written = filepath.Join(skeleton.Directory, named)
	}
	var sought []string
	for _, file := range s.build.Files {
		if file.IsInMemory() {
			continue
		}
		// On Windows, opening a path that starts with two slashes would call another machine.
		if !strings.HasPrefix(filepath.ToSlash(written), "//") {
			sought = append(sought, filepath.Join(f.Root, written), written)
		}
		if s.build.processRoot != "" {
			sought = append(sought, filepath.Join(s.build.processRoot, written))
		}
		dir := realDir(file.Path)
		sought = append(sought, filepath.Join(dir, written), filepath.Join(dir, named), filepath.Join(dir, filepath.Base(named)))
	}
	if filepath.IsAbs(written) && s.build.predates(written) {
		recompiled := realPath(written)
		sought = slices.DeleteFunc(sought, func(path string) bool { return realPath(path) == recompiled })
	}
	return s.each(ctx, append(paths, sought...), []uint64{skeleton.ID}, use)
}

// predates reports whether a file was written after all of the build's. A compiler writes before
// the linker does, so such a .dwo is of a later build. Clang gives it the same ID if only lines have moved.
func (b *Build) predates(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !slices.ContainsFunc(b.Files, func(f *File) bool { return !f.status.modified.Before(info.ModTime()) })
}

// each uses once each of the files at the paths that has any of the units.
func (s splitFinder) each(ctx context.Context, paths []string, ids []uint64, use func(*objfile.File) error) error {
	for i, path := range paths {
		paths[i] = realPath(path)
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		files, err := s.build.finder.openPath(ctx, path)
		if err != nil {
			continue
		}
		file := files[0]
		if file.Object.CountSplitUnits(ids) > 0 {
			if s.visit != nil {
				s.visit(file)
			}
			err = use(file.Object)
		}
		file.close()
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// VisitSplitFiles shows visit the build's .dwp and .dwo files. Each is open only during the call.
func (b *Build) VisitSplitFiles(ctx context.Context, visit func(*File)) error {
	for _, file := range b.Files {
		err := symbols.FindSplitFiles(ctx, file.Object, splitFinder{b, visit})
		if err != nil {
			return err
		}
	}
	return nil
}
