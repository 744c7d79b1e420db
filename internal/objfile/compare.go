package objfile

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
)

// Difference says how two files show that they are not of one build, or is
// empty if they could be. Stripping changes nothing that it looks at.
func Difference(a, b *File) (string, error) {
	if b.Companion != "" {
		a, b = b, a
	}
	if a.Companion != "" {
		return companionDifference(a, b), nil
	}
	if a.Arch != b.Arch || a.BigEndian != b.BigEndian || a.AddressSize != b.AddressSize {
		return fmt.Sprintf("one is for %s and the other for %s, or for another variant of it", a.Arch, b.Arch), nil
	}
	code := a.Code()
	aSections, bSections := a.hasCodeSections(), b.hasCodeSections()
	switch {
	case aSections == bSections && !slices.Equal(code, b.Code()):
		return "their code lies at different addresses", nil
	case !aSections && bSections:
		a, b, code = b, a, b.Code()
	case !aSections && a.ELF != nil:
		code = a.withoutELFHeader(code)
	}
	const chunk = 1 << 20
	for _, r := range code {
		if s := b.SegmentAt(r.Start); aSections != bSections && (s == nil || r.End-s.Address > s.Size) {
			return "their code lies at different addresses", nil
		}
		for at := r.Start; at < r.End && a.HasCode && b.HasCode; at += chunk {
			ours, err := a.Read(at, min(chunk, r.End-at))
			if err != nil {
				return "", err
			}
			theirs, err := b.Read(at, min(chunk, r.End-at))
			if err != nil {
				return "", err
			}
			if !bytes.Equal(ours, theirs) {
				return fmt.Sprintf("their code differs between %#x and %#x", at, at+uint64(len(ours))), nil
			}
			if len(ours) < chunk {
				break
			}
		}
	}
	return "", nil
}

func (f *File) hasCodeSections() bool {
	return slices.ContainsFunc(f.Sections, func(s *Section) bool { return s.Executable })
}

// withoutELFHeader leaves out the header, which tools rewrite, where it shares
// a segment with the code.
func (f *File) withoutELFHeader(code []table.Range) []table.Range {
	const headerSize = 64
	if len(code) > 0 && code[0].Start == f.Base && code[0].End-f.Base > headerSize {
		code[0].Start += headerSize
	}
	return code
}
