// Package table holds the one model that every unwind format is decoded into:
// rows of rules, and the immutable packed table that stores them.
//
// Addresses are those of the binary as it was linked, never a process's.
package table

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/cursor"
)

var (
	// ErrCorrupt marks input that breaks its format's rules.
	ErrCorrupt = cursor.ErrCorrupt
	// ErrUnsupported marks input that may be valid but is not understood.
	ErrUnsupported = cursor.ErrUnsupported
)

// Source says where a row or a frame came from. The numbers are stored.
type Source uint8

// Those from SourceSample on are of frames only.
const (
	SourceEHFrame Source = iota + 1
	SourceDebugFrame
	SourceSFrame
	SourceIA64
	SourceARMExidx
	SourceCompactUnwind
	SourcePEPdata
	SourcePDB
	SourceGoPclntab
	SourceORC
	SourceBreakpad
	SourceAnalysis
	SourceSignal
	SourceSample
	SourceFramePointer
	SourceScan
	SourceBadCall
	SourceFrameSize
)

var sourceNames = []string{
	"unknown", "eh_frame", "debug_frame", "sframe", "ia64", "arm_exidx", "compact_unwind", "pe_pdata", "pdb",
	"go_pclntab", "orc", "breakpad", "analysis", "signal", "sample", "frame_pointer", "scan", "bad_call", "frame_size",
}

func (s Source) String() string {
	if int(s) >= len(sourceNames) {
		return sourceNames[0]
	}
	return sourceNames[s]
}

// IsGuess reports whether a frame that was found in this way may be wrong.
func (s Source) IsGuess() bool {
	return s == SourceFramePointer || s == SourceScan || s == SourceFrameSize
}

// RowSources lists the sources that a row can have.
func RowSources() (sources []Source) {
	for s := range Source(len(sourceNames)) {
		if s.isOfRows() {
			sources = append(sources, s)
		}
	}
	return sources
}

func (s Source) isOfRows() bool {
	return s > 0 && int(s) < len(sourceNames) && (s < SourceSample || s > SourceFrameSize)
}

// ParseSource reads the name of a source of rows: "eh_frame", ".eh_frame" or "SOURCE_EH_FRAME".
func ParseSource(name string) (Source, error) {
	plain := strings.TrimPrefix(strings.ToLower(strings.TrimLeft(strings.TrimSpace(name), ".")), "source_")
	var names []string
	for _, s := range RowSources() {
		if s.String() == strings.ReplaceAll(plain, "-", "_") {
			return s, nil
		}
		names = append(names, s.String())
	}
	return 0, fmt.Errorf("unknown source %q: use one of %s", name, strings.Join(names, ", "))
}

// RuleKind says how a Rule finds its value. The numbers are stored.
type RuleKind uint8

const (
	// Undefined is no value. As the return address, it marks the outermost frame.
	Undefined RuleKind = iota
	// Value is Base + Offset.
	Value
	// Memory is the word at Base + Offset.
	Memory
	// PLT is SP plus one word, plus another once PC & 15 >= Offset.
	PLT
	// ValueExpr is the result of Expr.
	ValueExpr
	// MemoryExpr is the word at the result of Expr.
	MemoryExpr
)

// Rule finds one of the caller's values from the callee's registers and memory.
type Rule struct {
	Kind   RuleKind
	Base   arch.Reg // a register or arch.CFA
	Offset int64
	// Expr is DWARF bytecode with little-endian operands. Except in
	// the CFA's own rule, its stack starts with the CFA.
	Expr string
}

// ValueOf returns the rule base + offset.
func ValueOf(base arch.Reg, offset int64) Rule { return Rule{Kind: Value, Base: base, Offset: offset} }

// SavedAt returns the rule [base + offset].
func SavedAt(base arch.Reg, offset int64) Rule { return Rule{Kind: Memory, Base: base, Offset: offset} }

// RegRule is the rule for one of the caller's registers.
type RegRule struct {
	Reg arch.Reg
	Rule
}

// Flags qualify a set of rules. The numbers are stored.
type Flags uint8

const (
	// Signal means that the caller was interrupted: its PC is exact, not a
	// return address, and its stack may be anywhere.
	Signal Flags = 1 << iota
	// SignedRA means that the return address holds an authentication code.
	SignedRA
	// OthersUnknown means that registers with no rule are unknown. Without it,
	// those that the ABI preserves are unchanged.
	OthersUnknown
	// StackSwitch means that the caller runs on another stack. With an undefined
	// return address, there is a caller but it cannot be found.
	StackSwitch
	// RedZone means that an x86 function saves registers below SP. Without it, a
	// slot below SP is one that the epilogue has popped.
	RedZone
)

// Rules lead from a frame to its caller's. The caller's SP is the CFA plus the
// architecture's CallerSP, unless Regs has a rule for it.
type Rules struct {
	Source Source
	Flags  Flags
	CFA    Rule
	RA     Rule
	Regs   []RegRule // by register number, each at most once
}

// Reg returns the rule for r, if there is one.
func (s *Rules) Reg(r arch.Reg) (Rule, bool) {
	if i, ok := s.find(r); ok {
		return s.Regs[i].Rule, true
	}
	return Rule{}, false
}

// Set gives r a rule, in place of any that it had.
func (s *Rules) Set(r arch.Reg, rule Rule) {
	if i, ok := s.find(r); ok {
		s.Regs[i].Rule = rule
	} else {
		s.Regs = slices.Insert(s.Regs, i, RegRule{r, rule})
	}
}

// Unset takes away the rule for r.
func (s *Rules) Unset(r arch.Reg) {
	if i, ok := s.find(r); ok {
		s.Regs = slices.Delete(s.Regs, i, i+1)
	}
}

// IsPopped reports whether a register's rule names a slot that has been popped
// into that register. A sample may lack the slot, or it may have been overwritten.
func (s *Rules) IsPopped(r Rule, a *arch.Arch) bool {
	return r.Kind == Memory && r.Base == arch.CFA && s.CFA.Kind == Value && s.CFA.Base == a.SP && r.Offset < -s.CFA.Offset &&
		a.Link == arch.None && s.Flags&(RedZone|Signal) == 0
}

// Clone returns a copy that can be changed.
func (s *Rules) Clone() Rules {
	c := *s
	c.Regs = slices.Clone(s.Regs)
	return c
}

func (s *Rules) find(r arch.Reg) (int, bool) {
	i := sort.Search(len(s.Regs), func(i int) bool { return s.Regs[i].Reg >= r })
	return i, i < len(s.Regs) && s.Regs[i].Reg == r
}

// Row is the rules that hold at the addresses [Start, End). The rows of a table
// share their Rules: do not change them.
type Row struct {
	Start, End uint64
	*Rules
}
