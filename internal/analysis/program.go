package analysis

import (
	"slices"
	"sort"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

// program is the code under analysis, and what has been learned of it. Workers
// only read it; it changes between their rounds.
type program struct {
	*abi
	image *image
	links *objfile.Links
	// known has the rows of other sources. The regions are its gaps, unless it is being audited.
	known    *builder.Builder
	auditing bool
	// correcting says that the regions also have the rows that are true at calls only.
	correcting bool

	memory  budget
	catalog *catalog

	regions       []*region
	isLarge       bool // they do not all stay in memory
	bridges       []table.Range
	pages         [1 << 14]bool       // set for each page that a region touches, by its number's low bits
	entries       []uint64            // of the called and named functions, in order
	references    []uint64            // the data addresses that code computes, in order
	farSources    map[uint64]uint64   // by a far jump's target, the start of the home that it is from
	callees       map[uint64]callee   // those that a call cannot take for granted
	cases         map[uint64][]uint64 // on Arm, the targets of the jumps whose tables are in the code
	atEntry       *table.Rules
	continuations []uint64 // labels that code jumps to through a register
	carried       []carried
	disputes      []Disagreement
	spareSteps    int // for the few functions that are much longer than they look
}

const pageBits = 12

func (p *program) regionAt(address uint64) *region {
	i := sort.Search(len(p.regions), func(i int) bool { return p.regions[i].End > address })
	if i < len(p.regions) && p.regions[i].Start <= address {
		return p.regions[i]
	}
	return nil
}

// contains is asked about every symbol and relocation, most of them far from any region.
func (p *program) contains(address uint64) bool {
	return p.pages[address>>pageBits%uint64(len(p.pages))] && p.regionAt(address) != nil
}

func (p *program) marksAt(address uint64) mark {
	if r := p.regionAt(address); r != nil {
		return r.at(address)
	}
	return 0
}

func (p *program) mark(address uint64, m mark) {
	if r := p.regionAt(address); r != nil && address%p.Align == 0 {
		r.mark(address, m)
	}
}

// home returns the stretch between the function entries around an address.
func (p *program) home(address uint64) table.Range {
	home := p.regionAt(address).Range
	i, exact := slices.BinarySearch(p.entries, address)
	if exact {
		i++
	}
	if i > 0 {
		home.Start = max(home.Start, p.entries[i-1])
	}
	if i < len(p.entries) {
		home.End = min(home.End, p.entries[i])
	}
	return home
}

func within(r table.Range, address uint64) bool { return r.Start <= address && address < r.End }
