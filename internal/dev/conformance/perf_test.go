//go:build conformance

package conformance

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/resolve/local"
	"github.com/unwindd/unwindd/internal/resolve/uploading"
)

// perfRecording is what perf record wrote, and the build-ID cache that it filled.
type perfRecording struct{ path, cache string }

// recordPerf uses software events, which virtual machines have too.
func recordPerf(t *testing.T, flags string, command ...string) perfRecording {
	t.Helper()
	r := perfRecording{filepath.Join(t.TempDir(), "perf.data"), t.TempDir()}
	args := append([]string{"--buildid-dir", r.cache, "record", "--no-bpf-event", "-e", "cpu-clock", "-F", "2000", "-m", "8M", "-o", r.path}, strings.Fields(flags)...)
	if piped := run(t, "perf", append(append(args, "--"), command...)...); strings.Contains(flags, "-o -") {
		r.path = writeFile(t, "piped.data", piped)
	}
	return r
}

func (r perfRecording) convert(t *testing.T, format profile.Format, server *client.Client) (string, *profile.Summary) {
	t.Helper()
	file, err := os.Open(r.path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		t.Fatal(err)
	}
	files := &local.Finder{DebugDir: local.SystemDebugDir, PerfCache: r.cache}
	defer files.Close()
	var resolver engine.Resolver = files
	if server != nil {
		resolver = &uploading.Resolver{Files: files, Server: server}
	}
	var out bytes.Buffer
	summary, err := profile.Convert(t.Context(), perfdata.Input{File: io.NewSectionReader(file, 0, info.Size())}, &out,
		profile.Options{Format: format, Resolver: resolver, Cache: r.cache, JITDir: filepath.Dir(r.path), Written: info.ModTime()})
	if err != nil {
		t.Fatal(err)
	}
	return out.String(), summary
}

func perfServer(t *testing.T) *client.Client {
	c, err := client.New(servertest.Start(t).Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

var perfScriptFrame = regexp.MustCompile(`(?m)^\s+([0-9a-f]+) \((.*)\)$`)

// compareWithPerfScript wants each of perf's stacks to be the start of ours. Perf
// prints file offsets, less one for callers, so the two must differ by one
// amount for each file of each program that a process has run.
func (r perfRecording) compareWithPerfScript(t *testing.T, server *client.Client) {
	t.Helper()
	pcs, _ := r.convert(t, profile.PCs, nil)
	if remote, _ := r.convert(t, profile.PCs, server); remote != pcs {
		t.Error("the server's stacks differ from those walked in process")
	}
	ours := strings.Split(strings.TrimSuffix(pcs, "\n"), "\n")
	script := run(t, "perf", "--buildid-dir", r.cache, "script", "-i", r.path, "--no-inline", "-F", "comm,pid,ip,dso")
	theirs := strings.Split(strings.TrimSuffix(script, "\n\n"), "\n\n")
	if len(ours) != len(theirs) {
		t.Fatalf("%d samples, but perf script has %d", len(ours), len(theirs))
	}
	biases := map[string]uint64{}
	var stacks, same, frames int
	for i, text := range theirs {
		process, _, _ := strings.Cut(text, "\n")
		if strings.HasPrefix(strings.TrimSpace(process), "exe ") { // perf 6.1 goes astray in a program that has run itself again
			continue
		}
		words, depth, agrees := strings.Fields(ours[i]), 0, true
		for _, match := range perfScriptFrame.FindAllStringSubmatch(text, -1) {
			offset, _ := strconv.ParseUint(match[1], 16, 64)
			if offset>>63 != 0 { // the kernel's, or the -1 that ends a failed walk
				continue
			}
			if agrees = agrees && depth < len(words); agrees {
				pc, _ := strconv.ParseUint(words[depth], 0, 64)
				bias, key := pc-uint64(min(depth, 1))-offset, process+match[2]
				if _, seen := biases[key]; !seen && bias%4096 == 0 {
					biases[key] = bias
				}
				agrees = biases[key] == bias
			}
			depth++
		}
		if depth > 0 {
			if stacks, frames = stacks+1, frames+depth; agrees {
				same++
			} else if stacks-same <= 3 {
				t.Logf("sample %d is %s, but perf script has\n%s", i, ours[i], text)
			}
		}
	}
	t.Logf("%d of perf script's %d stacks, with %d frames, are reproduced", same, stacks, frames)
	if stacks < 100 || frames < 2*stacks || float64(same) < 0.995*float64(stacks) {
		t.Error("want at least 100 stacks, of two frames on average, and 99.5% of them")
	}
}

func perfWorkload(t *testing.T, compiler string) string {
	return compile(t, compiler+" -O2 -fomit-frame-pointer -fno-optimize-sibling-calls -pthread", fixture.Path(t, "programs/busy.c"))
}

func TestPerfMatchesPerfScriptOnClang(t *testing.T) {
	source := writeFile(t, "words.cc", "#include <regex>\nbool has(const char *p, const char *s) { return std::regex_search(s, std::regex(p)); }\n")
	r := recordPerf(t, "--call-graph dwarf", "clang++-19", "-O2", "-c", source, "-o", source+".o")
	r.compareWithPerfScript(t, perfServer(t))

	encoded, _ := r.convert(t, profile.Pprof, nil)
	top := run(t, "go", "tool", "pprof", "-top", "-cum", "-symbolize=none", writeFile(t, "clang.pb.gz", encoded))
	for _, want := range []string{"File: clang", "Type: cpu-clock", "llvm::PassManager"} {
		if !strings.Contains(top, want) {
			t.Errorf("go tool pprof -top does not show %q:\n%.2000s", want, top)
		}
	}
}

// The workload has threads, a fork and an exec, and calls the vDSO and the kernel.
func TestPerfReadsEveryKindOfRecording(t *testing.T) {
	program, server := perfWorkload(t, "gcc"), perfServer(t)
	for name, flags := range map[string]string{
		"file": "", "pipe": "-o -", "compressed": "-z", "compressed pipe": "-z -o -", "IDs in mappings": "--buildid-mmap",
		"two events": "-e task-clock", "small buffers": "-m 32", "more fields": "--sample-cpu -R -W --sample-identifier",
	} {
		t.Run(name, func(t *testing.T) {
			r := recordPerf(t, "--call-graph dwarf,4096 "+flags, program)
			folded, summary := r.convert(t, profile.Folded, nil)
			for _, want := range []string{
				`out;_start;.*main;outer;inner;spin \d`, `;in_thread;outer;inner;spin \d`, `;main;in_child;outer;inner;spin \d`,
				`exe;_start;.*main;after_exec;outer;inner;spin \d`, `;main;read_clock;.*(vdso|clock_gettime)`,
			} {
				if !regexp.MustCompile(want).MatchString(folded) {
					t.Errorf("no stack matches %s in\n%s%v%v", want, folded, summary, summary.Warnings())
				}
			}
			for _, w := range summary.Warnings() {
				if !strings.Contains(w.Text, "lost") && w.Subject != "[kernel.kallsyms]" {
					t.Errorf("warning: %v", w)
				}
			}
			if !strings.Contains(name, "pipe") { // perf 6.1 does not unwind these
				r.compareWithPerfScript(t, server)
			}
		})
	}
}

func TestPerfUnwinds32BitProcesses(t *testing.T) {
	compiler := map[string]string{"amd64": "i686-linux-gnu-gcc", "arm64": "arm-linux-gnueabihf-gcc"}[runtime.GOARCH]
	narrow := filepath.Join(t.TempDir(), "narrow")
	if err := os.Rename(perfWorkload(t, compiler+" -static"), narrow); err != nil {
		t.Fatal(err)
	}
	r := recordPerf(t, "--call-graph dwarf", "sh", "-c", `"$0" & "$1"; wait`, narrow, perfWorkload(t, "gcc"))
	folded, _ := r.convert(t, profile.Folded, nil)
	if remote, _ := r.convert(t, profile.Folded, perfServer(t)); remote != folded {
		t.Errorf("the server gives\n%s\nbut in process it is\n%s", remote, folded)
	}
	for _, program := range []string{"narrow", "out"} {
		if want := `(?m)^` + program + `;_start;.*main;outer;inner;spin \d`; !regexp.MustCompile(want).MatchString(folded) {
			t.Errorf("no stack matches %s in\n%s", want, folded)
		}
	}
}

func TestPerfFindsARebuiltProgramInTheCache(t *testing.T) {
	program := perfWorkload(t, "gcc")
	r := recordPerf(t, "--call-graph dwarf", program)
	if err := os.Rename(perfWorkload(t, "gcc -funroll-loops -fstack-protector-all"), program); err != nil {
		t.Fatal(err)
	}
	const want = "main;outer;inner;spin "
	if folded, _ := r.convert(t, profile.Folded, nil); !strings.Contains(folded, want) {
		t.Errorf("no stack has %s in\n%s", want, folded)
	}
	r.cache = ""
	folded, summary := r.convert(t, profile.Folded, nil)
	if w := summary.Warnings(); strings.Contains(folded, ";spin") || len(w) == 0 || w[0].Subject != program || !strings.Contains(w[0].Text, "of another build") {
		t.Errorf("without the cache the warnings are %v, and the stacks\n%s", w, folded)
	}
}

// With -z perf records no IDs, so only the kernel's inode, generation and clock tell which file ran.
func TestARebuiltProgramLendsNoNames(t *testing.T) {
	program := filepath.Join(t.TempDir(), "busy")
	for way, replace := range map[string][]string{
		"rebuilt":     {"gcc", "-O2", "-Dspin=never_ran", "-o", program, fixture.Path(t, "programs/busy.c")},
		"overwritten": {"cp", compile(t, "gcc -O2 -Dspin=never_ran", fixture.Path(t, "programs/busy.c")), program},
	} {
		run(t, "gcc", "-O2", "-o", program, fixture.Path(t, "programs/busy.c"))
		r := recordPerf(t, "-z --call-graph dwarf", program)
		if folded, _ := r.convert(t, profile.Folded, nil); !strings.Contains(folded, ";main;outer;spin ") {
			t.Errorf("before it is %s:\n%s", way, folded)
		}
		run(t, replace[0], replace[1:]...)
		run(t, "touch", r.path) // as a copy would be
		if folded, summary := r.convert(t, profile.Folded, nil); strings.Contains(folded, "never_ran") || len(summary.Warnings()) == 0 {
			t.Errorf("once it is %s:\n%s", way, folded)
		}
	}
}
