package analysis

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
	"github.com/unwindd/unwindd/internal/format/builder"
)

const (
	maxNodes   = 1 << 15
	maxRetries = 24
	// maxRecords limits the pieces and the like that following one function makes.
	maxRecords = 1 << 19
	// A flow starts its interned rules afresh after this many.
	maxInternedRules = 4096
)

// start is a place and a state from which to follow the code.
type start struct {
	address uint64
	state   *state
	trust   trust
	steps   int // the most instructions to run
}

// trust is how sure it is that a start's state is right.
type trust uint8

const (
	// onTrial gives up at the first oddity, for a cheap look at many places.
	onTrial trust = iota
	// supposed needs evidence.
	supposed
	// retraced needs evidence too, and goes on through code that has rows or is another function.
	retraced
	// trusted is a function's entry, unless its code says otherwise.
	trusted
)

// outcome is what following the code showed.
type outcome struct {
	pieces []piece
	function
	evidence
	tailCalls     []uint64 // to places not known as entries
	entered       []uint64 // named places that were entered in the middle of a frame
	carried       []carried
	continuations []uint64 // labels that it jumped to through a register
	disputes      []Disagreement
	steps         int
}

func (o *outcome) records() int {
	return len(o.pieces) + len(o.tailCalls) + len(o.entered) + len(o.carried) + len(o.continuations) + recordsInDispute*len(o.disputes)
}

func (o *outcome) bytes() int { return recordBytes * o.records() }

// evidence tells whether a start's state was right.
type evidence struct {
	confirmed    bool // the frame came out even at a return, or met known code
	contradicted bool
	odd          bool
	exhausted    bool
	returns      bool
	callsSafely  bool // it made a call as the ABI wants it, with its return address kept
	jumpsAway    bool // it left by a computed jump
	// reliesOnCallee says that a callee that could not be read was taken to keep a scratch register.
	reliesOnCallee bool
	strays         bool // it returned with an SP or to an address that is not known
	guessedTable   bool // it followed a table whose ends are not known
	// remedy is a start that would not have met the contradiction.
	remedy *state
}

// node is a place where paths may meet. Its run goes on through calls and
// untaken branches, up to the next such place.
type node struct {
	address  uint64
	queued   bool
	body     frame // at the calls of its run
	pieces   []piece
	visits   []visit // if it is retraced
	disputes []Disagreement
	state    state
}

func (n *node) records() int {
	return len(n.pieces) + recordsInDispute*len(n.disputes) + (2+recordsInLabels)*len(n.visits)
}

// flow finds the states in one function at a time, by running its paths until nothing changes.
type flow struct {
	reader
	m        machine
	fork     fork
	start    start
	node     *node // being run
	home     table.Range
	nodes    []*node // reused; the first count are this function's
	count    int
	records  int // of the runs so far
	byPlace  map[uint64]*node
	queue    queue
	unmarked map[uint64]bool // places where paths meet that the sweep did not see
	split    bool            // one of those is new
	deadEnds []uint64        // calls that turned out not to return, and leaps that are never made
	suspect  uint64
	out      outcome
	// afterCalls has SP after each call to unread code, by the base that stands for it while it is unknown.
	afterCalls map[uint64]value
	settled    bool // one of those has just been found

	helpers         map[helperKey]helper
	second          reader     // of helpers
	helperCall      helperCall // the one being run
	waryOfTables    bool       // guessedTable led to a contradiction
	waryOfCallees   bool       // reliesOnCallee was not borne out
	depths          map[uint64]depth
	variants        map[variant]uint64
	labelsMayDiffer bool // from those of the last visit
	spMovedAt       uint64
	loopTries       int
	countedCFA      table.Rule // of the instruction being run, by depths

	plain       plainFlow
	misfits     map[uint64]*outcome // of the orphans that are no entries
	misfitBytes int64

	interned   builder.Builder
	scratch    table.Rules
	rules      *table.Rules // of m's state, unless that has moved
	judged     *table.Rules // the stated ones that holds was last asked about, unless it has moved
	judgedTrue bool
	spare      [2]state
}

func (p *program) newFlow() *flow {
	return &flow{
		reader: p.newReader(), m: machine{abi: p.abi},
		byPlace: map[uint64]*node{}, unmarked: map[uint64]bool{}, afterCalls: map[uint64]value{}, helpers: map[helperKey]helper{},
	}
}

// explore follows the code from a start. An impossible path is blamed on its
// latest call, which is then taken never to return, and it starts over.
func (f *flow) explore(from start) outcome {
	f.start, f.home, f.deadEnds = from, f.program.home(from.address), f.deadEnds[:0]
	f.waryOfCallees, f.waryOfTables = false, false
	f.depths, f.loopTries, f.countedCFA = nil, 0, table.Rule{}
	if f.interned.RulesCount() > maxInternedRules {
		f.interned, f.rules, f.plain.frames = builder.Builder{}, nil, plainFrames{}
	}
	if f.explorePlain() {
		return f.out
	}
	var first evidence
	for steps := 0; ; steps = f.out.steps {
		f.solveAndRevise(steps)
		if len(f.deadEnds) == 0 {
			first = f.out.evidence
		}
		if f.suspect == 0 || f.out.exhausted || from.trust == onTrial || from.trust == retraced {
			break
		}
		if f.deadEnds = append(f.deadEnds, f.suspect); len(f.deadEnds) > maxRetries {
			f.out.exhausted = true
			break
		}
	}
	if from.trust != trusted && first.contradicted && (!f.out.confirmed || f.out.odd) {
		f.out.evidence = first // the retries only cut off the evidence
	}
	if f.out.exhausted || from.trust == onTrial && (f.out.odd || f.out.contradicted) {
		return f.out
	}
	nodes := f.nodes[:f.count]
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.address, b.address) })
	for _, n := range nodes {
		for _, p := range n.pieces {
			f.out.pieces = appendPiece(f.out.pieces, p)
			if within(f.home, p.start) {
				f.out.end = max(f.out.end, p.end)
			}
		}
		f.out.disputes = append(f.out.disputes, n.disputes...)
	}
	f.out.guests = f.guests(nodes)
	return f.out
}

// solveAndRevise solves again if a supposition was not borne out, or a loop's first turn was run without its depths.
func (f *flow) solveAndRevise(steps int) {
	depths := len(f.depths)
	f.solveAndSettle(steps)
	o := &f.out
	if f.suspect != 0 || o.exhausted {
		return
	}
	badTable := o.guessedTable && o.contradicted
	badCallee := o.reliesOnCallee && (o.strays || !o.confirmed && !o.jumpsAway)
	if badTable || badCallee || len(f.depths) > depths {
		f.waryOfTables = f.waryOfTables || badTable
		f.waryOfCallees = f.waryOfCallees || badCallee && !badTable
		f.solveAndSettle(o.steps)
	}
}

func (f *flow) solve(steps int) {
	f.out, f.suspect, f.count, f.queue = outcome{steps: steps}, 0, 0, f.queue[:0]
	f.records = 0
	f.byPlace, f.unmarked = emptied(f.byPlace), emptied(f.unmarked)
	f.m.copyFrom(f.start.state)
	f.m.odd, f.m.keepsLabels, f.spMovedAt = false, f.start.trust == retraced, 0
	f.merge(f.start.address)
	f.split = false
	for len(f.queue) > 0 && !f.stopped() {
		n := heap.Pop(&f.queue).(*node)
		n.queued = false
		f.run(n)
		f.records += n.records()
		if len(f.queue) == 0 && f.split { // some run may have passed the new place by
			f.split = false
			for _, n := range f.nodes[:f.count] {
				f.enqueue(n)
			}
		}
	}
	f.out.odd = f.out.odd || f.m.odd
}

// emptied does not keep a large map, which would be slow to clear each time.
func emptied[V any](m map[uint64]V) map[uint64]V {
	if len(m) > 128 {
		return map[uint64]V{}
	}
	clear(m)
	return m
}

func (f *flow) stopped() bool {
	return f.out.exhausted || f.suspect != 0 ||
		f.start.trust != trusted && f.out.contradicted || f.start.trust == onTrial && (f.out.odd || f.m.odd)
}

func (f *flow) run(n *node) {
	m := &f.m
	m.copyFrom(&n.state)
	f.node, m.moved, n.pieces, n.disputes, n.body = n, true, n.pieces[:0], n.disputes[:0], frame{}
	n.visits = n.visits[:0]
	r := f.region(n.address)
	f.fork.predicate = 0
	for pc := n.address; ; {
		f.out.steps++
		if f.out.steps > f.start.steps || f.out.steps > maxRecords/16 && f.records+n.records()+f.out.records() > maxRecords {
			f.out.exhausted = true
			return
		}
		in := f.lift(f.bytesIn(r, pc), pc)
		if in == nil || f.correcting && r.straddlesEntry(pc, in) {
			f.out.odd = true
			return
		}
		next := pc + uint64(in.Len)
		if f.depths != nil {
			f.applyDepth(pc)
		}
		if in.Flow == lift.Call {
			f.prepareCall(in, pc)
		}
		rules := f.currentRules()
		if f.correcting {
			rules = f.correct(in, pc)
		}
		if in.Flow == lift.Call {
			rules = f.guardRegisterRecord(rules)
		}
		n.pieces = appendPiece(n.pieces, piece{start: pc, end: next, rules: rules})
		if f.start.trust == retraced {
			f.noteVisit(n, in, piece{start: pc, end: next, rules: rules})
		}
		if f.auditing && f.rules != nil && (in.Flow == lift.Call || !f.hasEHABIRow(pc)) {
			n.disputes = f.audit(n.disputes, pc, next)
		}
		m.pc = pc
		if !in.Padding {
			m.lastCall.since++
		}
		if in.If|f.fork.predicate != 0 {
			if !f.runForked(in, next) {
				return
			}
		} else if !f.execute(in, next) {
			return
		}
		pc = next
		if pc >= r.End || !r.isPlain(pc) && r.at(pc)&(markTarget|markEntry|markClaimed) != 0 || len(f.unmarked) > 0 && f.unmarked[pc] {
			f.edge(pc, byFalling)
			return
		}
	}
}

// execute runs an instruction, and reports whether the one at next can follow it.
func (f *flow) execute(in *lift.Insn, next uint64) bool {
	m := &f.m
	before := m.regs[f.sp].n
	m.run(in)
	if m.regs[f.sp].n != before {
		f.spMovedAt = m.pc
	}
	if sp := m.regs[f.sp]; m.moved && sp.isFromCFA() && sp.n > 0 && in.Flow != lift.Return && !m.outermost && f.start.trust != trusted {
		f.out.odd = true
	}
	return in.Flow == lift.Next || f.transfer(in, next)
}

// currentRules returns the rules of the machine's state, or nil if it has none.
func (f *flow) currentRules() *table.Rules {
	if !f.m.moved && f.rules != nil {
		return f.rules
	}
	f.m.moved, f.judged = false, nil
	switch s := &f.scratch; {
	case !f.deriveWith(&f.m.state, f.countedCFA, s):
		f.rules = nil
	case f.rules == nil || s.CFA != f.rules.CFA || s.RA != f.rules.RA || !slices.Equal(s.Regs, f.rules.Regs):
		f.rules = nil
		if id := f.interned.Intern(s); id != 0 {
			f.rules = f.interned.Rules(id)
		}
	}
	return f.rules
}

// merge brings the machine's state to a place in this function.
func (f *flow) merge(address uint64) {
	if f.plain.isActive {
		f.reach(address)
		return
	}
	incoming := &f.m.state
	key := f.placeKey(address)
	n := f.byPlace[key]
	if n == nil {
		if n = f.newNode(address, key); n != nil {
			n.state.copyFrom(incoming)
			n.state.forgetTrivia()
			f.enqueue(n)
		}
		return
	}
	if n.state.regs[f.sp] != incoming.regs[f.sp] || !f.pushes && n.state.used != incoming.used {
		f.settle(n.state.regs[f.sp], incoming.regs[f.sp])
		f.settle(incoming.regs[f.sp], n.state.regs[f.sp])
		both := &f.spare[0]
		both.copyFrom(&n.state)
		if both.meet(incoming); !f.hasCaller(both) && f.hasCaller(&n.state) && f.hasCaller(incoming) {
			switch {
			case incoming.lastCall.address != 0 && incoming.lastCall.since == 0:
				return // that call does not return, and nothing was built on it
			case address <= f.m.pc && f.explainDrift(address, &n.state):
			case incoming.lastCall.safer(n.state.lastCall):
				f.contradict(&n.state)
			default:
				f.contradict(incoming)
			}
		}
	}
	if n.state.meet(incoming) {
		f.enqueue(n)
	}
}

// contradict records that the path to s is impossible.
func (f *flow) contradict(s *state) {
	f.out.contradicted = true
	f.suspect = cmp.Or(f.suspect, s.leap, s.lastCall.address)
}

func (f *flow) newNode(address, key uint64) *node {
	if f.count == maxNodes {
		f.out.exhausted = true
		return nil
	}
	if f.count == len(f.nodes) {
		f.nodes = append(f.nodes, new(node))
	}
	n := f.nodes[f.count]
	f.count++
	n.address, n.queued, n.pieces, n.disputes, n.visits = address, false, n.pieces[:0], nil, nil
	if cap(n.pieces) > 16 { // Otherwise each node would keep the longest run that it ever had.
		n.pieces = nil
	}
	f.byPlace[key] = n
	if f.marks(address)&(markTarget|markEntry) == 0 {
		f.unmarked[address], f.split = true, true
	}
	return n
}

func (f *flow) enqueue(n *node) {
	if !n.queued {
		n.queued = true
		heap.Push(&f.queue, n)
	}
}

// queue yields the lowest address first, so most paths to a place arrive before it is run.
type queue []*node

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].address < q[j].address }
func (q queue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *queue) Push(n any)        { *q = append(*q, n.(*node)) }
func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
