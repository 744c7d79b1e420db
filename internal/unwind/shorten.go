package unwind

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// Short is a set of rules cut down to PC, SP, FP and the link register, for a
// walk that wants only addresses.
type Short struct {
	CFAOffset int32 // from SP or FP; for ShortPLT, the threshold
	RAOffset  int16 // from the CFA
	FPOffset  int16 // from the CFA
	CFA       ShortKind
	RA        ShortKind
	FP        ShortKind
	Source    table.Source
}

// ShortKind says where a Short finds a value.
type ShortKind uint8

const (
	// ShortNone as the CFA means that there is no row, or that it needs its
	// full rules. As FP, it means that the caller's FP is not followed.
	ShortNone ShortKind = iota
	// ShortRoot as the CFA marks the outermost frame.
	ShortRoot
	// ShortSP is an offset from SP.
	ShortSP
	// ShortFP is an offset from FP.
	ShortFP
	// ShortPLT is the PLT rule.
	ShortPLT
	// ShortSaved is the word at an offset from the CFA.
	ShortSaved
	// ShortLive is still in its register: FP, or the link register.
	ShortLive
)

// Shorten returns the short form of s, which may be nil.
func Shorten(s *table.Rules, a *arch.Arch) Short {
	if s == nil || s.Flags&(table.Signal|table.StackSwitch) != 0 || a == arch.IA64 {
		return Short{}
	}
	if s.RA.Kind == table.Undefined {
		return Short{CFA: ShortRoot}
	}
	short := Short{Source: s.Source, CFAOffset: int32(s.CFA.Offset)}
	switch offset := int64(short.CFAOffset); s.CFA {
	case table.ValueOf(a.SP, offset):
		short.CFA = ShortSP
	case table.ValueOf(a.FP, offset):
		short.CFA = ShortFP
	case table.Rule{Kind: table.PLT, Offset: offset}:
		short.CFA = ShortPLT
	}
	short.RA, short.RAOffset = shortenRule(s.RA, a.Link)
	if fp, ok := s.Reg(a.FP); ok {
		if short.FP, short.FPOffset = shortenRule(fp, a.FP); s.IsPopped(fp, a) {
			short.FP = ShortLive
		}
	} else if s.Flags&table.OthersUnknown == 0 {
		short.FP = ShortLive
	}
	if sp, ok := s.Reg(a.SP); short.RA == ShortNone || ok && sp != table.ValueOf(arch.CFA, a.CallerSP) {
		return Short{}
	}
	return short
}

func shortenRule(r table.Rule, live arch.Reg) (ShortKind, int16) {
	switch offset := int16(r.Offset); r {
	case table.SavedAt(arch.CFA, int64(offset)):
		return ShortSaved, offset
	case table.ValueOf(live, 0):
		return ShortLive, 0
	}
	return ShortNone, 0
}
