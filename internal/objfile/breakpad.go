package objfile

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/objfile/symfile"
)

const guidDigits = 32

// breakpadMachines has the names that only dump_syms uses.
var breakpadMachines = map[string]string{"x86_64h": "x86_64", "riscv": "riscv64", "ppc64": "ppc64le", "s390": "s390x"}

var breakpadSystems = map[string]string{"windows": "windows", "mac": "darwin", "macos": "darwin", "ios": "darwin"}

// Records reads a Breakpad symbol file from its start.
func (f *File) Records() *symfile.Scanner {
	return symfile.NewScanner(io.NewSectionReader(f.r, 0, f.size))
}

// openBreakpad reads the whole file, since only the records tell where the code lies.
func (f *File) openBreakpad() error {
	f.Companion = Breakpad
	s := f.Records()
	s.Scan()
	s.Take("MODULE")
	system, machine, id := strings.ToLower(string(s.Field())), string(s.Field()), s.Field()
	moduleID, err := buildid.Parse(string(id))
	if err != nil || len(moduleID) < guidDigits {
		s.Failf("the ID %.80q is not a GUID and an age in hex; the line should be MODULE system architecture ID name", id)
		return s.Fault()
	}
	if f.Arch, err = arch.ByName(cmp.Or(breakpadMachines[machine], machine)); err != nil {
		return fmt.Errorf("%s: %w: %.200s", symfile.Place(s.Line()), table.ErrUnsupported, err.Error())
	}
	f.Name, f.AddressSize, f.BigEndian = string(s.Rest()), f.Arch.WordSize, f.Arch == arch.S390X
	if strings.Contains(f.Name, "\r") {
		s.Failf("its lines end in CR alone; save the file with LF or CRLF")
		return s.Fault()
	}
	codeID, err := f.surveyRecords(s)
	if err != nil {
		return err
	}
	if f.OS = cmp.Or(breakpadSystems[system], "linux"); f.OS == "windows" {
		f.AlsoPreserved = WindowsPreserved(f.Arch)
	}
	f.identifyModule(moduleID, codeID)
	return s.Err()
}

// surveyRecords finds the extent of the code, and returns INFO CODE_ID. The
// decoder reports damaged records.
func (f *File) surveyRecords(s *symfile.Scanner) (codeID string, err error) {
	s.SkipsSteps = true
	low, high := f.Arch.WordMask(), uint64(0)
	for s.Scan() {
		switch {
		case s.Take("MODULE"): // its records would pass for the first module's
			s.Failf("a second module starts here; send each in a file of its own")
			return "", s.Fault()
		case s.Take("INFO"):
			if s.Take("CODE_ID") {
				codeID, _ = buildid.Parse(string(s.Field()))
			}
			continue
		case s.Take("PUBLIC"):
			f.HasSymbols = true
			continue
		case s.Take("FUNC"):
			f.HasSymbols = true
			s.Take("m")
		case !s.Take("STACK"):
			continue
		case s.Take("WIN"):
			s.Field()
		case !s.Take("CFI") || !s.Take("INIT"):
			continue
		}
		// Linkers leave the functions that they drop at 0.
		start, size := s.Hex("address"), s.Hex("size")
		if end := start + size; s.Fault() == nil && start > 0 && start < end && end <= f.Arch.WordMask() {
			low, high = min(low, start), max(high, end)
		}
	}
	if low < high {
		f.Segments = []Segment{{Address: low, Size: high - low, Executable: true}}
	}
	return codeID, nil
}

// identifyModule gives the file the ID that its executable has.
func (f *File) identifyModule(moduleID, codeID string) {
	if strings.Trim(moduleID, "0") == "" {
		return
	}
	switch f.OS {
	case "windows":
		if f.BuildID = moduleID; codeID != "" {
			f.Aliases = []string{codeID}
		}
	case "darwin":
		f.BuildID, f.Aliases = moduleID[:guidDigits], []string{moduleID}
	default:
		// An ELF module's ID keeps only 16 bytes of the build ID.
		if moduleID = moduleID[:guidDigits] + "0"; buildid.BreakpadOf(codeID) == moduleID {
			f.BuildID, f.Aliases = codeID, []string{moduleID}
		} else {
			f.BuildID, f.PartialID = moduleID, true
		}
	}
}
