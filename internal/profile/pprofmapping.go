package profile

import (
	"context"
	"math"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/unwind"
)

// A pprofMapping tells tools which file the addresses of locations are in, and where.
type pprofMapping struct {
	unwind.FileMapping
	id                         uint64
	isUsed, hasNames, hasLines bool
}

// pprofMappings has one for a binary that is at hand, by the addresses that it was linked for.
// One that is missing has those of a process, so that it can be placed and named later.
type pprofMappings map[*engine.Binary][]*pprofMapping

func (t *tally) pprofMappings(ctx context.Context) (pprofMappings, error) {
	mappings := pprofMappings{}
	for i := range t.locations {
		l := &t.locations[i]
		if l.binary != nil && mappings[l.binary] == nil {
			layout, err := l.binary.Layout(ctx)
			if err != nil {
				return nil, err
			}
			for _, extent := range t.binaries.extentsOf(l.binary, layout) {
				mappings[l.binary] = append(mappings[l.binary], &pprofMapping{FileMapping: extent})
			}
		}
		m, _ := mappings.find(l)
		if m == nil {
			continue
		}
		m.isUsed = true
		for _, c := range l.calls {
			m.hasNames, m.hasLines = m.hasNames || !c.isUnnamed, m.hasLines || c.line != 0
		}
	}
	return mappings, nil
}

// extentsOf takes the layout, or nil. The first of its results is for the places in the binary, and the others for offsets in its file.
func (bs *binaries) extentsOf(b *engine.Binary, layout *table.Image) []unwind.FileMapping {
	whole := unwind.FileMapping{End: math.MaxUint64}
	if layout != nil {
		code := slices.DeleteFunc(slices.Clone(layout.Segments), func(s table.Segment) bool { return !s.Executable })
		if len(code) > 0 {
			last := code[len(code)-1]
			// Go's pprof takes a mapping to start at a page, and lld's code does not.
			inPage := min(code[0].Address%4096, code[0].Offset)
			whole = unwind.FileMapping{Start: code[0].Address - inPage, End: last.Address + last.Size, Offset: code[0].Offset - inPage}
		}
	}
	return append([]unwind.FileMapping{whole}, bs.recorded[b]...)
}

// find returns a location's mapping or nil, and its address in that.
func (ms pprofMappings) find(l *location) (*pprofMapping, uint64) {
	own := ms[l.binary]
	switch {
	case own == nil:
		return nil, l.address
	case l.isPlaced:
		return own[0], l.address
	}
	for _, m := range own[1:] {
		if l.address-m.Offset < m.End-m.Start {
			return m, l.address - m.Offset + m.Start
		}
	}
	return nil, l.address
}

// addMappings gives them their IDs. One that does not claim to have functions can be named later.
func (e *pprofEncoder) addMappings(mappings pprofMappings) {
	var lastID uint64
	// Pprof takes the first mapping for the program, which is the first to be mapped.
	for _, b := range e.binaries.withKernel() {
		for _, from := range mappings[b] {
			if !from.isUsed {
				continue
			}
			lastID++
			from.id = lastID
			var m message
			m.addNumber(mappingID, from.id)
			m.addNumber(mappingStart, from.Start)
			m.addNumber(mappingLimit, from.End)
			m.addNumber(mappingOffset, from.Offset)
			m.addNumber(mappingFile, e.text(pathOf(b)))
			m.addNumber(mappingBuildID, e.text(b.BuildID()))
			m.addBool(mappingHasFunctions, from.hasNames)
			m.addBool(mappingHasFilenames, from.hasLines)
			m.addBool(mappingHasLineNumbers, from.hasLines)
			m.addBool(mappingHasInlineFrames, from.hasLines)
			e.out.addMessage(profileMapping, m)
		}
	}
}
