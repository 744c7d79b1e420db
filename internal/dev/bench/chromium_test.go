//go:build unix

package bench

import (
	"debug/elf"
	"syscall"
	"testing"
	"time"

	"golang.org/x/arch/x86/x86asm"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
)

// processorSeconds is what all of this process's threads spend while run runs.
func processorSeconds(b *testing.B, run func()) float64 {
	var before, after syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
	run()
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
	return time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()).Seconds()
}

// Chromium has next to no CFI, so its rows come from the analysis. No other tool does that. The peer only gives
// a scale: it decodes each instruction once, and is timed on every eighth MiB. One round is long enough to be steady.
func BenchmarkDecodeChromium(b *testing.B) {
	const stretch, oneIn = 1 << 20, 8
	path := installed(b, "/usr/lib/chromium/chromium", "chromium")
	file, err := elf.Open(path)
	must(b, err)
	defer func() { must(b, file.Close()) }()
	text, code := file.Section(".text"), make([]byte, stretch)
	for b.Loop() {
		var t *table.Table
		start := time.Now()
		ours := processorSeconds(b, func() { t = decode(b, path, decoder.Options{}) })
		b.ReportMetric(time.Since(start).Seconds(), "s")
		decoded := 0
		peer := processorSeconds(b, func() {
			for at := uint64(0); at+stretch <= text.Size; at += oneIn * stretch {
				_, err := text.ReadAt(code, int64(at))
				must(b, err)
				for rest := code; len(rest) > 0; {
					inst, _ := x86asm.Decode(rest, 64)
					rest = rest[max(inst.Len, 1):]
				}
				decoded += stretch
			}
		})
		peer *= float64(text.Size) / float64(decoded)
		b.ReportMetric(ours, "cpu-s")
		b.ReportMetric(peer, "peer-cpu-s")
		b.ReportMetric(ours/peer, "x-the-cpu")
		b.ReportMetric(float64(t.Stats().Rows), "rows")
	}
	b.ReportMetric(0, "ns/op")
}
