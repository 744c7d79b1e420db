package web

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
)

// The picture of a binary's code is lines of cells, read like text. Lengths are in pixels.
const (
	maxCells     = 512
	cellsPerLine = 64
	labelHeight  = 20
	cellHeight   = 26
	thinnestBand = 9
	listedGaps   = 10
)

// textures tell sources apart without colour. Each is a path on a tile of 6 by 6, and the largest source has none.
var textures = []string{"", "M2 3h2", "M0 3h6", "M3 0v6", "M0 0l6 6", "M0 3h6M3 0v6", "M1 1l2 3 2-3", "M1 1h3v3"}

// A codeMap is the picture, its legend and the largest gaps.
type codeMap struct {
	Bytes, CellBytes uint64
	Height           int
	CellWidth        string
	Lines            []mapLine
	Legend           []portion
	Gaps             []stretch
	GapCount         int
}

type mapLine struct {
	Start uint64
	Y     int
	Cells []mapCell
}

type mapCell struct {
	X     string
	Bands []band
}

// A tally is how much of some code is of one kind, and where that starts.
type tally struct {
	Kind         kind
	First, Bytes uint64
}

// A band is a tally of one cell.
type band struct {
	tally
	Y, Height int
}

// A portion is a tally of all the code.
type portion struct {
	tally
	Share   float64
	Rows    int
	Texture string
}

// Class names the kind's colour and pattern.
func (t tally) Class() string {
	switch t.Kind {
	case kindGap:
		return "gap"
	case kindPadding:
		return "padding"
	}
	return t.Kind.String()
}

func count(tallies []tally, k kind, start, bytes uint64) []tally {
	for i := range tallies {
		if tallies[i].Kind == k {
			tallies[i].Bytes += bytes
			return tallies
		}
	}
	return append(tallies, tally{k, start, bytes})
}

// mapCode makes one pass over the rows. It returns nil if there is no code.
func mapCode(t *table.Table) *codeMap {
	m := &codeMap{}
	for _, r := range t.Image().Code {
		m.Bytes += r.End - r.Start
	}
	if m.Bytes == 0 {
		return nil
	}
	m.CellBytes = (m.Bytes-1)/maxCells + 1
	cells := make([][]tally, (m.Bytes-1)/m.CellBytes+1)
	var totals []tally
	var done uint64
	for s := range stretches(t) {
		totals = count(totals, s.Kind, s.Start, s.Bytes())
		if s.Kind == kindGap {
			m.addGap(s)
		}
		for at := s.Start; at < s.End; {
			cell, bytes := done/m.CellBytes, min(s.End-at, m.CellBytes-done%m.CellBytes)
			cells[cell] = count(cells[cell], s.Kind, at, bytes)
			at, done = at+bytes, done+bytes
		}
	}
	m.layOut(cells)
	m.explain(totals, t.Stats())
	return m
}

func (m *codeMap) addGap(gap stretch) {
	m.GapCount++
	place := len(m.Gaps)
	for place > 0 && m.Gaps[place-1].Bytes() < gap.Bytes() {
		place--
	}
	m.Gaps = slices.Insert(m.Gaps, place, gap)
	m.Gaps = m.Gaps[:min(len(m.Gaps), listedGaps)]
}

func (m *codeMap) layOut(cells [][]tally) {
	width := 100 / float64(min(len(cells), cellsPerLine))
	m.CellWidth = fmt.Sprintf("%.5g%%", width)
	for cells := range slices.Chunk(cells, cellsPerLine) {
		line := mapLine{Start: cells[0][0].First, Y: m.Height + labelHeight}
		for i, cell := range cells {
			line.Cells = append(line.Cells, mapCell{fmt.Sprintf("%.5g%%", float64(i)*width), bandsOf(cell, line.Y)})
		}
		m.Lines, m.Height = append(m.Lines, line), line.Y+cellHeight
	}
}

// bandsOf shares out a cell's height. Padding is drawn to scale, but one byte of
// anything else must show, among however many.
func bandsOf(cell []tally, y int) []band {
	var bytes uint64
	for _, t := range cell {
		bytes += t.Bytes
	}
	least := min(thinnestBand, cellHeight/len(cell))
	bands, spare := make([]band, len(cell)), cellHeight
	for i, t := range cell {
		bands[i] = band{tally: t, Height: int(cellHeight * float64(t.Bytes) / float64(bytes))}
		if t.Kind != kindPadding {
			bands[i].Height = max(bands[i].Height, least)
		}
		spare -= bands[i].Height
	}
	for spare != 0 {
		slices.SortFunc(bands, func(a, b band) int { return cmp.Compare(b.Height, a.Height) })
		step := cmp.Compare(spare, 0)
		bands[0].Height, spare = bands[0].Height+step, spare-step
	}
	bands = slices.DeleteFunc(bands, func(b band) bool { return b.Height == 0 })
	slices.SortFunc(bands, func(a, b band) int { return cmp.Compare(b.Kind, a.Kind) })
	for i := range bands {
		bands[i].Y, y = y, y+bands[i].Height
	}
	return bands
}

func (m *codeMap) explain(totals []tally, stats table.Stats) {
	slices.SortFunc(totals, func(a, b tally) int {
		gapsLast := cmp.Compare(max(a.Kind, kindPadding-1), max(b.Kind, kindPadding-1))
		return cmp.Or(gapsLast, cmp.Compare(b.Bytes, a.Bytes))
	})
	for i, t := range totals {
		p := portion{tally: t, Share: float64(t.Bytes) / float64(m.Bytes), Rows: stats.BySource[table.Source(t.Kind)]}
		switch t.Kind {
		case kindGap:
			p.Texture = "M0 6l6-6M-1 1l2-2M5 7l2-2"
		case kindPadding:
		default:
			p.Texture = textures[i%len(textures)]
		}
		m.Legend = append(m.Legend, p)
	}
}
