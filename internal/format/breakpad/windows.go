package breakpad

import (
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

// The STACK CFI records of a 64-bit Windows module are made from its .pdata, one for each entry.

func isWindows64(f *objfile.File) bool {
	return f.OS == "windows" && (f.Arch == arch.X86_64 || f.Arch == arch.ARM64)
}

// namesRegisters reports whether any row tells where a register is.
func namesRegisters(rows *builder.Builder) bool {
	for row := range rows.Rows(builder.Everywhere) {
		if slices.ContainsFunc(row.Regs, func(r table.RegRule) bool { return r.Kind != table.Undefined }) {
			return true
		}
	}
	return false
}

// leaves returns rows for the named code that no record declares. By the ABI, code
// without an entry in .pdata leaves SP, the return address and the preserved registers alone.
// A PUBLIC record has no size, and reaches to whatever starts next.
func leaves(f *objfile.File, named, declared []table.Range) *builder.Builder {
	rules := table.Rules{Source: table.SourceBreakpad, CFA: table.ValueOf(f.Arch.SP, 0), RA: table.ValueOf(f.Arch.Link, 0)}
	if f.Arch == arch.X86_64 {
		rules.CFA, rules.RA = table.ValueOf(f.Arch.SP, 8), table.SavedAt(arch.CFA, -8)
	}
	var starts []uint64
	for _, r := range slices.Concat(named, declared) {
		starts = append(starts, r.Start)
	}
	slices.Sort(starts)
	starts = slices.Compact(starts)

	// Builders do the arithmetic on ranges, which may overlap and come in any order.
	var code, described builder.Builder
	codeID, describedID := code.Intern(&rules), described.Intern(&rules)
	for _, r := range named {
		if i, _ := slices.BinarySearch(starts, r.Start); r.Start == r.End && i+1 < len(starts) {
			r.End = starts[i+1]
		}
		if r.Start != 0 { // Linkers leave the functions that they drop at 0.
			code.Add(r.Start, r.End, codeID)
		}
	}
	for _, r := range declared {
		described.Add(r.Start, r.End, describedID)
	}
	out := new(builder.Builder)
	id := out.Intern(&rules)
	for row := range code.Rows(builder.Everywhere) {
		for gap := range described.Gaps(table.Range{Start: row.Start, End: row.End}) {
			out.Add(f.Base+gap.Start, f.Base+gap.End, id)
		}
	}
	return out
}
