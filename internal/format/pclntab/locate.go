package pclntab

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/objfile"
)

var (
	tableSections = []string{".gopclntab", ".data.rel.ro.gopclntab"}
	// An external linker may merge the table into another section, but keeps these.
	goSections = []string{".go.buildinfo", ".noptrdata", ".go_buildinfo"}
)

const (
	buildInfoMark = "\xff Go buildinf:"
	// Headers can also be those of Go programs that this one embeds.
	maxHeaders = 1024
)

// Find returns a file's table, or nil if it is not a Go binary. Where section
// names can tell that, it reads nothing.
func Find(f *objfile.File) (*Table, error) {
	if !f.HasCode || f.AddressSize == 0 {
		return nil, nil
	}
	for _, name := range tableSections {
		if s := f.Section(name); s != nil && s.Size > 0 {
			return fromSection(f, s)
		}
	}
	if isGo, err := looksLikeGo(f); !isGo {
		return nil, err
	}
	headers, err := searchHeaders(f)
	if err != nil {
		return nil, err
	}
	t, err := placeByModule(f, headers)
	if t == nil && err == nil {
		err = fmt.Errorf("pclntab: %w: this is a Go binary, but it has no table as Go 1.18 to 1.27 write it", table.ErrUnsupported)
	}
	return t, err
}

func fromSection(f *objfile.File, s *objfile.Section) (*Table, error) {
	data, err := s.Data()
	if err != nil {
		return nil, err
	}
	t, err := parse(f.Cursor(s.Name, data), f.AddressSize)
	if err != nil {
		return nil, err
	}
	placed, err := placeByModule(f, map[uint64]*Table{s.Address: t})
	if err != nil {
		return nil, err
	}
	// Before Go 1.26 the header has the text's address too.
	if placed == nil && t.text == 0 {
		return nil, fmt.Errorf("%s: %w: no module data says where Go's code starts", s.Name, table.ErrCorrupt)
	}
	return t, nil
}

// looksLikeGo searches only the writable data, and only of PE files and those
// that have lost their section headers.
func looksLikeGo(f *objfile.File) (bool, error) {
	if f.ELF != nil && len(f.Sections) > 0 || f.MachO != nil {
		return slices.ContainsFunc(goSections, func(name string) bool { return f.Section(name) != nil }), nil
	}
	found := false
	err := eachSegment(f, isWritable, func(_ uint64, data []byte) bool {
		found = bytes.Contains(data, []byte(buildInfoMark))
		return !found
	})
	return found, err
}

// searchHeaders returns, by address, all that looks like a table.
func searchHeaders(f *objfile.File) (map[uint64]*Table, error) {
	// What every magic number has in common, and the padding after it.
	pattern, before := []byte("\xff\xff\xff\x00\x00"), 1
	if f.BigEndian {
		pattern, before = []byte("\xff\xff\xff"), 0
	}
	headers := map[uint64]*Table{}
	err := eachSegment(f, func(objfile.Segment) bool { return true }, func(address uint64, data []byte) bool {
		for at := before; at < len(data) && len(headers) < maxHeaders; at++ {
			skip := bytes.Index(data[at:], pattern)
			if skip < 0 {
				break
			}
			at += skip
			c := f.Cursor("pclntab", data[at-before:])
			if peek := c; peek.U32()|1 != magic120 {
				continue
			}
			if t, err := parse(c, f.AddressSize); err == nil {
				headers[address+uint64(at-before)] = t
			}
		}
		return true
	})
	return headers, err
}

func isWritable(s objfile.Segment) bool { return s.Writable }

// eachSegment visits the contents of the wanted segments until visit returns false.
func eachSegment(f *objfile.File, wanted func(objfile.Segment) bool, visit func(address uint64, data []byte) bool) error {
	allowed := uint64(f.Size()) // segments could map the same bytes over and over
	for _, s := range f.Segments {
		if !wanted(s) {
			continue
		}
		data, err := f.Read(s.Address, allowed)
		if err != nil || !visit(s.Address, data) {
			return err
		}
		allowed -= uint64(len(data))
	}
	return nil
}
