package bench

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
)

// installed finds a file of a Debian package.
func installed(b *testing.B, pattern, debianPackage string) string {
	b.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		b.Fatalf("no %s: install %s", pattern, debianPackage)
	}
	return paths[0]
}

func libLLVM(b *testing.B) string {
	return installed(b, "/usr/lib/x86_64-linux-gnu/libLLVM.so.19.*", "libllvm19")
}

// decode does all that an upload does once the file is on disk.
func decode(b *testing.B, path string, opts decoder.Options) (t *table.Table) {
	b.Helper()
	withDecoded(b, path, opts, func(result *decoder.Result) { t = result.Table })
	return t
}

// withDecoded calls use while the file is open.
func withDecoded(b *testing.B, path string, opts decoder.Options, use func(*decoder.Result)) {
	b.Helper()
	file, err := os.Open(path)
	must(b, err)
	defer func() { must(b, file.Close()) }()
	info, err := file.Stat()
	must(b, err)
	binaries, err := decoder.Open(file, info.Size())
	must(b, err)
	result, err := decoder.Decode(b.Context(), binaries, opts)
	must(b, err)
	use(result)
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// race runs the two in turn, so that both meet the same load on the machine,
// and reports their median times and how many times as fast ours is.
func race(b *testing.B, ours, peer func()) (medians [2]time.Duration) {
	b.Helper()
	medians = interleave(b, func() {}, ours, peer)
	b.ReportMetric(medians[0].Seconds()*1000, "ms")
	b.ReportMetric(medians[1].Seconds()*1000, "peer-ms")
	b.ReportMetric(medians[1].Seconds()/medians[0].Seconds(), "x-as-fast")
	return medians
}

// interleave returns the median times of two jobs. prepare runs before each round, off the clock.
func interleave(b *testing.B, prepare, first, second func()) (medians [2]time.Duration) {
	b.Helper()
	var times [2][]time.Duration
	for b.Loop() {
		for range 5 {
			prepare()
			for i, run := range []func(){first, second} {
				runtime.GC()
				start := time.Now()
				run()
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	for i, list := range times {
		slices.Sort(list)
		medians[i] = list[len(list)/2]
	}
	b.ReportMetric(0, "ns/op")
	return medians
}

// allocatedMiB is all that run allocates, which bounds what it holds at its peak.
func allocatedMiB(run func()) float64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	before := sample[0].Value.Uint64()
	run()
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()-before) / (1 << 20)
}
