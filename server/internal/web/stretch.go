package web

import (
	"iter"
	"sort"

	"github.com/unwindd/unwindd/decoder/table"
)

// A kind is what covers some code: the rows of a table.Source, or one of the two sorts of gap.
type kind uint8

const (
	kindPadding kind = 254 + iota
	kindGap
)

func (k kind) String() string {
	switch k {
	case kindPadding:
		return "likely padding"
	case kindGap:
		return "no row"
	}
	return table.Source(k).String()
}

// A stretch is code of one kind.
type stretch struct {
	Start, End uint64
	Kind       kind
}

func (s stretch) Bytes() uint64 { return s.End - s.Start }

// gapBefore classes the code that has no row, from start up to a row. Without the
// padding between functions set apart, every part of most binaries would show a gap.
func gapBefore(start, row uint64) stretch {
	const widestAlignment = 64
	if alignment := min(row&-row, widestAlignment); row-start < alignment {
		return stretch{start, row, kindPadding}
	}
	return stretch{start, row, kindGap}
}

// codeOf returns where the instructions are. A symbol file alone does not say, so its rows have to.
func codeOf(t *table.Table) []table.Range {
	if code := t.Image().Code; len(code) > 0 {
		return code
	}
	var code []table.Range
	for row := range t.Rows(0) {
		if code == nil {
			code = []table.Range{{Start: row.Start}}
		}
		code[0].End = row.End
	}
	return code
}

func holds(code []table.Range, address uint64) bool {
	i := sort.Search(len(code), func(i int) bool { return code[i].End > address })
	return i < len(code) && code[i].Start <= address
}

// stretches yields all the code, in order.
func stretches(t *table.Table, code []table.Range) iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		for _, r := range code {
			at := r.Start
			for row := range t.Rows(at) {
				if row.Start >= r.End {
					break
				}
				if at < row.Start && !yield(gapBefore(at, row.Start)) {
					return
				}
				start := max(at, row.Start)
				if at = min(row.End, r.End); !yield(stretch{start, at, kind(row.Source)}) {
					return
				}
			}
			if at < r.End && !yield(stretch{at, r.End, kindGap}) {
				return
			}
		}
	}
}
