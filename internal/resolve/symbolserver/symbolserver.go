// Package symbolserver knows where symbol servers keep files. Every path is NAME/KEY/FILE:
//
//	app.pdb/GUID+AGE/app.sym               Breakpad, for any system
//	app.pdb/GUID+AGE/app.pdb               Microsoft
//	app.exe/TIME+SIZE/app.exe
//	app/elf-buildid-ID/app                 .NET's Simple Symbol Query Protocol (SSQP)
//	_.debug/elf-buildid-sym-ID/_.debug
//	app/mach-uuid-ID/app
//	_.dwarf/mach-uuid-sym-ID/_.dwarf
package symbolserver

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
)

// Kind is a kind of file.
type Kind int

// The kinds that the layouts tell apart.
const (
	Executable Kind = iota
	DWARF
	PDB
	Breakpad
)

const (
	guidDigits = 32
	// SSQP pads a shorter ELF ID with zeros to this length.
	paddedDigits = 40
)

// A Binary is what a path can be made of. Only the ID, in lower-case hex, is required.
type Binary struct {
	ID string
	OS string // "linux", "windows" or "darwin"
	// Name and DebugName, that of a PDB, may be whole paths.
	Name, DebugName string
	// CodeID is a Windows binary's time and size.
	CodeID string
	// HasSymbolFile says that a Breakpad symbol file need not be fetched.
	HasSymbolFile bool
}

// BinaryOf returns what a reference says of its binary.
func BinaryOf(ref *engine.ModuleRef) Binary {
	return Binary{ID: ref.BuildID, OS: ref.OS, Name: ref.Path, DebugName: ref.DebugName, CodeID: ref.CodeID}
}

// A Path has three segments, each of them escaped.
type Path [3]string

// Paths returns where a kind of file may be. If the system is not known, it allows for all that fit the ID.
func (b Binary) Paths(kind Kind) (paths []Path) {
	if kind == Breakpad && b.HasSymbolFile {
		return nil
	}
	add := func(name, key, file string) {
		p := Path{url.PathEscape(name), key, url.PathEscape(file)}
		if name != "" && key != "" && !slices.Contains(paths, p) {
			paths = append(paths, p)
		}
	}
	name := baseName(cmp.Or(b.Name, b.DebugName))
	lower, isGUID, hasAge := strings.ToLower(name), len(b.ID) == guidDigits, len(b.ID) > guidDigits
	if b.OS == "windows" || b.OS == "" && slices.Contains([]string{".exe", ".dll", ".sys", ".pdb"}, path.Ext(lower)) {
		pdb := cmp.Or(baseName(b.DebugName), name)
		if pdb != "" && !strings.EqualFold(path.Ext(pdb), ".pdb") {
			pdb = stem(pdb) + ".pdb"
		}
		switch {
		case kind == Executable:
			add(name, upperTo(b.CodeID, len("time1234")), name)
		case kind == PDB && hasAge:
			add(pdb, strings.ToUpper(b.ID), pdb)
		case kind == Breakpad && hasAge:
			add(pdb, upperTo(b.ID, guidDigits), stem(pdb)+".sym")
		}
		return paths
	}
	isELF, isMachO := b.OS != "darwin" && len(b.ID)%2 == 0, b.OS != "linux" && isGUID
	padded := b.ID + strings.Repeat("0", max(0, paddedDigits-len(b.ID)))
	for _, place := range []struct {
		fits            bool
		name, key, file string
	}{
		{kind == Executable && isELF, lower, "elf-buildid-" + padded, lower},
		{kind == Executable && isMachO, lower, "mach-uuid-" + b.ID, lower},
		{kind == DWARF && isELF, "_.debug", "elf-buildid-sym-" + padded, "_.debug"},
		{kind == DWARF && isMachO, "_.dwarf", "mach-uuid-sym-" + b.ID, "_.dwarf"},
		{kind == Breakpad && isELF, name, strings.ToUpper(buildid.BreakpadOf(b.ID)), name + ".sym"},
		{kind == Breakpad && isMachO, name, strings.ToUpper(b.ID) + "0", name + ".sym"},
		{kind == Breakpad && len(b.ID) == guidDigits+1, name, strings.ToUpper(b.ID), name + ".sym"},
	} {
		if place.fits {
			add(place.name, place.key, place.file)
		}
	}
	return paths
}

// baseName returns "" for a name that would lead out of its segment, or that no file can have.
func baseName(path string) string {
	const longest = 255
	name := diskfile.BaseName(path)
	if name == "." || name == ".." || len(name) > longest {
		return ""
	}
	return name
}

func stem(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }

// upperTo spells the first digits in upper case, as the tools that fill servers do. Some servers heed case.
func upperTo(id string, digits int) string {
	digits = min(digits, len(id))
	return strings.ToUpper(id[:digits]) + id[digits:]
}

// Parse reads the last two segments of a path, in any letter case. It returns the IDs that the key
// may stand for, the likeliest first, or none if the path is in no layout. The name adds nothing to them.
func Parse(key, file string) (ids []string, kind Kind) {
	key, file = strings.ToLower(key), strings.ToLower(file)
	kind, isPadded := Executable, false
	switch extension := path.Ext(file); {
	case strings.HasPrefix(key, "elf-buildid-") || strings.HasPrefix(key, "mach-uuid-"):
		isPadded = strings.HasPrefix(key, "elf-")
		if strings.Contains(key, "-sym-") {
			kind = DWARF
		}
		key = key[strings.LastIndexByte(key, '-')+1:]
	case extension == ".sym":
		kind = Breakpad
	case extension == ".pdb":
		kind = PDB
	case strings.HasSuffix(file, "_") || file == "file.ptr": // a file in a CAB, or a pointer to a share
		return nil, kind
	}
	id, err := buildid.Parse(key)
	if err != nil {
		return nil, kind
	}
	ids = []string{id}
	for _, digits := range []int{32, 16} { // the lengths of linkers' md5 and fast hashes
		if isPadded && len(id) == paddedDigits && strings.Trim(id[digits:], "0") == "" {
			ids = append(ids, id[:digits])
		}
	}
	return ids, kind
}
