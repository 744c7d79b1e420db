package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/fixture"
)

// The peer is a process that prints the records.
func BenchmarkDecodePDB(b *testing.B) {
	path := filepath.Join(fixture.NPM(b, "electron-winstaller@5.4.0"), "vendor", "Setup.pdb")
	pdbutil := installed(b, "/usr/bin/llvm-pdbutil-19", "llvm-19")
	var t *table.Table
	ours := func() { t = decode(b, path, decoder.Options{}) }
	race(b, ours, func() { must(b, exec.CommandContext(b.Context(), pdbutil, "dump", "--fpo", path).Run()) })
	b.ReportMetric(allocatedMiB(ours), "heap-MiB")
	b.ReportMetric(float64(t.Stats().Rows), "rows")
}

// The peer only reads the file and splits it into words.
func BenchmarkDecodeBreakpad(b *testing.B) {
	text, err := exec.CommandContext(b.Context(), breakpadTool(b, "dump_syms"), installed(b, "/usr/lib/x86_64-linux-gnu/libc.so.6", "libc6")).Output()
	must(b, err)
	path := filepath.Join(b.TempDir(), "libc.sym")
	must(b, os.WriteFile(path, text, 0o644))
	var t *table.Table
	var words int
	ours := func() { t = decode(b, path, decoder.Options{}) }
	race(b, ours, func() {
		data, err := os.ReadFile(path)
		must(b, err)
		words = 0
		for line := range strings.Lines(string(data)) {
			words += len(strings.Fields(line))
		}
	})
	b.ReportMetric(allocatedMiB(ours), "heap-MiB")
	b.ReportMetric(float64(len(text))/(1<<20), "file-MiB")
	b.ReportMetric(float64(words), "words")
	b.ReportMetric(float64(t.Stats().Rows), "rows")
}
