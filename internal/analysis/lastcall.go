package analysis

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
)

// CallBytes is how much of the code before a return address RulesAtLastCall is given.
const CallBytes = 8

// RulesAtLastCall is for code whose function's start is not known. If a call leads back to the return address,
// and only an epilogue follows, it returns the rules at that call. It is for x86_64 and arm64.
func RulesAtLastCall(a *arch.Arch, code []byte, returnAddress uint64) *table.Rules {
	if a != arch.X86_64 && a != arch.ARM64 {
		return nil
	}
	lifter := lift.For(a).NewLifter()
	if !endsWithCall(a, lifter, code[:CallBytes], returnAddress) {
		return nil
	}
	e := epilogue{sp: lift.Reg(a.SP), slots: map[lift.Reg]int64{}}
	for rest, pc := code[CallBytes:], returnAddress; len(rest) > 0; {
		in := lifter(rest, pc)
		switch {
		case in == nil:
			return nil
		case in.Flow == lift.Return:
			return e.rules(a, in)
		case in.Flow != lift.Next || !e.apply(in.Ops):
			return nil
		}
		rest, pc = rest[in.Len:], pc+uint64(in.Len)
	}
	return nil
}

func endsWithCall(a *arch.Arch, lifter lift.Lifter, code []byte, end uint64) bool {
	for size := 2; size <= len(code); size++ {
		if a == arch.ARM64 && (size != 4 || end%4 != 0) {
			continue
		}
		in := lifter(code[len(code)-size:], end-uint64(size))
		if in != nil && in.Flow == lift.Call && int(in.Len) == size {
			return true
		}
	}
	return false
}

// An epilogue only frees the stack, and loads registers from it. Its offsets count from SP at its start.
type epilogue struct {
	sp    lift.Reg
	freed int64
	slots map[lift.Reg]int64
}

// apply returns false at any other effect.
func (e *epilogue) apply(ops []lift.Op) bool {
	for _, op := range ops {
		switch {
		case op.A != e.sp || op.B != lift.None:
			return false
		case op.Kind == lift.Set && op.Dst == e.sp && op.Imm >= 0:
			e.freed += op.Imm
		case op.Kind == lift.Load && op.Dst != e.sp && op.Dst < lift.Temp && op.Size == 8:
			e.slots[op.Dst] = e.freed + op.Imm
		default:
			return false
		}
	}
	return true
}

func (e *epilogue) rules(a *arch.Arch, ret *lift.Insn) *table.Rules {
	const plainReturn = 1 // in bytes; a longer one on x86 frees its caller's arguments
	cfa, raSlot := e.freed+8, e.freed
	if a == arch.ARM64 {
		slot, isSaved := e.slots[lift.Reg(a.Link)]
		if !isSaved || ret.Via != lift.Reg(a.Link) {
			return nil
		}
		cfa, raSlot = e.freed, slot
	} else if ret.Len != plainReturn {
		return nil
	}
	rules := &table.Rules{Source: table.SourceAnalysis, CFA: table.ValueOf(a.SP, cfa), RA: table.SavedAt(arch.CFA, raSlot-cfa)}
	for _, r := range a.Preserved {
		if slot, isSaved := e.slots[lift.Reg(r)]; isSaved && r < arch.Reg(lift.Temp) && r != a.Link {
			rules.Set(r, table.SavedAt(arch.CFA, slot-cfa))
		}
	}
	return rules
}
