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

// between classes the code between two rows. Without the padding that aligns
// functions set apart, every part of most binaries would show a gap.
func between(start, end uint64) stretch {
	const widestAlignment = 64
	if alignment := min(end&-end, widestAlignment); end-start < alignment {
		return stretch{start, end, kindPadding}
	}
	return stretch{start, end, kindGap}
}

func holds(code []table.Range, address uint64) bool {
	i := sort.Search(len(code), func(i int) bool { return code[i].End > address })
	return i < len(code) && code[i].Start <= address
}

// stretches yields all the code, in order.
func stretches(t *table.Table) iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		for _, r := range t.Image().Code {
			at := r.Start
			for row := range t.Rows(at) {
				if row.Start >= r.End {
					break
				}
				if at < row.Start {
					gap := between(at, row.Start)
					if at == r.Start {
						gap.Kind = kindGap // nothing comes before it to be padded
					}
					if !yield(gap) {
						return
					}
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
