package analysis

import (
	"bytes"
	"context"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
)

// An orphan is code that no known path reaches: a function that is only called
// through a pointer, a landing pad, or a case of a jump table that was not
// found. Each state that it might start in is tried, and the code itself must
// bear one out: by returning with the stack even, by running into known code
// with the same frame or, failing those, by doing nothing that the ABI forbids.

const (
	orphanPasses = 3
	x86Nop       = 0x90
)

func (p *program) analyseOrphans(ctx context.Context) error {
	if err := p.tryLikelyEntries(ctx); err != nil {
		return err
	}
	if err := p.retraceSharedCode(ctx); err != nil {
		return err
	}
	f, pending := p.newFlow(), p.extents()
	f.misfits = map[uint64]*outcome{}
	for pass := range orphanPasses {
		var left []table.Range
		for _, code := range pending {
			left = f.adoptOrphans(ctx, left, code, pass)
		}
		p.memory.spend(2 * addressBytes * len(left))
		pending = left
	}
	p.memory.refund(int(f.misfitBytes))
	return ctx.Err()
}

// tryLikelyEntries takes the plain functions first, since that can use all cores.
func (p *program) tryLikelyEntries(ctx context.Context) error {
	var likely []uint64
	for _, r := range p.regions {
		for address := range r.marked(r.Range, markPointed|markAligned) {
			if r.at(address)&(markClaimed|markTarget) == 0 {
				likely = append(likely, address)
			}
		}
	}
	defer p.reveal()
	return p.exploreAll(ctx, likely, onTrial, func(_ []uint64, outcomes []outcome) {
		for i := range outcomes {
			if o := &outcomes[i]; o.confirmed && !p.isAnyTaken(o.pieces) {
				p.claimHidden(o)
			}
		}
	})
}

// adoptOrphans appends to left the parts of code that a later pass may do better on. Each starts with its neighbour.
func (f *flow) adoptOrphans(ctx context.Context, left []table.Range, code table.Range, pass int) []table.Range {
	r, from := f.region(code.Start), code.Start
	var owner function
	var neighbour *function // whose code ends where pc is, but for padding
	for pc := code.Start + -code.Start%f.Align; pc < code.End && f.spareSteps > stepsAtLeast; {
		if r.at(pc)&markClaimed != 0 {
			from, pc = pc, r.nextUnclaimed(pc)
			owner = f.catalog.function(r.pieceAt(pc - 1).owner)
			neighbour = owner.before(pc)
			pc += -pc % f.Align
			continue
		}
		if f.isData(pc) {
			pc += f.Align
			continue
		}
		if after := f.skipPadding(pc); after != pc {
			// GCC starts a cold part with a nop where a landing pad would come first, so that is another function's.
			if f.pushes && after == pc+1 && bytes.HasPrefix(f.bytesIn(r, pc), []byte{x86Nop}) {
				neighbour = nil
			}
			pc = after
			continue
		}
		if ctx.Err() != nil {
			break
		}
		// The code that jumps here knows the state, if it is found in time.
		waits := pass == 0 && r.at(pc)&markTarget != 0
		isHopeless := !waits && f.isLoneTrap(pc, neighbour)
		if !waits && !isHopeless && f.adopt(pc, neighbour, pass == orphanPasses-1) {
			continue
		}
		pc = f.nextOrphan(r, pc)
		// Assembly may put a jump table among its cases, and some word of that is no instruction.
		if f.pushes || neighbour == nil || neighbour.dispatch.rules == nil || f.insn(pc-f.Align) != nil {
			neighbour = nil
		}
		if n := len(left); n > 0 && left[n-1].Start == from {
			left[n-1].End = min(pc, r.End)
		} else if !isHopeless {
			left = append(left, table.Range{Start: from, End: min(pc, r.End)})
		}
	}
	return left
}

// isLoneTrap recognises what compilers leave after a failed check. It proves no state, so it can only be a case or a function by itself.
func (f *flow) isLoneTrap(pc uint64, neighbour *function) bool {
	in := f.insn(pc)
	mayBeCase := neighbour != nil && neighbour.dispatch.rules != nil
	return in != nil && in.Flow == lift.Trap && in.Ends() && !mayBeCase && f.marks(pc)&(markPointed|markNamed) == 0
}

// exploreAsEntry does not try again what has gone badly in an earlier pass, unless some of its code has been claimed since.
func (f *flow) exploreAsEntry(pc uint64) outcome {
	const fewSteps, shareOfBudget = 32, 16
	isClaimed := func(c piece) bool { return (f.marks(c.start)|f.marks(c.end-1))&markClaimed != 0 }
	if earlier := f.misfits[pc]; earlier != nil && !slices.ContainsFunc(earlier.pieces, isClaimed) {
		return *earlier
	}
	o := f.exploreSpare(pc, &f.entry, supposed)
	if !o.isProved() && !o.isPlausible() && !o.exhausted && o.steps > fewSteps && f.misfitBytes < f.memory.allowed/shareOfBudget {
		f.misfitBytes += int64(o.bytes() + outcomeBytes)
		f.memory.spend(o.bytes() + outcomeBytes)
		f.misfits[pc] = new(o)
	}
	return o
}

// nextOrphan passes over a block.
func (f *flow) nextOrphan(r *region, pc uint64) uint64 {
	for {
		in := f.insn(pc)
		if in == nil {
			return pc + f.Align
		}
		pc += uint64(in.Len)
		if pc >= r.End || r.at(pc)&(markClaimed|markPointed|markEntry) != 0 || in.Padding && r.at(pc)&markAligned != 0 || in.Ends() {
			return pc
		}
	}
}

// adopt claims the orphan at pc if some state fits it.
func (f *flow) adopt(pc uint64, neighbour *function, lastChance bool) bool {
	if neighbour == nil {
		neighbour = &function{}
	}
	asEntry := f.exploreAsEntry(pc)
	if asEntry.isProved() {
		return f.accept(pc, &asEntry)
	}
	// It may well look odd: GCC saves only LR and FP in an Arm function that never returns.
	if f.isArmPrologue(pc) && asEntry.callsSafely && !asEntry.contradicted && !asEntry.exhausted {
		asEntry.disputes = nil
		return f.accept(pc, &asEntry)
	}
	var asPart [2]outcome
	for i, from := range [...]frame{neighbour.dispatch, neighbour.body} {
		asPart[i].contradicted = true
		if resumed := &f.spare[1]; f.isFrameNearby(from, pc) && f.resume(from, resumed) {
			asPart[i] = f.exploreSpare(pc, resumed, supposed)
			asPart[i].function = *neighbour
		}
		if asPart[i].isProved() {
			return f.accept(pc, &asPart[i])
		}
	}
	for _, remedy := range [...]*state{asPart[0].remedy, asPart[1].remedy, asEntry.remedy, f.resolverEntry(pc)} {
		if remedy != nil && f.hasCaller(remedy) {
			if o := f.exploreSpare(pc, remedy, supposed); o.isProved() {
				f.takeBodyFromStart(&o, remedy)
				return f.accept(pc, &o)
			}
		}
	}

	asCase, asPad := &asPart[0], &asPart[1]
	marks := f.marks(pc)
	inside := pc < neighbour.end && within(f.program.home(neighbour.end-1), pc)
	// An Arm function that never returns may save nothing, and so fit any frame. Real landing pads have EHABI's rows.
	if f.thumbBit != 0 {
		asPad.odd = true
		asCase.odd = asCase.odd || marks&markNamed != 0 || marks&markPointed != 0 && !inside || f.isArmPrologue(pc)
	}
	// What is jumped to from afar may start a cold part, so the code before it says nothing of its frame.
	if marks&markFar != 0 && !inside {
		asPad.odd, asCase.odd = true, true
	}
	var likeliest *outcome
	switch {
	case asEntry.isPlausible() && (asEntry.callsSafely || f.followsPrologue(asEntry.dispatch.rules, marks)):
		likeliest = &asEntry
	case asCase.isPlausible() && (inside || !asEntry.isPlausible()):
		likeliest = asCase
	// A case of a function with no frame needs no telling from an entry.
	case asEntry.isPlausible() && asEntry.jumpsAway && neighbour.dispatchesBare && !asCase.isPlausible():
		likeliest = &asEntry
	case asPad.isPlausible() && asPad.callsSafely:
		likeliest = asPad
	case asEntry.isPlausible() && !asCase.isPlausible() && !inside &&
		(marks&(markPointed|markNamed) != 0 || asEntry.jumpsAway && (marks&markTarget == 0 || lastChance)):
		likeliest = &asEntry
	default:
		return false
	}
	likeliest.disputes = nil // not sure enough to blame a producer
	return f.accept(pc, likeliest)
}

// takeBodyFromStart gives a landing pad that only jumps into known code the frame
// that it was shown to start in, which the pads after it need.
func (f *flow) takeBodyFromStart(o *outcome, start *state) {
	sp := start.regs[f.sp]
	if o.body.rules != nil || !f.pushes || !sp.isFromCFA() || sp.n%callAlignment != 0 {
		return
	}
	rules := new(table.Rules)
	if f.derive(start, rules) {
		o.body = frame{rules, sp}
	}
}

// followsPrologue reports whether rules, which may be nil, show that an orphan has saved what only a
// function's start does. On x86 a push may be of an argument, so the orphan must also be aligned.
func (c *abi) followsPrologue(rules *table.Rules, marks mark) bool {
	if rules == nil || !c.pushes {
		return rules != nil && rules.RA.Kind == table.Memory
	}
	return marks&markAligned != 0 && slices.ContainsFunc(rules.Regs, func(r table.RegRule) bool { return r.Kind == table.Memory })
}

// isArmPrologue reports whether the block at pc pushes LR, which only a function's start does.
func (f *flow) isArmPrologue(pc uint64) bool {
	const reach = 16 // instructions that may be scheduled ahead of the push
	for n := 0; n < reach && f.thumbBit != 0; n++ {
		in := f.insn(pc)
		if in == nil || in.Flow != lift.Next {
			break
		}
		if slices.ContainsFunc(in.Ops, func(op lift.Op) bool { return op.Kind == lift.Store && op.Dst == f.ra && op.A == f.sp && op.Imm < 0 }) {
			return true
		}
		pc += uint64(in.Len)
	}
	return false
}

// isArmPush reports whether the instruction at pc pushes a register. A named function
// that starts so is an ordinary one even if it then gives up LR, as __cxa_end_cleanup does.
func (f *flow) isArmPush(pc uint64) bool {
	if f.thumbBit == 0 {
		return false
	}
	in := f.insn(pc)
	return in != nil && slices.ContainsFunc(in.Ops, func(op lift.Op) bool { return op.Kind == lift.Store && op.A == f.sp && op.Imm < 0 })
}

// resolverEntry is the state in which the PLT of either Arm enters the loader's lazy
// resolver: it has pushed LR, on arm64 above another word. It is nil where that cannot be.
func (f *flow) resolverEntry(pc uint64) *state {
	pushed := map[*arch.Arch]int64{arch.ARM: 4, arch.ARM64: 16}[f.arch]
	if pushed == 0 || f.marks(pc)&(markPointed|markNamed) == 0 {
		return nil
	}
	s := f.entry
	s.regs[f.sp], s.regs[f.ra] = fromCFA(-pushed), value{}
	s.keep(fromCFA(-f.word), originalOf(f.ra))
	return &s
}

func (e *evidence) isProved() bool    { return e.confirmed && !e.contradicted && !e.exhausted }
func (e *evidence) isPlausible() bool { return !e.odd && !e.contradicted && !e.exhausted }

func (f *flow) accept(pc uint64, o *outcome) bool {
	f.claim(o)
	return f.marks(pc)&markClaimed != 0
}
