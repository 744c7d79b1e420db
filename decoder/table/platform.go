package table

import (
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// A row's source also tells what platform its code runs on. These are the facts
// that a walk needs of that, so that the stepper knows no format.

// HasTrampolines reports whether the source's signal rows are those of code that a
// handler returns to. Go's runtime, Linux's kernel and Windows call their handlers.
func (s Source) HasTrampolines() bool {
	return s != SourceGoPclntab && s != SourceORC && s != SourcePEPdata
}

// IsReturnedToWithoutCall reports whether the kernel or a runtime puts the
// address of this code on a stack, as Go does with the root of each goroutine.
func (r *Rules) IsReturnedToWithoutCall() bool {
	return r.Flags&Signal != 0 || r.Source == SourceGoPclntab && r.RA.Kind == Undefined
}

// AddressBits returns the most bits that an address in the binary's process can
// have. Apple's arm64 systems use the rest of a return address for its signature.
func (t *Table) AddressBits() uint {
	source := int(SourceCompactUnwind)
	if t.Arch() == arch.ARM64 && source < len(t.rowsBySource) && t.rowsBySource[source] > 0 {
		return 47
	}
	return 64
}

// Lacks is a set of things that a binary's files do not tell. The numbers are stored.
type Lacks uint8

const (
	// LacksEpilogues marks a Windows or Apple binary without its executable. Their formats
	// describe the finished frame, and only the instructions show prologues and epilogues.
	// It also marks one whose functions were cut into pieces after linking.
	LacksEpilogues Lacks = 1 << iota
	// LacksTrueRoots marks ORC from before Linux 6.4, which has one mark
	// for the end of the stack and for code that cannot be unwound.
	LacksTrueRoots
)

// Scope is how far a row can be believed. Each doubts more than the one before.
type Scope uint8

const (
	// Exact rules hold at every instruction of their row.
	Exact Scope = iota
	// Copied rules were converted by a tool that silently drops what it cannot express.
	Copied
	// AtCalls rules hold at calls, but not in a prologue or an epilogue.
	AtCalls
	// BySizes rules add up the parts of an x86 frame and the callee's
	// arguments. They miss any other arguments that are on the stack.
	BySizes
)

// CalleeArgs is x86's pseudo register, in which a row hands the size of its function's arguments to the caller's row.
var CalleeArgs, _ = arch.X86.ParseReg("callee_args")

var readsCalleeArgs = string(dwarfexpr.Expr("").Reg(uint16(CalleeArgs), 0))

// IsBySizes reports whether the rules are frame data that finds the CFA from the sizes of the frame's parts.
func (r *Rules) IsBySizes() bool {
	return (r.Source == SourcePDB || r.Source == SourceBreakpad) && strings.Contains(r.CFA.Expr, readsCalleeArgs)
}

// Scope returns how far the rules of one of the table's rows can be believed.
func (t *Table) Scope(r *Rules) Scope {
	switch lacks := t.image.Lacks; {
	case r.Flags&(Signal|StackSwitch) != 0:
		return Exact
	case r.RA.Kind == Undefined:
		if lacks&LacksTrueRoots != 0 && r.Source == SourceORC {
			return AtCalls
		}
		return Exact
	case r.IsBySizes():
		return BySizes
	case lacks&LacksEpilogues != 0:
		return AtCalls
	case r.Source == SourceARMExidx && t.image.BigEndian: // The analysis corrects only little-endian code.
		return AtCalls
	case r.Source == SourceBreakpad:
		return Copied
	}
	return Exact
}

// ScopeAtCall is Scope for a frame that is at a call.
func (t *Table) ScopeAtCall(r *Rules) Scope {
	scope := t.Scope(r)
	switch {
	case scope != AtCalls:
		return scope
	case r.Source == SourceBreakpad:
		return Copied
	}
	return Exact
}

// PrecedesTrampoline reports the byte by which a recognised signal trampoline's row starts early, for
// the sake of return addresses. On x86 a thread can be at that byte, if it is another function's ret.
func (t *Table) PrecedesTrampoline(r *Rules, address uint64) bool {
	if r.Source != SourceSignal || t.Arch() != arch.X86 && t.Arch() != arch.X86_64 {
		return false
	}
	before := t.RulesAt(address - 1)
	return address > 0 && (before == nil || before.Source != SourceSignal)
}

// SavesAfterFrame reports whether a prologue may store registers once it has moved SP, as on Windows x64.
func (t *Table) SavesAfterFrame() bool { return t.isWindowsX64() }

// IgnoresAlloca reports whether the rules are from a symbol file for Windows x64 that has only the size of each fixed frame.
func (t *Table) IgnoresAlloca(r *Rules) bool {
	return r.Source == SourceBreakpad && r.Flags&OthersUnknown != 0 && r.RA.Kind != Undefined && r.CFA.Base == t.Arch().SP && t.isWindowsX64()
}

// KeepsFrameChain reports whether FP points at a record of the caller's FP and the return address.
func (t *Table) KeepsFrameChain() bool { return !t.isWindowsX64() }

// isWindowsX64 knows that ABI by what its calls preserve.
func (t *Table) isWindowsX64() bool {
	return t.Arch() == arch.X86_64 && len(t.image.AlsoPreserved) > 0
}
