package table

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"sort"
	"sync"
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
	rules []*Rules // by RulesID, less 1
	ids   map[string]RulesID
	key   []byte
	size  int // of the rules in memory, roughly
	full  bool

	runs    []run
	blocks  [][]Step // the last is being filled; the last run ends at its end while open is set
	open    bool
	settled bool // the runs are in order and apart

	warnings []error
	unlisted int
}

// run is rows without gaps between them, usually one function's. Sorting and
// merging handle runs, so a row is written once and never moved.
// A run holds no pointer, which spares the garbage collector.
type run struct {
	Range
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
func (b *Builder) Intern(s *Rules) RulesID {
	if b.full {
		return 0
	}
	id, size := b.intern(s)
	b.grow(size)
	return id
}

// intern returns the bytes that it has added too.
func (b *Builder) intern(s *Rules) (id RulesID, size int) {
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
			b.rules[len(b.rules)-1].Source, ErrUnsupported, maxRulesBytes>>20))
	}
}

// Rules returns what id names, which for 0 is no rules. Do not change it.
func (b *Builder) Rules(id RulesID) *Rules {
	if id == 0 {
		return &noRules
	}
	return b.rules[id-1]
}

var noRules Rules

// Has reports whether any rules are of a source.
func (b *Builder) Has(source Source) bool {
	return slices.ContainsFunc(b.rules, func(s *Rules) bool { return s.Source == source })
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
	b.AddSteps(Range{start, end}, []Step{{0, id}})
}

// AddSteps adds a function's rows at once. They start at 0, ascend, and all have rules.
func (b *Builder) AddSteps(code Range, steps []Step) {
	for len(steps) > maxBlock {
		next := code.Start + uint64(steps[len(steps)-1].Start)
		b.Add(next, code.End, steps[len(steps)-1].Rules)
		code.End, steps = next, steps[:len(steps)-1]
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

// Join adds the rows and warnings of others, which must not be used again.
func (b *Builder) Join(others ...*Builder) {
	var renumbering sync.WaitGroup
	defer renumbering.Wait()
	for _, other := range others {
		switch {
		case b.full:
		case other.full:
			b.full, b.runs, b.open, b.warnings = true, nil, false, append(other.warnings[:1:1], b.warnings...)
		default:
			ids, size := b.adopt(other)
			b.grow(size)
			renumbering.Go(func() { other.renumber(ids) })
		}
	}
	if !b.full {
		b.takeRuns(others...)
	}
}

// joinSource is Join for another source, which has a limit of its own.
func (b *Builder) joinSource(other *Builder) {
	if other.full {
		other.rules, other.blocks = nil, nil
	}
	if ids, _ := b.adopt(other); !b.full {
		other.renumber(ids)
		b.takeRuns(other)
	}
}

func (b *Builder) takeRuns(others ...*Builder) {
	total := len(b.runs)
	for _, other := range others {
		total += len(other.runs)
	}
	if b.open = false; len(b.runs) == 0 && len(others) == 1 {
		b.runs, b.blocks, b.settled = others[0].runs, others[0].blocks, others[0].settled
		return
	}
	if total > cap(b.runs) { // with room for the few rows that later sources add
		b.runs = append(make([]run, 0, total+total/32), b.runs...)
	}
	for _, other := range others {
		for _, r := range other.runs {
			r.block += uint32(len(b.blocks))
			b.runs = append(b.runs, r)
		}
		b.blocks, b.settled = append(b.blocks, other.blocks...), b.settled && len(other.runs) == 0
	}
}

// adopt takes other's rules and warnings. It returns their IDs in b, and the bytes added.
func (b *Builder) adopt(other *Builder) (ids []RulesID, size int) {
	ids = make([]RulesID, len(other.rules)+1)
	for i, s := range other.rules {
		id, added := b.intern(s)
		ids[i+1], size = id, size+added
	}
	for _, err := range other.warnings {
		b.Warn(err)
	}
	b.unlisted += other.unlisted
	return ids, size
}

func (b *Builder) renumber(ids []RulesID) {
	if int(ids[len(ids)-1]) == len(ids)-1 && slices.IsSorted(ids) { // none changes
		return
	}
	for _, steps := range b.blocks {
		for i := range steps {
			steps[i].Rules = ids[steps[i].Rules]
		}
	}
}

// Fill is Join for a source of lower standing: its rows count only where b has none.
func (b *Builder) Fill(lower *Builder) {
	lower.cutOut(b)
	b.joinSource(lower)
}

// Override is Join for a source of higher standing: b's rows give way to it.
func (b *Builder) Override(higher *Builder) {
	b.cutOut(higher)
	b.joinSource(higher)
}

// cutOut removes b's rows wherever other has one.
func (b *Builder) cutOut(other *Builder) {
	b.settle()
	other.settle()
	if len(other.runs) == 0 {
		return
	}
	var touched []run
	kept, theirs := b.runs[:0], other.runs
	for _, r := range b.runs {
		for len(theirs) > 0 && theirs[0].End <= r.Start {
			theirs = theirs[1:]
		}
		if len(theirs) > 0 && theirs[0].Start < r.End {
			touched = append(touched, r)
		} else {
			kept = append(kept, r)
		}
	}
	b.runs, b.open = kept, false
	for _, r := range touched {
		for gap := range other.Gaps(r.Range) {
			for piece, id := range b.within(r, gap) {
				b.Add(piece.Start, piece.End, id)
			}
		}
	}
}

// Gaps yields the parts of a range that have no row, in order.
func (b *Builder) Gaps(within Range) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		at := within.Start
		for _, r := range b.runsFrom(at) {
			if r.Start >= within.End {
				break
			}
			if r.Start > at && !yield(Range{at, r.Start}) {
				return
			}
			at = r.End
		}
		if at < within.End {
			yield(Range{at, within.End})
		}
	}
}

// Rows yields the rows within a range, in order and cut to it.
func (b *Builder) Rows(within Range) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for _, r := range b.runsFrom(within.Start) {
			if r.Start >= within.End {
				return
			}
			for piece, id := range b.within(r, within) {
				if !yield(Row{piece.Start, piece.End, b.Rules(id)}) {
					return
				}
			}
		}
	}
}

// RulesAt returns the rules that hold at an address, or nil.
func (b *Builder) RulesAt(address uint64) *Rules {
	for row := range b.Rows(Range{address, address + 1}) {
		return row.Rules
	}
	return nil
}

// Everywhere is the range of all addresses that a row can have.
var Everywhere = Range{0, ^uint64(0)}

func (b *Builder) runsFrom(address uint64) []run {
	b.settle()
	return b.runs[sort.Search(len(b.runs), func(i int) bool { return b.runs[i].End > address }):]
}

// within yields the run's rows, cut to limits.
func (b *Builder) within(r run, limits Range) iter.Seq2[Range, RulesID] {
	return func(yield func(Range, RulesID) bool) {
		steps, at, end := b.steps(&r), max(r.Start, limits.Start), min(r.End, limits.End)
		i := sort.Search(len(steps), func(i int) bool { return r.Start+uint64(steps[i].Start) > at }) - 1
		for ; at < end; i++ {
			next := end
			if i+1 < len(steps) {
				next = min(r.Start+uint64(steps[i+1].Start), end)
			}
			if !yield(Range{at, next}, steps[i].Rules) {
				return
			}
			at = next
		}
	}
}

// settle sorts the runs and resolves their overlaps. Once it has run, the
// methods that only read are safe to call from several goroutines.
func (b *Builder) settle() {
	if b.settled {
		return
	}
	runs := sortRuns(b.runs)
	apart := 1
	for apart < len(runs) && runs[apart-1].End <= runs[apart].Start {
		apart++
	}
	if b.runs, b.open, b.settled = runs, false, true; apart >= len(runs) {
		return
	}
	b.runs = make([]run, 0, cap(runs))
	for len(runs) > 0 {
		n, reach := 1, runs[0].End
		for ; n < len(runs) && runs[n].Start < reach; n++ {
			reach = max(reach, runs[n].End)
		}
		if n == 1 {
			b.runs = append(b.runs, runs[0])
		} else {
			b.addAgreed(runs[:n])
			b.open = false
		}
		runs = runs[n:]
	}
	b.settled = true
}

// sortRuns is quick on what linkers leave: long ascending stretches, with the
// start-up and cold functions, which come first in memory, strewn among them.
func sortRuns(runs []run) []run {
	byStart := func(x, y run) int { return cmp.Compare(x.Start, y.Start) }
	var strays []run
	kept := 0
	for _, r := range runs {
		if kept > 0 && r.Start < runs[kept-1].Start {
			strays = append(strays, r)
		} else {
			runs[kept] = r
			kept++
		}
	}
	slices.SortFunc(strays, byStart)
	for to := len(runs) - 1; len(strays) > 0; to-- {
		if last := len(strays) - 1; kept > 0 && byStart(runs[kept-1], strays[last]) > 0 {
			kept--
			runs[to] = runs[kept]
		} else {
			runs[to], strays = strays[last], strays[:last]
		}
	}
	return runs
}

// addAgreed adds the parts of overlapping runs at which they all say the same.
func (b *Builder) addAgreed(runs []run) {
	type edge struct {
		at    uint64
		rules RulesID
		count int
	}
	var edges []edge
	for _, r := range runs {
		for piece, id := range b.within(r, r.Range) {
			edges = append(edges, edge{piece.Start, id, 1}, edge{piece.End, id, -1})
		}
	}
	slices.SortFunc(edges, func(x, y edge) int { return cmp.Compare(x.at, y.at) })
	active, warned := map[RulesID]int{}, false
	var sum RulesID // of the active IDs: the ID itself while there is one
	for i, e := range edges[:len(edges)-1] {
		if active[e.rules] == 0 {
			sum += e.rules
		}
		if active[e.rules] += e.count; active[e.rules] == 0 {
			sum -= e.rules
			delete(active, e.rules)
		}
		switch next := edges[i+1].at; {
		case next == e.at:
		case len(active) == 1:
			b.Add(e.at, next, sum)
		case len(active) > 1 && !warned:
			warned = true
			b.Warn(fmt.Errorf("%s: entries overlap and disagree at %#x, so neither is used there", b.Rules(e.rules).Source, e.at))
		}
	}
}
