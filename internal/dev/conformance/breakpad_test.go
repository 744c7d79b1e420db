//go:build conformance

package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/unwind"
)

// dump_syms reads the DWARF, which readelf checks in another test, with a parser of its own.
func TestSymbolFilesGiveTheRowsOfTheirBinaries(t *testing.T) {
	for _, path := range []string{
		"/usr/lib/x86_64-linux-gnu/libc.so.6",
		"/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
		"/usr/i686-linux-gnu/lib/libc.so.6",
		"/usr/aarch64-linux-gnu/lib/libc.so.6",
		"/usr/riscv64-linux-gnu/lib/libc.so.6",
	} {
		t.Run(path, func(t *testing.T) {
			binary := openPath(t, path)[0]
			symbols := openPath(t, writeFile(t, "lib.sym", run(t, breakpadTool(t, "dump_syms"), path)))[0]
			if symbols.BuildID != binary.BuildID && !slices.Contains(binary.Aliases, symbols.BuildID) {
				t.Errorf("the ID %s is not one of %+v", symbols.BuildID, binary)
			}
			result, err := decoder.Decode(t.Context(), []*decoder.Binary{symbols, binary}, decoder.Options{Source: table.SourceBreakpad})
			if err != nil || len(result.Warnings) > 0 {
				t.Fatal(err, result)
			}
			ours, truth := result.Table, decodePath(t, path, table.SourceEHFrame).Table
			var faults []string
			var described, covered, wrong uint64
			for want := range truth.Rows(0) {
				described += want.End - want.Start
				for got := range ours.Rows(want.Start) {
					if got.Start >= want.End {
						break
					}
					size := min(got.End, want.End) - max(got.Start, want.Start)
					if covered += size; !sameRules(ours, max(got.Start, want.Start), got.Rules, want.Rules) {
						wrong += size
						faults = append(faults, fmt.Sprintf("%#x+%d: got %s, want %s", max(got.Start, want.Start), size, got.Text(ours.Arch()), want.Text(ours.Arch())))
					}
				}
			}
			t.Logf("%d rows cover %d bytes of %d; %d bytes wrong", ours.Stats().Rows, covered, described, wrong)
			if wrong > 0 || covered < described*9/10 {
				t.Errorf("too little is covered, or:\n%s", strings.Join(faults[:min(len(faults), 20)], "\n"))
			}
		})
	}
}

// sameRules compares the CFA, the return address and every preserved register. dump_syms
// cannot write that a frame is the outermost, so a walk must find no caller there.
func sameRules(rows *table.Table, at uint64, got, want *table.Rules) bool {
	if want.RA.Kind == table.Undefined {
		return !findsCaller(rows, at)
	}
	place := func(rules *table.Rules, r arch.Reg) table.Rule {
		if rule, ok := rules.Reg(r); ok {
			return rule
		}
		return table.ValueOf(r, 0)
	}
	for _, r := range rows.Arch().Preserved {
		_, isNamed := got.Reg(r)
		if isUnknown := !isNamed && got.Flags&table.OthersUnknown != 0; !isUnknown && place(got, r) != place(want, r) {
			return false
		}
	}
	return got.CFA == want.CFA && got.RA == want.RA
}

// findsCaller walks from a call that ends at an address, on a stack that holds no return address.
func findsCaller(rows *table.Table, at uint64) bool {
	const stackAt = 0x70000000
	var space unwind.Space
	space.Map(unwind.Mapping{End: 1 << 24, Placement: unwind.ByBias, BuildID: "01", Table: rows})
	sample := unwind.Sample{PC: at + 1, IsReturnAddress: true, Memory: []unwind.Region{{Address: stackAt, Data: bytes.Repeat([]byte{0x41}, 256)}}}
	sample.Registers.Set(rows.Arch().SP, stackAt)
	walker := unwind.Walker{Arch: rows.Arch()}
	frames, _ := walker.Walk(&space, &sample, nil)
	return len(frames) > 1
}
