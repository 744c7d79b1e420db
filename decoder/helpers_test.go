package decoder_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
)

func open(t *testing.T, file []byte) *decoder.Binary {
	t.Helper()
	binaries, err := decoder.Open(bytes.NewReader(file), int64(len(file)))
	if err != nil || len(binaries) != 1 {
		t.Fatalf("got %d binaries and %v", len(binaries), err)
	}
	return binaries[0]
}

// decode reads one source of the files of a build, or all sources if it is 0.
func decode(t *testing.T, source table.Source, files ...[]byte) *decoder.Result {
	t.Helper()
	var binaries []*decoder.Binary
	for _, file := range files {
		binaries = append(binaries, open(t, file))
	}
	result, err := decoder.Decode(t.Context(), binaries, decoder.Options{Source: source})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// dwarfRows prints the rows that came from DWARF, whatever other formats add in the gaps.
func dwarfRows(result *decoder.Result) string {
	var text []byte
	for row := range result.Table.Rows(0) {
		if row.Source == table.SourceEHFrame || row.Source == table.SourceDebugFrame {
			text = append(row.AppendText(text, result.Table.Arch()), '\n')
		}
	}
	return string(text)
}

// checkDWARF wants these rows, and a warning that holds the given text, or none if that is empty.
func checkDWARF(t *testing.T, result *decoder.Result, rows, warning string) {
	t.Helper()
	if diff := cmp.Diff(rows, dwarfRows(result)); diff != "" {
		t.Errorf("rows (-want +got):\n%s", diff)
	}
	if got := strings.Join(result.Warnings, "\n"); !strings.Contains(got, warning) || warning == "" && got != "" {
		t.Errorf("warnings %q, want %q", got, warning)
	}
}
