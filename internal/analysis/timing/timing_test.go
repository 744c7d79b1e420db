package timing_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/decodetest"
	"github.com/unwindd/unwindd/internal/dev/fixture"
)

func rowsOf(t *testing.T, name string, source table.Source) string {
	result := decodetest.Decode(t, fixture.Read(t, name), source)
	text := []byte("\n")
	for row := range result.Table.Rows(0) {
		text = append(row.AppendText(text, result.Table.Arch()), '\n')
	}
	return string(text)
}

// The rows follow from the instructions of testdata/analysis/mistimed.S.
func TestRowsTakeEffectWithTheirInstructions(t *testing.T) {
	for name, want := range map[string]string{
		"powerpc64le": `
0x400-0x40c eh_frame cfa=r1 ra=lr
0x40c-0x410 analysis cfa=r1 ra=lr
0x410-0x414 analysis cfa=r1 ra=lr r30=[cfa-16]
0x414-0x418 analysis cfa=r1+48 ra=lr r30=[cfa-16]
0x418-0x420 eh_frame cfa=r1+48 ra=[cfa+16] r30=[cfa-16]
0x420-0x428 analysis cfa=r1 ra=[cfa+16] r30=[cfa-16]
0x428-0x42c analysis cfa=r1 ra=[cfa+16]
0x42c-0x438 analysis cfa=r1 ra=lr
0x438-0x43c eh_frame cfa=r1 ra=lr
0x440-0x444 eh_frame cfa=r1+70000 ra=lr
0x444-0x448 analysis cfa=r1 ra=lr
0x448-0x44c eh_frame cfa=r1 ra=lr
0x44c-0x450 eh_frame cfa=r1+64 ra=lr
`,
		"s390x": `
0x400-0x406 eh_frame cfa=r15+160 ra=r14
0x406-0x40a eh_frame cfa=r15+160 ra=[cfa-48] r15=[cfa-40]
0x40a-0x412 eh_frame cfa=r15+320 ra=[cfa-48] r15=[cfa-40]
0x412-0x414 analysis cfa=r15+160 ra=r14
`,
	} {
		if diff := cmp.Diff(want, rowsOf(t, "analysis/mistimed-"+name+".so", 0)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestGCCsRowsAreLeftAlone(t *testing.T) {
	for _, name := range []string{"elf/shapes-ppc64le", "elf/shapes-s390x"} {
		if diff := cmp.Diff(rowsOf(t, name, table.SourceEHFrame), rowsOf(t, name, 0)); diff != "" {
			t.Errorf("%s (-stated +got):\n%s", name, diff)
		}
	}
}
