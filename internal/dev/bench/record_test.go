//go:build linux

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// These need root.

// recorderFolder has the program as unwindd, and count.cc.
func recorderFolder(b *testing.B) string {
	dir := b.TempDir()
	must(b, os.WriteFile(filepath.Join(dir, "count.cc"), []byte(regexProgram), 0o644))
	runIn(b, "../../..", "go", "build", "-o", filepath.Join(dir, "unwindd"), "./cmd/unwindd")
	return dir
}

// cpuAndSamples runs a command that ends with a summary.
func cpuAndSamples(b *testing.B, dir string, command ...string) (time.Duration, float64) {
	b.Helper()
	cmd := exec.CommandContext(b.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "DEBUGINFOD_URLS=", "UNWINDD_SERVER=")
	out, err := cmd.CombinedOutput()
	match := regexp.MustCompile(`(?m)^(\d+) samples,`).FindSubmatch(out)
	if err != nil || match == nil {
		b.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	samples, _ := strconv.ParseFloat(string(match[1]), 64)
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), samples
}

// All the CPU time from the start to a named profile, beyond what the compiler takes alone.
// That counts the work in the kernel, which is charged to the compiler.
func BenchmarkRecordCPU(b *testing.B) {
	const compilations, rate = 3, "4000"
	const rounds = 15 // The compiler's own time varies by a fifth of what is measured.
	dir := recorderFolder(b)
	compile := append([]string{"clang++-19", "-O2", "-c"}, slices.Repeat([]string{"count.cc"}, compilations)...)
	var ours, peer []float64
	for b.Loop() {
		for range rounds {
			alone := runIn(b, dir, compile...)
			cpu, samples := cpuAndSamples(b, dir, append([]string{"./unwindd", "record", "-F", rate, "-o", "ours.pb.gz"}, compile...)...)
			ours = append(ours, float64((cpu-alone).Microseconds())/samples)

			recording := runIn(b, dir, append([]string{"perf", "record", "--no-buildid-cache", "-e", "cpu-clock", "-F", rate, "-m", "32M", "--call-graph", "dwarf,65528"}, compile...)...)
			cpu, samples = cpuAndSamples(b, dir, "./unwindd", "perf", "perf.data", "-o", "peer.pb.gz")
			peer = append(peer, float64((recording+cpu-alone).Microseconds())/samples)
			must(b, os.Remove(filepath.Join(dir, "perf.data")))
		}
	}
	slices.Sort(ours)
	slices.Sort(peer)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours[len(ours)/2], "µs/sample")
	b.ReportMetric(peer[len(peer)/2], "peer-µs/sample")
	b.ReportMetric(ours[len(ours)/2]/peer[len(peer)/2], "of-peer")
}

// startRecorder runs a script under unwindd record until the benchmark ends. It returns the recorder's folder in /proc.
func startRecorder(b *testing.B, dir, script string, flags ...string) string {
	cmd := exec.Command("./unwindd", slices.Concat([]string{"record", "-F", "99", "-o", "profiles/"}, flags, []string{"sh", "-c", script})...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "DEBUGINFOD_URLS=", "UNWINDD_SERVER=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(b, cmd.Start())
	b.Cleanup(func() {
		must(b, syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM))
		_ = cmd.Wait() // Its status is the script's.
	})
	return fmt.Sprintf("/proc/%d", cmd.Process.Pid)
}

// sumOf adds up the numbers that follow a key, in the files that match a pattern.
func sumOf(pattern, key string) (sum float64) {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		text, _ := os.ReadFile(path) // It may have been closed.
		if _, rest, found := strings.Cut(string(text), key); found {
			number, _ := strconv.ParseFloat(strings.Fields(rest + " 0")[0], 64)
			sum += number
		}
	}
	return sum
}

// The recorder's own threads and its eBPF program, while two compilers run again and again.
func BenchmarkRecordOverhead(b *testing.B) {
	const script = "for i in 1 2; do while clang++-19 -O2 -c count.cc -o $i.o; do :; done & done; wait"
	timing, err := ebpf.EnableStats(unix.BPF_STATS_RUN_TIME)
	must(b, err)
	defer timing.Close()
	for name, flags := range map[string][]string{"once": nil, "every-10s": {"--every", "10s"}} {
		b.Run(name, func(b *testing.B) {
			recorder := startRecorder(b, recorderFolder(b), script, flags...)
			time.Sleep(30 * time.Second) // for the tables and the symbols
			read := func() (threads, program, samples float64) {
				return sumOf(recorder+"/task/*/schedstat", ""), sumOf(recorder+"/fdinfo/*", "run_time_ns:"), sumOf(recorder+"/fdinfo/*", "run_cnt:")
			}
			threadsBefore, programBefore, samplesBefore := read()
			for b.Loop() {
				time.Sleep(40 * time.Second)
			}
			threads, program, samples := read()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(threads+program-threadsBefore-programBefore)/float64(b.Elapsed()), "%-of-a-core")
			b.ReportMetric((program-programBefore)/(samples-samplesBefore)/1000, "µs-in-kernel/sample")
			b.ReportMetric((samples-samplesBefore)/b.Elapsed().Seconds(), "samples/s")
		})
	}
}

// Five programs a second, each a file that was never seen before. It compares the most that
// is held in the second quarter of the run with that in the last. Give it -benchtime 1h.
func BenchmarkRecordMemory(b *testing.B) {
	const script = `i=0
while :; do
	i=$((i + 1))
	{ cat chains; echo $i; } >program$i
	chmod +x program$i
	./program$i ms=15 depth=$((i % 50))
	rm program$i
	sleep 0.18
done`
	dir := recorderFolder(b)
	runIn(b, "../../..", "gcc", "-O2", "-Wl,--build-id=none", "testdata/programs/chains.c", "-o", filepath.Join(dir, "chains"))
	recorder := startRecorder(b, dir, script, "--every", "10s")
	series := map[string][]float64{}
	for b.Loop() {
		for range 240 {
			time.Sleep(time.Second)
			files, _ := os.ReadDir(recorder + "/fd")
			series["MiB"] = append(series["MiB"], sumOf(recorder+"/status", "RssAnon:")/1024)
			series["files"] = append(series["files"], float64(len(files)))
			// The tables are among the kernel's large allocations, of which only the whole machine's sum is shown.
			series["kernel-MiB"] = append(series["kernel-MiB"], sumOf("/proc/meminfo", "VmallocUsed:")/1024)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range series {
		quarter := len(values) / 4
		b.ReportMetric(slices.Max(values[quarter:2*quarter]), "early-"+unit)
		b.ReportMetric(slices.Max(values[3*quarter:]), "late-"+unit)
	}
}
