package capture

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/procfs"
)

// This file makes one Module of each binary in a minidump. On Linux, Breakpad and
// minidump-writer list runs of adjacent mappings instead, so an entry may be:
//
//   - a part of a binary whose segments have holes between them;
//   - a file that is only mapped to be read, alone or joined to the binary above it;
//   - on Android, a library with packed relocations, whose entry starts at its bias.

const moduleRecordSize = 108

func (r *minidumpReader) readModules() error {
	c, count := r.list(streamModules, moduleRecordSize)
	if count > maxModules {
		return tooMany("modules", maxModules)
	}
	for i := range count {
		start, size, _, linkTime, name := r.address(&c), c.U32(), c.U32(), c.U32(), c.U32()
		m := Module{Path: r.readString(uint64(name)), Start: start, End: start + uint64(size), Main: i == 0}
		m.Version = r.readFileVersion(c.Sub(52))
		m.BuildID, m.DebugName = r.readCodeView(readLocation(&c))
		c.Skip(24)
		if r.OS == Windows {
			m.CodeID = fmt.Sprintf("%08x%x", linkTime, size)
		}
		if m.BuildID == "" && r.OS == Windows {
			// Go's linker leaves the time 0, so its own ID says more than the code ID.
			m.BuildID = cmp.Or(r.goIDOfPE(start), m.CodeID)
		}
		if m.Start < m.End && m.Start <= r.Arch.WordMask() { // The others are of a 32-bit process's host.
			r.Modules = append(r.Modules, m)
		}
	}
	r.sortModules()
	space := newAddressSpace(r.readAreas())
	for i := range r.Modules {
		r.fitToAreas(&r.Modules[i], space)
	}
	if r.OS == Linux && len(space.areas) == 0 && !r.isFromCrashpad() {
		r.fitWithoutAreas()
	}
	r.joinEntries()
	if r.OS == Linux {
		r.readELFHeaders()
	}
	return nil
}

// readCodeView returns the ID in a module's CodeView record, and the name of its debug file. Either may be "".
func (r *minidumpReader) readCodeView(at location) (id, debugName string) {
	const longestPath = 1024
	c := r.open("a CodeView record", location{min(at.size, longestPath), at.offset})
	signature, rest := string(c.Bytes(4)), c.Bytes(uint64(c.Left()))
	isSet := func(id []byte) bool { return slices.ContainsFunc(id, func(b byte) bool { return b != 0 }) }
	nameAt := func(offset int) string {
		path, _, _ := strings.Cut(string(rest[offset:]), "\x00")
		return strings.ToValidUTF8(diskfile.BaseName(path), "\uFFFD")
	}
	switch le := binary.LittleEndian; {
	case signature == "RSDS" && len(rest) >= 20 && isSet(rest[:16]):
		if r.OS == Darwin {
			return buildid.GUID([16]byte(rest)), nameAt(20)
		}
		return fmt.Sprintf("%s%x", buildid.GUID([16]byte(rest)), le.Uint32(rest[16:])), nameAt(20)
	case signature == "NB10" && len(rest) >= 12:
		return fmt.Sprintf("%08x%x", le.Uint32(rest[4:]), le.Uint32(rest[8:])), nameAt(12)
	case signature == "LEpB" && isSet(rest) && 2*len(rest) <= buildid.MaxDigits:
		return hex.EncodeToString(rest), ""
	}
	return "", ""
}

// goIDOfPE returns the alias of the Go build ID that starts an image's code, if the dump holds that.
func (r *minidumpReader) goIDOfPE(start uint64) string {
	code := r.at(start+pageSize, pageSize)
	id, _ := buildid.FromGoCode(code.Bytes(uint64(code.Left())))
	return id
}

// fitToAreas corrects an entry by the map of the address space.
func (r *minidumpReader) fitToAreas(m *Module, space addressSpace) {
	first, end := space.within(m.Start, m.End)
	areas := space.areas[first:end]
	m.isData = len(areas) > 0 && !slices.ContainsFunc(areas, func(a procfs.Area) bool { return a.Executable })
	// An entry's end is sounder than its start, so its last code tells which file it is.
	last := end - 1
	for last >= first && !isCodeOfFile(space.areas[last]) {
		last--
	}
	if last < first {
		return
	}
	code := space.areas[last]
	if code.IsInArchive() {
		r.fitToArchive(m, space, code)
		return
	}
	if strings.HasPrefix(m.Path, code.Path+"/") { // The writer took the file for an archive.
		m.Path = code.Path
	}
	m.first = procfs.Mapping{Path: code.Path, Deleted: code.Deleted}
	head, found := space.headOf(last)
	if found {
		if r.isAndroid && m.Start < head.Start && (areas[0].Path != code.Path || areas[0].Start > m.Start) {
			m.setPackedStart(head.Start)
			return
		}
		// A writer that names anonymous memory as the start knows more than the maps do.
		if head.Start < m.Start || areas[0].Path == code.Path {
			m.Start, m.first = head.Start, head.Mapping
		}
	}
	m.Mapped = space.codeOf(m)
}

// fitToArchive trusts an entry's start: the maps do not show where in the archive a
// library starts, but only there can the writer have found its ID.
func (r *minidumpReader) fitToArchive(m *Module, space addressSpace, code procfs.Area) {
	first, _ := space.within(m.Start, m.End)
	head := space.areas[first]
	switch {
	case head.Start == m.Start && head.Path == code.Path:
		m.first = head.Mapping
		m.Mapped = space.codeOf(m)
	case r.isAndroid && m.Start < code.Start: // The linkers of the packer's time put the headers in the code's segment.
		m.setPackedStart(code.Start)
	}
}

// setPackedStart is for an entry that starts at its bias. Android's packer moves a library's
// first byte up and keeps the addresses of its code, so the bias alone fits the files from before and after.
func (m *Module) setPackedStart(start uint64) {
	bias := m.Start
	m.Start, m.Bias, m.IsPacked = start, &bias, true
}

// fitWithoutAreas corrects entries by their neighbours. It takes close entries of one file for
// its segments. If they are two loads instead, the second lies past the binary's end, and gets no names.
func (r *minidumpReader) fitWithoutAreas() {
	const largestHole = 2 << 20 // the largest page size that linkers align to
	for i := 1; i < len(r.Modules); i++ {
		previous, m := &r.Modules[i-1], &r.Modules[i]
		switch {
		case m.BuildID == "":
		case m.BuildID == previous.BuildID && m.Start <= previous.End+largestHole:
			m.Start = previous.Start
		case r.isAndroid && previous.Start < m.Start && m.Start < previous.End && previous.End < m.End:
			m.setPackedStart(previous.End)
		}
	}
}

// joinEntries makes one module of the entries that have one start, and drops those that only repeat a binary's data.
func (r *minidumpReader) joinEntries() {
	r.sortModules()
	var joined []Module
	for rest := r.Modules; len(rest) > 0; {
		m, isDisputed := rest[0], false
		for rest = rest[1:]; len(rest) > 0 && rest[0].Start == m.Start; rest = rest[1:] {
			isDisputed = isDisputed || m.BuildID != "" && rest[0].BuildID != "" && m.BuildID != rest[0].BuildID
			m.join(&rest[0])
		}
		if isDisputed {
			r.warnf("the minidump lists different binaries at %#x, so none of them is used", m.Start)
			m = Module{Start: m.Start, End: m.End}
		}
		joined = append(joined, m)
	}
	hasCode := map[string]bool{}
	for _, m := range joined {
		hasCode[m.Path] = hasCode[m.Path] || !m.isData
	}
	r.Modules = slices.DeleteFunc(joined, func(m Module) bool { return m.isData && hasCode[m.Path] })
}

// join adds what another entry tells of the same binary.
func (m *Module) join(other *Module) {
	// An entry's mappings are all those from the binary's start to the entry's end.
	if other.End >= m.End && other.Mapped != nil {
		m.Mapped, m.first = other.Mapped, other.first
	}
	if other.IsPacked {
		m.Bias, m.IsPacked = other.Bias, true
	}
	m.End = max(m.End, other.End)
	m.BuildID = cmp.Or(m.BuildID, other.BuildID)
	m.Main = m.Main || other.Main
	m.isData = m.isData && other.isData
}

// readELFHeaders completes the modules whose first page is in the dump.
func (r *minidumpReader) readELFHeaders() {
	for i := range r.Modules {
		m := &r.Modules[i]
		image := r.imageAt(m.Start)
		if image != nil && !m.isData {
			m.BuildID = cmp.Or(m.BuildID, r.buildIDOf(image))
			m.Bias, m.Segments = &image.bias, image.segments()
		}
	}
}
