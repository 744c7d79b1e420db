package analysis

import (
	"context"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
)

// Most gaps are a few bytes of padding between functions, so one worker reads neighbours together.
const readWindow = 256 << 10

// In more code than this, reading every gap would cost as much as decoding the rows.
const largeCode = 4 << 20

// Only this much code stays in memory. Past it, readers fetch what they need.
const maxResidentCode = 4 << 20

// gaps returns the parts of code that have no rows. In large code it leaves out
// those that only align the next function.
func (p *program) gaps(code table.Range) (gaps []table.Range) {
	for gap := range p.known.UnreadGaps(code) {
		if code.End-code.Start <= largeCode || gap.End-gap.Start >= functionAlignment || gap.End%functionAlignment != 0 {
			gaps = append(gaps, gap)
		}
	}
	return gaps
}

// findRegions reads the gaps that hold more than padding.
func (p *program) findRegions(ctx context.Context) error {
	var windows [][]table.Range
	for _, code := range p.image.file.Code() {
		gaps := []table.Range{code}
		if !p.auditing {
			gaps = p.inexact(code)
		}
		for len(gaps) > 0 {
			n := 1
			for n < len(gaps) && gaps[n].End-gaps[0].Start <= readWindow && gaps[n].Start-gaps[n-1].End <= readWindow/32 {
				n++
			}
			windows, gaps = append(windows, gaps[:n]), gaps[n:]
		}
	}
	// Segments could map the same bytes over and over.
	allowed := uint64(p.image.file.Size())
	for i, gaps := range windows {
		size := min(gaps[len(gaps)-1].End-gaps[0].Start, uint64(p.image.file.Size()))
		if size > allowed {
			windows = windows[:i]
			break
		}
		allowed -= size
	}

	found, bridges := make([][]table.Range, len(windows)), make([][]table.Range, len(windows))
	err := inParallel(ctx, len(windows), 1, func() func(int) {
		r := p.newReader()
		return func(i int) { found[i], bridges[i] = r.sortGaps(windows[i]) }
	})
	p.bridges = slices.Concat(bridges...)
	p.setRegions(slices.Concat(found...))
	if err != nil {
		return err
	}
	return p.image.err
}

// setRegions takes code that is in the file, in order.
func (p *program) setRegions(extents []table.Range) {
	size := 0
	p.catalog = newCatalog(&p.memory)
	for _, extent := range extents {
		size += int(extent.End - extent.Start)
		var code []byte
		if size <= maxResidentCode || p.thumbBit != 0 { // Arm's survey reads literals at any distance.
			code = p.image.read(extent.Start, extent.End-extent.Start)
			extent.End = extent.Start + uint64(len(code))
		}
		r := newRegion(extent, code, p.catalog)
		p.regions = append(p.regions, r)
		for page := r.Start >> pageBits; page <= r.End>>pageBits; page++ {
			p.pages[page%uint64(len(p.pages))] = true
		}
	}
	p.isLarge = size > maxResidentCode
	p.spareSteps = spareAtLeast + stepsPerByte*size
	p.memory.allowed = allowedBytes(int64(size))
}

func (p *program) extents() (extents []table.Range) {
	for _, r := range p.regions {
		extents = append(extents, r.Range)
	}
	return extents
}

// sortGaps returns the gaps that hold code, and the bridges among the others.
func (r *reader) sortGaps(gaps []table.Range) (code, bridges []table.Range) {
	window := r.image.inFile(table.Range{Start: gaps[0].Start, End: gaps[len(gaps)-1].End})
	for _, gap := range gaps {
		inFile := table.Range{Start: gap.Start, End: min(gap.End, window.End)}
		if !r.isAllPadding(inFile) {
			code = append(code, inFile)
		} else if r.isBridge(gap) {
			bridges = append(bridges, gap)
		}
	}
	return code, bridges
}
