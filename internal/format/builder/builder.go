// Package builder collects the rows that decoders find, merges their sources and packs the table.
package builder

import (
	"fmt"
	"math"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
)

// RulesID names an interned set of rules within one Builder. 0 is none.
type RulesID uint32

// Builder collects a decoder's rows, in any order, and its warnings. The zero
// value is ready. A decoder that uses several cores gives each its own and joins them.
//
// Where rows of one Builder overlap and disagree, neither can be trusted, and
// those addresses are left without a row. Reading rows settles this for those
// added so far, so add all of one source before reading any.
//
// A Builder whose distinct rules pass 64 MiB drops all of its rows, with a warning.
type Builder struct {
	rules []*table.Rules // by RulesID, less 1
	ids   map[string]RulesID
	key   []byte
	size  int // of the rules in memory, roughly
	full  bool

	runs    []run
	blocks  [][]Step // the last is being filled; the last run ends at its end while open is set
	open    bool
	settled bool // the runs are in order and apart

	padding []table.Range

	warnings []error
	unlisted int
}

// run is rows without gaps between them, usually one function's. Sorting and
// merging handle runs, so a row is written once and never moved.
// A run holds no pointer, which spares the garbage collector.
type run struct {
	table.Range
	block        uint32
	first, count uint16 // of its steps there
}

const maxBlock = 8192

// Step is a row, which lasts until the next or until its run ends.
type Step struct {
	Start uint32 // from the run's
	Rules RulesID
}

func (b *Builder) steps(r *run) []Step { return b.blocks[r.block][r.first:][:r.count] }

// A few bytes of a file can make a set of many rules, so their size is limited.
// Each costs its encoding, as a key, and these.
const (
	maxRulesBytes       = 64 << 20
	setBytes, ruleBytes = 160, 40
)

// Intern returns the ID of rules equal to s, or 0 once there are too many. The
// caller may go on to change s.
func (b *Builder) Intern(s *table.Rules) RulesID {
	if b.full {
		return 0
	}
	id, size := b.intern(s)
	b.grow(size)
	return id
}

// intern returns the bytes that it has added too.
func (b *Builder) intern(s *table.Rules) (id RulesID, size int) {
	b.key = appendRules(b.key[:0], s)
	if id, ok := b.ids[string(b.key)]; ok {
		return id, 0
	}
	if b.ids == nil {
		b.ids = map[string]RulesID{}
	}
	clone := s.Clone()
	b.rules = append(b.rules, &clone)
	b.ids[string(b.key)] = RulesID(len(b.rules))
	return RulesID(len(b.rules)), setBytes + len(b.key) + ruleBytes*len(s.Regs)
}

// grow drops even the rows so far, since a row that is missing could have contradicted them.
func (b *Builder) grow(size int) {
	if b.size += size; b.size > maxRulesBytes && !b.full {
		b.full, b.runs, b.open = true, nil, false
		b.warnings = slices.Insert(b.warnings, 0, fmt.Errorf("%s: %w: the distinct rules take over %d MiB, so none is used",
			b.rules[len(b.rules)-1].Source, table.ErrUnsupported, maxRulesBytes>>20))
	}
}

// Rules returns what id names, which for 0 is no rules. Do not change it.
func (b *Builder) Rules(id RulesID) *table.Rules {
	if id == 0 {
		return &noRules
	}
	return b.rules[id-1]
}

var noRules table.Rules

// RulesCount returns the highest ID.
func (b *Builder) RulesCount() int { return len(b.rules) }

// Has reports whether any rules are of a source.
func (b *Builder) Has(source table.Source) bool {
	return slices.ContainsFunc(b.rules, func(s *table.Rules) bool { return s.Source == source })
}

// Add says that the rules hold at [start, end). An empty range adds nothing.
func (b *Builder) Add(start, end uint64, id RulesID) {
	if start >= end || id == 0 || b.full {
		return
	}
	block := b.blockFor(1)
	if n := len(b.runs); b.open && b.runs[n-1].End == start && start-b.runs[n-1].Start <= math.MaxUint32 {
		last := &b.runs[n-1]
		*block = append(*block, Step{uint32(start - last.Start), id})
		last.count, last.End = last.count+1, end
		return
	}
	b.AddSteps(table.Range{Start: start, End: end}, []Step{{0, id}})
}

// AddPadding says that a range, which gets no row, is known to hold only traps. Add them in order.
func (b *Builder) AddPadding(r table.Range) {
	if b.padding == nil { // Each function may have some.
		b.padding = make([]table.Range, 0, cap(b.runs))
	}
	b.padding = append(b.padding, r)
}

// StartFunction keeps the next rows apart from those that they may touch.
func (b *Builder) StartFunction() { b.open = false }

// Reserve keeps the next rows, up to this many, from being cut in two at the end of a block.
func (b *Builder) Reserve(rows int) { b.blockFor(min(rows, maxBlock)) }

// AddSteps adds a function's rows at once. They start at 0, ascend, and all have rules.
func (b *Builder) AddSteps(code table.Range, steps []Step) {
	if len(steps) > maxBlock {
		b.StartFunction()
		for i, step := range steps {
			end := code.End
			if i+1 < len(steps) {
				end = code.Start + uint64(steps[i+1].Start)
			}
			b.Add(code.Start+uint64(step.Start), end, step.Rules)
		}
		return
	}
	if b.full {
		return
	}
	if len(b.runs) == cap(b.runs) {
		b.Grow(len(b.runs)) // append would grow it by only a quarter
	}
	block := b.blockFor(len(steps))
	b.runs = append(b.runs, run{code, uint32(len(b.blocks) - 1), uint16(len(*block)), uint16(len(steps))})
	*block = append(*block, steps...)
	b.open, b.settled = true, false
}

// blockFor returns the last block, once it has room for so many steps.
func (b *Builder) blockFor(steps int) *[]Step {
	size := 0
	if n := len(b.blocks); n > 0 {
		last := &b.blocks[n-1]
		if size = cap(*last); len(*last)+steps <= size {
			return last
		}
	}
	b.blocks, b.open = append(b.blocks, make([]Step, 0, min(max(2*size+64, steps), maxBlock))), false
	return &b.blocks[len(b.blocks)-1]
}

// Grow makes room for the rows of so many more functions.
func (b *Builder) Grow(functions int) { b.runs = slices.Grow(b.runs, functions) }

const maxWarnings = 50

// Warn records a fault that cost some rows. It does nothing if err is nil.
func (b *Builder) Warn(err error) {
	switch {
	case err == nil:
	case len(b.warnings) < maxWarnings:
		b.warnings = append(b.warnings, err)
	default:
		b.unlisted++
	}
}

// Warnings returns the first faults, and a count of the rest.
func (b *Builder) Warnings() []string {
	b.settle()
	var texts []string
	for _, err := range b.warnings {
		texts = append(texts, err.Error())
	}
	if b.unlisted > 0 {
		texts = append(texts, fmt.Sprintf("%d more warnings are not listed", b.unlisted))
	}
	return texts
}
