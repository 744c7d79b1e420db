package analysis

import (
	"encoding/binary"
	"math"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
)

// plainFrame is a frame as compilers make it: SP is a known distance from the CFA, and each preserved
// register is either untouched or saved above SP. Equal ones are one value.
type plainFrame struct {
	frame
	state state // which knows nothing else
	// An instruction may matter if it uses what is watched, as in lift.Glance, or memory from the saved registers upward.
	watched                  uint32
	savedFromSP, savedFromFP int32
}

// These are bits of lift.Glance.Uses.
const (
	usesSP    = 1 << 4
	basedOnSP = 1 << (lift.BaseShift + 4)
	basedOnFP = 1 << (lift.BaseShift + 5)
)

// ignores reports whether an instruction that goes on to the next surely leaves the frame as it is.
func (p *plainFrame) ignores(g lift.Glance) bool {
	watched := p.watched
	if g.Offset >= p.savedFromSP {
		watched |= basedOnSP
	}
	if g.Offset >= p.savedFromFP {
		watched |= basedOnFP
	}
	return g.Uses&watched == 0
}

// plainFrames remembers what instructions do to frames. A program has few distinct prologues and epilogues.
type plainFrames struct {
	byFrame map[frame]*plainFrame
	entry   *plainFrame
	effects []effect // by a hash; those that meet in a slot take turns
}

type effect struct {
	before, after *plainFrame
	insn          uint64
}

const (
	maxKeptFrames = 4096 // from one function to the next
	effectBits    = 12
)

func (f *flow) entryFrame() *plainFrame {
	known := &f.plain.frames
	if known.entry == nil || len(known.byFrame) > maxKeptFrames {
		*known = plainFrames{byFrame: map[frame]*plainFrame{}, effects: make([]effect, 1<<effectBits)}
		f.m.copyFrom(&f.entry)
		known.entry = f.currentPlainFrame()
	}
	return known.entry
}

// frameAfter returns the frame that the instruction at the start of code leaves, or nil if that is not plain.
func (f *flow) frameAfter(before *plainFrame, code []byte, size uint8, pc uint64) *plainFrame {
	e := &effect{}
	if size <= 8 && len(code) >= 8 {
		insn := binary.LittleEndian.Uint64(code) << (64 - 8*size) >> (64 - 8*size)
		key := insn + uint64(before.sp.n)<<20 + uint64(before.watched)<<32
		e = &f.plain.frames.effects[key*0x9e3779b97f4a7c15>>(64-effectBits)]
		if e.before == before && e.insn == insn {
			return e.after
		}
		*e = effect{before: before, insn: insn}
	}
	if in := f.lift(code, pc); in != nil && in.Len == size && in.Flow == lift.Next {
		f.m.copyFrom(&before.state)
		f.m.pc, f.m.moved, f.plain.loaded = pc, false, nil
		f.m.run(in)
		switch {
		case f.pointsAtSaved(before):
		case f.m.moved || f.m.odd:
			e.after = f.currentPlainFrame()
		default:
			e.after = before
		}
	}
	return e.after
}

// pointsAtSaved reports whether a register that a plain frame would forget could be used to overwrite a saved one.
func (f *flow) pointsAtSaved(p *plainFrame) bool {
	for r := range lift.Reg(x86Registers) {
		if v := f.m.regs[r]; r != f.sp && r != f.fp && v.isFromCFA() && v.n < 0 && v.n >= p.sp.n+int64(p.savedFromSP) {
			return true
		}
	}
	return false
}

// currentPlainFrame returns that of the machine's state, or nil.
func (f *flow) currentPlainFrame() *plainFrame {
	f.m.moved = true
	key := frame{f.currentRules(), f.m.regs[f.sp]}
	known := f.plain.frames.byFrame
	if f.m.odd || key.rules == nil || !key.sp.isFromCFA() {
		return nil
	}
	if known[key] == nil {
		known[key] = f.newPlainFrame(key)
	}
	return known[key]
}

func (c *abi) newPlainFrame(from frame) *plainFrame {
	const largest = 1 << 30
	rules := from.rules
	p := &plainFrame{frame: from, savedFromFP: math.MaxInt32}
	if rules.RA != table.SavedAt(arch.CFA, -c.word) || from.sp.n < -largest || from.sp.n > -c.word || !c.resume(from, &p.state) {
		return nil
	}
	lowest, intact := -c.word, uint32(c.kept)&^(1<<c.sp)
	for _, r := range rules.Regs {
		if r.Rule != table.SavedAt(arch.CFA, r.Offset) || r.Offset < from.sp.n {
			return nil
		}
		lowest, intact = min(lowest, r.Offset), intact&^(1<<r.Reg)
	}
	p.watched = uint32(lift.X86Set(intact|1<<c.sp|1<<c.fp)) | uint32(lift.X86Set(intact))<<lift.BaseShift
	p.savedFromSP = int32(lowest - from.sp.n)
	if rules.CFA.Base == c.arch.FP {
		p.savedFromFP = int32(lowest + rules.CFA.Offset)
	}
	return p
}
