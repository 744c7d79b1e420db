package bench

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/unwindd/unwindd/internal/profile"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/resolve/local"
)

const regexProgram = `#include <iostream>
#include <map>
#include <regex>
int main(int, char **argv) {
	std::regex pattern(argv[1]);
	std::map<std::string, int> counts;
	for (std::string line; std::getline(std::cin, line);)
		counts[line] += std::regex_search(line, pattern);
	std::cout << counts.size();
}
`

// runIn returns the CPU time of a tool, whose output it discards.
func runIn(b *testing.B, dir string, command ...string) time.Duration {
	b.Helper()
	cmd := exec.CommandContext(b.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "DEBUGINFOD_URLS=", "UNWINDD_SERVER=")
	if err := cmd.Run(); err != nil {
		b.Fatalf("%s: %v (.ci/packages.txt lists what to install)", cmd, err)
	}
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

const clangSampleCount = 17_000

// recordClang returns a folder with the perf.data of some compilations. The rate suits
// the machine, so that each compilation has about the same number of samples anywhere.
func recordClang(b *testing.B, samplesEach, compilations int) string {
	b.Helper()
	dir := b.TempDir()
	must(b, os.WriteFile(filepath.Join(dir, "count.cc"), []byte(regexProgram), 0o644))
	compile := []string{"clang++-19", "-O2", "-c", "count.cc"}
	period := runIn(b, dir, compile...) / time.Duration(samplesEach)
	runIn(b, dir, slices.Concat(
		[]string{"perf", "record", "--no-buildid-cache", "-e", "cpu-clock", "-c", fmt.Sprint(period.Nanoseconds()), "--call-graph", "dwarf"},
		compile, slices.Repeat([]string{"count.cc"}, compilations-1))...)
	return dir
}

// Whole processes. Neither keeps anything between runs.
func BenchmarkPerf(b *testing.B) {
	dir := recordClang(b, clangSampleCount, 1)
	unwindd := filepath.Join(dir, "unwindd")
	runIn(b, "../../..", "go", "build", "-o", unwindd, "./cmd/unwindd")
	for _, pair := range [][2]string{{"pcs", "ip"}, {"pprof", "ip,sym"}} {
		format, fields := pair[0], pair[1]
		b.Run(format, func(b *testing.B) {
			var ours, peer time.Duration
			race(b,
				func() { ours += runIn(b, dir, unwindd, "perf", "perf.data", "--format", format) },
				func() { peer += runIn(b, dir, "perf", "script", "-i", "perf.data", "--no-inline", "-F", fields) })
			b.ReportMetric(peer.Seconds()/ours.Seconds(), "x-less-CPU")
		})
	}
}

// liveHeapMiB is the most that is reachable after any batch of a conversion.
func liveHeapMiB(b *testing.B, dir string, format profile.Format) float64 {
	b.Helper()
	file, err := os.Open(filepath.Join(dir, "perf.data"))
	must(b, err)
	defer func() { must(b, file.Close()) }()
	info, err := file.Stat()
	must(b, err)
	var peak uint64
	measure := func(int64) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		peak = max(peak, stats.HeapAlloc)
	}
	in := perfdata.Input{File: io.NewSectionReader(file, 0, info.Size()), Progress: measure}
	files := &local.Finder{DebugDir: local.SystemDebugDir}
	defer files.Close()
	_, err = profile.Convert(b.Context(), in, io.Discard, profile.Options{Format: format, Resolver: files, Written: info.ModTime()})
	must(b, err)
	return float64(peak) / (1 << 20)
}

// A pprof profile also holds each distinct stack, and most of clang's are.
func BenchmarkPerfHeap(b *testing.B) {
	short, long := recordClang(b, 3000, 1), recordClang(b, 3000, 10)
	for _, format := range []profile.Format{profile.PCs, profile.Pprof} {
		b.Run(string(format), func(b *testing.B) {
			var once, tenTimes float64
			for b.Loop() {
				once, tenTimes = liveHeapMiB(b, short, format), liveHeapMiB(b, long, format)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(once, "heap-MiB")
			b.ReportMetric(tenTimes, "10x-heap-MiB")
		})
	}
}
