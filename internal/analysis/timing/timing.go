// Package timing corrects when CFI takes effect, on ppc64le and s390x, whose instructions the analysis does not read.
//
// Clang describes a function's finished frame rightly. But it says so before the prologue has run, or
// well after, and it describes no epilogue. So this package follows each function's paths, and notes
// only how far SP has moved and which registers have been stored (paths.go). The slots come from the CFI.
//
// A function is changed only if its rows contradict that, and all else in them bears the paths out.
// One whose rows describe an epilogue, as GCC's do, is left alone.
package timing

import (
	"context"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

// maxFunctionSize bounds the memory, which is some tens of bytes for each instruction.
const maxFunctionSize = 1 << 20

// Decode adds rows for the instructions at which a known row does not hold. Where it cannot tell, it takes that one out of known.
func Decode(ctx context.Context, f *objfile.File, known, out *builder.Builder) error {
	read := readers[f.Arch]
	if read == nil || !f.HasCode {
		return nil
	}
	var doubted []table.Range
	fn := &function{arch: f.Arch, read: read, known: known}
	unread := uint64(f.Size()) // Segments could map the same bytes over and over.
	for stated := range known.Functions(builder.Everywhere) {
		if err := ctx.Err(); err != nil {
			return err
		}
		size := stated.End - stated.Start
		if size > min(maxFunctionSize, unread) || !fn.start(stated) {
			continue
		}
		unread -= size
		fn.code = slices.Grow(fn.code[:0], int(size))[:size]
		if f.ReadCode(stated.Start, fn.code) && fn.isMistimed() {
			doubted = fn.correct(out, doubted)
		}
	}
	known.Withdraw(doubted)
	return nil
}

// A function is the one at hand. Its buffers serve the next.
type function struct {
	arch  *arch.Arch
	read  reader
	known *builder.Builder

	builder.Function
	code []byte
	// saves has the rules of the finished frame. That of the return address is under the link register.
	saves table.Rules
	paths
}

// start is false unless the rows begin as a function does, keep each register in one slot, and never undo the frame.
func (f *function) start(stated builder.Function) bool {
	f.Function, f.saves = stated, table.Rules{Regs: f.saves.Regs[:0]}
	hasMoved := false
	for _, step := range stated.Steps {
		rules := f.known.Rules(step.Rules)
		if hasMoved && rules.CFA == f.cfaAt(0) || f.savedBy(&f.saves)&^f.savedBy(rules) != 0 {
			return false
		}
		hasMoved = rules.CFA != f.cfaAt(0)
		isCFI := rules.Source == table.SourceEHFrame || rules.Source == table.SourceDebugFrame
		if !isCFI || rules.Flags != 0 || rules.CFA.Kind != table.Value {
			return false
		}
		if rules.RA != table.ValueOf(f.arch.Link, 0) && !f.noteSave(f.arch.Link, rules.RA) {
			return false
		}
		if slices.ContainsFunc(rules.Regs, func(r table.RegRule) bool { return !f.noteSave(r.Reg, r.Rule) }) {
			return false
		}
	}
	hasFrame := len(stated.Steps) > 1 || len(f.saves.Regs) > 0
	return hasFrame && f.statedAt(0).CFA == f.cfaAt(0)
}

func (f *function) noteSave(r arch.Reg, rule table.Rule) bool {
	earlier, isKnown := f.saves.Reg(r)
	f.saves.Set(r, rule)
	return rule == table.SavedAt(arch.CFA, rule.Offset) && (!isKnown || earlier == rule)
}

func (f *function) statedAt(offset int) *table.Rules {
	i, isStart := slices.BinarySearchFunc(f.Steps, offset, func(s builder.Step, offset int) int { return int(s.Start) - offset })
	if !isStart {
		i--
	}
	return f.known.Rules(f.Steps[i].Rules)
}

// cfaAt returns the rule for when SP has moved down this far.
func (f *function) cfaAt(depth int64) table.Rule {
	return table.ValueOf(f.arch.SP, depth-f.arch.CallerSP)
}

// savedBy returns the registers that rules take from the stack.
func (f *function) savedBy(rules *table.Rules) (saved registers) {
	if rules.RA.Kind == table.Memory {
		saved = setOf(f.arch.Link)
	}
	for _, r := range rules.Regs {
		saved |= setOf(r.Reg)
	}
	return saved
}

// isMistimed follows the paths.
func (f *function) isMistimed() bool {
	f.reset(len(f.code))
	f.follow(0, state{})
	if f.isConfused {
		return false
	}
	f.followTheRest()
	if f.savedBy(&f.saves)&^f.allStored != 0 {
		return false
	}
	for _, step := range f.Steps {
		cfa := f.known.Rules(step.Rules).CFA
		if cfa.Base == f.arch.SP && !f.depths[cfa.Offset+f.arch.CallerSP] && !f.depths[unknownDepth] {
			return false // Something that was not understood has moved SP.
		}
	}
	return slices.ContainsFunc(f.visits, func(v visit) bool {
		stated := f.statedAt(v.offset)
		return !v.isInDoubt && (f.cfaOf(&v, stated) != stated.CFA || f.savedBy(stated)&^v.stored != 0)
	})
}

// cfaOf trusts a frame pointer while there is a frame.
func (f *function) cfaOf(v *visit, stated *table.Rules) table.Rule {
	switch {
	case v.depth == 0, v.depth != unknownDepth && stated.CFA.Base == f.arch.SP:
		return f.cfaAt(v.depth)
	case stated.CFA == f.cfaAt(0):
		return table.Rule{} // SP has just moved by an amount from a register.
	}
	return stated.CFA
}

// correct adds the rows that differ, and appends the code that should have none.
func (f *function) correct(out *builder.Builder, doubted []table.Range) []table.Range {
	slices.SortFunc(f.visits, func(a, b visit) int { return a.offset - b.offset })
	for _, v := range f.visits {
		stated := f.statedAt(v.offset)
		code := table.Range{Start: f.Start + uint64(v.offset), End: f.Start + uint64(v.offset+v.size)}
		rules := table.Rules{Source: table.SourceAnalysis, CFA: f.cfaOf(&v, stated), RA: table.ValueOf(f.arch.Link, 0)}
		for _, r := range f.saves.Regs {
			switch {
			case setOf(r.Reg)&(v.stored&^v.restored) == 0:
			case r.Reg == f.arch.Link:
				rules.RA = r.Rule
			default:
				rules.Set(r.Reg, r.Rule)
			}
		}
		switch {
		case v.isCall:
		case v.isInDoubt || rules.CFA == table.Rule{}:
			doubted = append(doubted, code)
		case rules.CFA != stated.CFA || f.savedBy(&rules) != f.savedBy(stated):
			out.Add(code.Start, code.End, out.Intern(&rules))
		}
	}
	return doubted
}
