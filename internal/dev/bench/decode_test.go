package bench

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/ebpf-profiler/nativeunwind/elfunwindinfo"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
)

// The peer keeps SP and FP only; we keep every register. The race is to the table that an upload waits for, and
// from which walks are answered at once. checked-ms is the time to the one that the server then makes behind it.
func BenchmarkDecodeLibLLVM(b *testing.B) {
	path, asUploaded := libLLVM(b), decoder.Options{CheckOnDemand: true}
	var t *table.Table
	ours := func() { decode(b, path, asUploaded) }
	checked := func() {
		withDecoded(b, path, asUploaded, func(stated *decoder.Result) {
			result, err := stated.Check(b.Context())
			must(b, err)
			t = result.Table
		})
	}
	peer := func() {
		_, err := elfunwindinfo.Extract(path)
		must(b, err)
	}
	medians := race(b, ours, peer)
	var times []time.Duration
	for range 5 {
		runtime.GC()
		start := time.Now()
		checked()
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "checked-ms")
	b.ReportMetric(medians[1].Seconds()/times[len(times)/2].Seconds(), "checked-x-as-fast")
	b.ReportMetric(allocatedMiB(checked), "checked-heap-MiB")
	b.ReportMetric(allocatedMiB(ours), "heap-MiB")
	b.ReportMetric(allocatedMiB(peer), "peer-heap-MiB")
	b.ReportMetric(float64(t.Stats().Rows), "rows")
	b.ReportMetric(float64(len(t.Bytes()))/float64(t.Stats().Rows), "B/row")
}
