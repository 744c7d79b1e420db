package breakpad

import (
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
)

const (
	pltHeaderSize, pltHeaderPush = 16, 6
	// Code holds the CFA in a scratch register for about this long before it stores it.
	longestScratchCFA = 32
	largestFrame      = 1 << 31
)

// trustedUntil returns how far towards end the current rules can be believed.
// Breakpad's dump_syms drops a rule that is a DWARF expression and leaves the
// one before it in force. The usual places can be told by their shape.
func (c *cfi) trustedUntil(end uint64) uint64 {
	a, cfa := c.arch, c.rules.CFA
	word := int64(a.WordSize)
	switch {
	case cfa.Offset >= largestFrame || cfa.Offset <= -largestFrame:
		return c.at // on RISC-V, whose CIEs set no offset, dump_syms prints an uninitialised one
	case a.Link != arch.None || cfa.Kind != table.Value:
	case c.at == c.start+pltHeaderPush && end == c.end && (c.start|c.end)%pltHeaderSize == 0 &&
		c.entryCFA == table.ValueOf(a.SP, 2*word) && cfa == table.ValueOf(a.SP, 3*word):
		return c.start + pltHeaderSize // the stubs of a PLT follow
	case cfa.Base != a.SP && !slices.Contains(a.Preserved, cfa.Base) && end-c.at > longestScratchCFA:
		return c.at // the body of a function that realigns its stack
	}
	return end
}

// noteLeap looks for a function that does not return in the usual way, and so need not keep the
// preserved registers. Its CFI marks those that it has lost as undefined, which dump_syms drops.
func (c *cfi) noteLeap() {
	function := table.Range{Start: c.base + c.start, End: c.base + c.end}
	isNoted := len(c.leaps) > 0 && c.leaps[len(c.leaps)-1] == function
	// On s390x any function may save SP.
	if _, setsSP := c.rules.Reg(c.arch.SP); setsSP && !isNoted && c.arch != arch.S390X {
		c.leaps = append(c.leaps, function)
	}
}

// forgetRegisters returns the rows in some ranges, marked others_unknown.
func forgetRegisters(rows *builder.Builder, ranges []table.Range) *builder.Builder {
	out := new(builder.Builder)
	for _, r := range ranges {
		for row := range rows.Rows(r) {
			rules := *row.Rules
			rules.Flags |= table.OthersUnknown
			out.Add(row.Start, row.End, out.Intern(&rules))
		}
	}
	return out
}
