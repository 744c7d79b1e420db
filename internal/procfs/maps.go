package procfs

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	// VDSOPath is the path of the vDSO's mapping.
	VDSOPath = "[vdso]"
	// DeletedSuffix is what the kernel adds to a path that no longer leads to its file.
	DeletedSuffix = " (deleted)"
)

// Area is a range of the address space, executable or not.
type Area struct {
	Mapping
	Executable, Writable bool
	// Reserved is set if it has no access, like the holes between a library's segments.
	Reserved bool
}

// ParseMaps reads the text of a maps file, which has a line for each area
// (see proc_pid_maps(5)):
//
//	7f3a1c026000-7f3a1c17c000 r-xp 00026000 fe:01 1835     /usr/lib/libc.so.6
//	start        end          mode offset   device inode   path
func ParseMaps(text string) ([]Area, error) {
	var areas []Area
	for line := range strings.Lines(text) {
		a, err := parseArea(line)
		if err != nil {
			return nil, err
		}
		areas = append(areas, a)
	}
	return areas, nil
}

// parseCode returns the executable mappings in the text of a maps file.
func parseCode(text string) ([]Mapping, error) {
	areas, err := ParseMaps(text)
	var mappings []Mapping
	for i, a := range areas {
		if !a.Executable {
			continue
		}
		if i > 0 && i+1 < len(areas) && a.isMovedPartOf(areas[i-1].Mapping, areas[i+1].Mapping) {
			start, end := a.Start, a.End
			a.Mapping = areas[i-1].Mapping
			a.Start, a.End, a.FileOffset = start, end, a.FileOffset+start-a.Start
		}
		// Whoever keeps a mapping should not keep the whole text alive.
		a.Path, a.Device = strings.Clone(a.Path), strings.Clone(a.Device)
		mappings = append(mappings, a.Mapping)
	}
	return mappings, err
}

// isMovedPartOf recognises code that a program has copied into anonymous memory, for huge
// pages. It exactly fills a hole in the mapping of a file, which no other code could.
func (m Mapping) isMovedPartOf(before, after Mapping) bool {
	isOneFile := before.HasImage() && before.Inode != 0 && before.Inode == after.Inode && before.Device == after.Device
	isOnePlace := before.Start-before.FileOffset == after.Start-after.FileOffset
	return !m.HasImage() && isOneFile && isOnePlace && before.End == m.Start && m.End == after.Start
}

func parseArea(line string) (Area, error) {
	line = strings.TrimSuffix(line, "\n")
	f := fields{rest: line}
	var a Area
	a.Start = f.number("-", 16)
	a.End = f.number(" ", 16)
	mode := f.next(" ")
	a.FileOffset = f.number(" ", 16)
	a.Device = f.next(" ")
	a.Inode = f.number(" ", 10)
	if f.err != nil {
		return Area{}, fmt.Errorf("mapping %q: %w", line, f.err)
	}
	// Spaces within a path are kept as they are; only a newline is escaped.
	name := strings.ReplaceAll(f.rest, `\012`, "\n")
	a.Path, a.Deleted = strings.CutSuffix(name, DeletedSuffix)
	a.Executable = strings.Contains(mode, "x")
	a.Writable = strings.Contains(mode, "w")
	a.Reserved = strings.HasPrefix(mode, "---")
	return a, nil
}

// fields reads a line from left to right, and remembers its first failure.
type fields struct {
	rest string
	err  error
}

// next returns the text before a separator, and skips any spaces after that.
func (f *fields) next(separator string) string {
	field, rest, _ := strings.Cut(f.rest, separator)
	f.rest = strings.TrimLeft(rest, " ")
	return field
}

func (f *fields) number(separator string, base int) uint64 {
	value, err := strconv.ParseUint(f.next(separator), base, 64)
	if f.err == nil {
		f.err = err
	}
	return value
}
