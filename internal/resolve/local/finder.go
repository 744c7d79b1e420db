// Package local finds binaries and their debug files on this machine, and
// decodes them here. Every command looks for files through its Finder.
package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/procfs"
	"github.com/unwindd/unwindd/internal/resolve/symbolserver"
	"github.com/unwindd/unwindd/internal/sources"
)

// SystemDebugDir is where packages install debug files.
const SystemDebugDir = "/usr/lib/debug"

// A Finder looks in the places that its fields name; any may be unset. Once the
// files have been added, it is safe for concurrent use. Those that it finds stay open until Close.
type Finder struct {
	// Root stands for the / of the machine that the samples are from.
	Root string
	// DebugDir has the installed debug files, both here and under Root.
	DebugDir string
	// PerfCache is the folder where perf keeps copies by build ID.
	PerfCache string
	Downloads *Downloads
	// Sources has the source files that neither a binary nor a bundle does.
	Sources *sources.Tree
	// IsLive is for the recorder. Unless a table is very large, its wrong rows are repaired as it is decoded,
	// since the kernel cannot ask for that row by row. And no warning asks for a file on the command line.
	IsLive bool
	// LeaveMangled is that of symbols.Options.
	LeaveMangled bool

	given      []givenFile
	givenNames engine.FileNames
	givenUnits map[uint64][]string // the paths of .dwo files, by DWO ID

	givenArchives []string
	unpacked      map[string]unpackedFile
	closeArchives []func()

	mu        sync.Mutex
	opened    []*File
	processes map[int]*procfs.Process
	search    librarySearch
}

// givenFile is one that the user has named, alone or by its folder.
type givenFile struct {
	path       string
	binaries   []*decoder.Binary // only their IDs are of use, as the file is closed
	soname     string
	isSingle   bool
	splitUnits []uint64 // of a .dwp file
}

// Add offers a file for any module that it fits. One that the user has named by
// itself may be an archive, and may also stand for a program without a build ID.
func (f *Finder) Add(ctx context.Context, path string, isSingle bool) error {
	if !isSingle { // Unpacking a folder's archives could take far longer than the job.
		return f.add(ctx, path, false)
	}
	return f.eachNamed(ctx, path, func(path string, isMember bool) error { return f.add(ctx, path, !isMember) })
}

func (f *Finder) add(ctx context.Context, path string, isSingle bool) error {
	files, err := f.openPath(ctx, path)
	if err != nil {
		return err
	}
	defer files[0].close()
	units := files[0].Object.SplitUnits
	if len(units) == 1 {
		if f.givenUnits == nil {
			f.givenUnits = map[uint64][]string{}
		}
		f.givenUnits[units[0]] = append(f.givenUnits[units[0]], path)
		return nil
	}
	given := givenFile{path: path, soname: files[0].Name, isSingle: isSingle && len(units) == 0, splitUnits: units}
	for _, file := range files {
		given.binaries = append(given.binaries, &decoder.Binary{BuildID: file.BuildID, Aliases: file.Aliases, ContentID: file.ContentID, PartialID: file.PartialID, HasCode: file.HasCode})
		if standsForBuild(file.ContentID, file.HasCode) {
			f.givenNames.Add(path, file.BuildID, file.Arch)
		}
	}
	f.given = append(f.given, given)
	return nil
}

// Close ends the use of every Build and Module.
func (f *Finder) Close() {
	for _, file := range f.opened {
		file.close()
	}
	for _, closeArchive := range f.closeArchives {
		closeArchive()
	}
}

// Resolve implements engine.Resolver.
func (f *Finder) Resolve(ctx context.Context, ref *engine.ModuleRef) (*engine.Module, error) {
	build := f.FindHere(ctx, ref)
	m := build.Module()
	if ref.Path == "" && len(build.Files) > 0 {
		m.Name = filepath.Base(build.Files[0].Path)
	}
	return m, ctx.Err()
}

// Open returns a Build for each binary in a file that the user has named.
func (f *Finder) Open(ctx context.Context, path string) (builds []*Build, err error) {
	err = f.eachNamed(ctx, path, func(path string, _ bool) error {
		files, err := f.openPath(ctx, path)
		for _, file := range files {
			f.keep(file)
			build := &Build{finder: f, Files: []*File{file}}
			build.addOthers(ctx, file.BuildID, file.Arch)
			builds = append(builds, build)
		}
		return err
	})
	return builds, err
}

// Find is FindHere, and downloads a binary that is not here.
func (f *Finder) Find(ctx context.Context, ref *engine.ModuleRef) *Build {
	build := f.FindHere(ctx, ref)
	if build.fetch == nil {
		return build
	}
	build.fetch(ctx)
	return f.FindHere(ctx, ref)
}

// FindHere returns the files of a module's build, earlier downloads among them. There may be none.
func (f *Finder) FindHere(ctx context.Context, ref *engine.ModuleRef) *Build {
	id, isUnconfirmed := f.trustedID(ctx, ref)
	ref = new(*ref)
	ref.BuildID = id
	if ref.ByName {
		id, err := f.idByName(ref)
		if err != nil {
			return &Build{finder: f, Warning: err.Error(), IsAmbiguous: true}
		}
		ref.BuildID = id
	}
	id, err := f.replaceWeakID(ctx, ref)
	if err != nil {
		return &Build{finder: f, ID: ref.BuildID, Warning: fmt.Sprintf("%v; name only the right file on the command line", err)}
	}
	ref.BuildID = id
	build := &Build{finder: f, ID: id, isUnconfirmed: isUnconfirmed}
	loaded, lack := f.loadedFile(ctx, ref)
	if loaded != nil {
		build.Files, id = []*File{loaded}, loaded.BuildID
	}
	if process, _ := f.processOf(ref); process != nil && loaded != nil {
		build.processRoot = process.Root()
	}
	build.wanted = symbolserver.BinaryOf(ref)
	build.wanted.ID = id
	build.addOthers(ctx, id, ref.Arch)
	if !build.hasUnwind() {
		build.add(f.downloaded(ctx, id, ref.Arch, executable))
	}
	if len(build.Files) == 0 {
		build.add(f.downloaded(ctx, id, ref.Arch, debugFile))
	}
	if !build.hasUnwind() && f.canDownload(id) {
		hasFiles := len(build.Files) > 0
		build.fetch = func(ctx context.Context) {
			if !f.Downloads.fetch(ctx, build.wanted, executable) && !hasFiles {
				f.Downloads.fetch(ctx, build.wanted, debugFile)
			}
		}
	}
	if !build.hasUnwind() && lack != nil {
		build.Warning = lack.Error()
		if !f.IsLive {
			build.Warning += "; " + advice(ref)
		}
	}
	return build
}

func advice(ref *engine.ModuleRef) string {
	text := "name the right file on the command line"
	if ref.BuildID != "" {
		text = fmt.Sprintf("name the right file, with build ID %s, on the command line", ref.BuildID)
	}
	if strings.HasPrefix(ref.Path, "/") || strings.Contains(ref.Path, ".so") {
		text += ", or the root of its files with --sysroot"
	}
	return text
}

var errAbsent = errors.New("there is no such file here")

// loadedFile returns the file that the module was loaded from, or else why the one at its path will not do.
func (f *Finder) loadedFile(ctx context.Context, ref *engine.ModuleRef) (*File, error) {
	lack := errAbsent
	for _, c := range f.candidates(ref) {
		file, err := f.tryCandidate(ctx, ref, c)
		if err == nil {
			return file, nil
		}
		if c.origin.explainsLack() && !errors.Is(err, fs.ErrNotExist) && errors.Is(lack, errAbsent) {
			lack = err
		}
	}
	return nil, lack
}

func (f *Finder) tryCandidate(ctx context.Context, ref *engine.ModuleRef, c candidate) (*File, error) {
	source, err := c.open()
	if err != nil {
		return nil, err
	}
	var member engine.Member
	if ref.ArchiveOffset != 0 {
		member, err = narrowToMember(source, ref.ArchiveOffset)
	}
	if err != nil {
		source.Close()
		return nil, err
	}
	if member.Name != "" {
		c.path += "!/" + member.Name
	}
	return f.use(ctx, source, c.path, ref.Arch, func(file *File) error {
		file.member = member
		if member.Name != "" && c.origin == fromPath && len(f.givenWithID(file.BuildID)) > 0 {
			c.origin = fromConfirmedPath
		}
		f.excuseLinking(file)
		return checkEvidence(ref, c.origin, file)
	})
}

// A candidate is a place where the file of a module may be.
type candidate struct {
	origin origin
	path   string
	open   func() (*diskfile.File, error)
}

// candidates lists them best first.
func (f *Finder) candidates(ref *engine.ModuleRef) (list []candidate) {
	addPath := func(origin origin, path string) {
		list = append(list, candidate{origin, path, func() (*diskfile.File, error) { return f.openSource(path) }})
	}
	if ref.Content != nil {
		list = append(list, candidate{fromMemory, ref.Path, func() (*diskfile.File, error) { return diskfile.InMemory(ref.Content), nil }})
	}
	if ref.Held != nil {
		return append(list, candidate{fromProcess, ref.Path, ref.Held.Open})
	}
	process, mapping := f.processOf(ref)
	if mapping != nil {
		list = append(list, candidate{fromProcess, ref.Path, func() (*diskfile.File, error) { return process.Open(*mapping) }})
	}
	for _, given := range f.given {
		if ref.BuildID == "" && !ref.ByName && (filepath.Base(given.path) == diskfile.BaseName(ref.Path) || ref.IsProgram && given.isSingle) {
			addPath(fromUser, given.path)
		}
	}
	for _, path := range f.givenArchives {
		if ref.ArchiveOffset != 0 && filepath.Base(path) == diskfile.BaseName(ref.Path) {
			addPath(fromUser, path)
		}
	}
	switch path := strings.ReplaceAll(ref.Path, `\`, "/"); {
	case strings.HasPrefix(path, "//"): // On Windows, opening it would call another machine.
	case strings.HasPrefix(ref.Path, "/"):
		if f.Root != "" {
			addPath(fromUser, filepath.Join(f.Root, ref.Path))
		} else {
			addPath(fromPath, ref.Path)
		}
		if process != nil {
			addPath(fromPath, filepath.Join(process.Root(), ref.Path))
		}
	case !strings.HasPrefix(ref.Path, "["):
		addPath(fromPath, ref.Path)
	}
	if ref.MappedPath != "" {
		addPath(fromSearch, f.underRoot(ref.MappedPath))
	}
	list = append(list, f.candidatesBySoname(ref)...)
	if entry := ByBuildID(f.PerfCache, ref.BuildID); entry != "" {
		addPath(fromCache, filepath.Join(entry, "elf"))
		addPath(fromCache, filepath.Join(entry, "vdso"))
		addPath(fromCache, entry) // Older perf links to the file itself.
	}
	return list
}

// processOf returns the process that a reference names if it still runs, and its mapping of the file if it still has it.
func (f *Finder) processOf(ref *engine.ModuleRef) (*procfs.Process, *procfs.Mapping) {
	if ref.PID == 0 {
		return nil, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	process := f.processes[ref.PID]
	if mapping := mappingOf(ref, process); mapping != nil {
		return process, mapping
	}
	// It may have loaded the file since its mappings were read.
	process, err := procfs.ReadProcess(ref.PID)
	if err != nil {
		return nil, nil
	}
	const maxRemembered = 64
	if f.processes == nil || len(f.processes) >= maxRemembered {
		f.processes = map[int]*procfs.Process{}
	}
	f.processes[ref.PID] = process
	return process, mappingOf(ref, process)
}

// mappingOf insists on an inode or a build ID, since the PID may be another process's by now.
func mappingOf(ref *engine.ModuleRef, process *procfs.Process) *procfs.Mapping {
	if process == nil {
		return nil
	}
	i := slices.IndexFunc(process.Mappings, func(m procfs.Mapping) bool {
		if ref.Inode != nil {
			return m.Inode == ref.Inode.Number && diskfile.BaseName(m.Path) == diskfile.BaseName(ref.Path)
		}
		return ref.BuildID != "" && m.Start <= ref.Address && ref.Address < m.End && m.Inode != 0
	})
	if i < 0 {
		return nil
	}
	return &process.Mappings[i]
}

// ByBuildID returns ROOT/.build-id/ab/cdef…, or nothing if it lacks a part.
func ByBuildID(root, id string) string {
	if root == "" || len(id) < 3 {
		return ""
	}
	return filepath.Join(root, ".build-id", id[:2], id[2:])
}
