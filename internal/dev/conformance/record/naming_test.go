//go:build conformance && linux

package record

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/servertest"
)

// These link in the three ways in which addresses and file offsets can relate.
var linkings = map[string]string{"pie": "gcc", "fixed": "gcc -no-pie", "lld": "clang-19 -fuse-ld=lld"}

// buildStripped returns a folder with the stripped program app, and in whole/ its app.full and app.debug.
func buildStripped(t *testing.T, compiler string) string {
	dir := folder(t)
	must(t, os.Mkdir(filepath.Join(dir, "whole"), 0o755))
	run(t, dir, append(strings.Fields(compiler), "-O2", "-g", "-Wl,--build-id", "-o", "whole/app.full", fixture.Path(t, "programs/inlined.c"))...)
	run(t, dir, "objcopy", "--only-keep-debug", "whole/app.full", "whole/app.debug")
	run(t, dir, "strip", "-o", "app", "whole/app.full")
	return dir
}

// llvmNames returns the calls at an address, as "function file:line", innermost first.
func llvmNames(t *testing.T, binary string, address uint64) (names []string) {
	var answers []struct {
		Symbol []struct {
			FunctionName, FileName string
			Line                   int
		}
	}
	must(t, json.Unmarshal([]byte(run(t, "", "llvm-symbolizer-19", "--output-style=JSON", "--obj", binary, fmt.Sprint(address))), &answers))
	for _, s := range answers[0].Symbol {
		names = append(names, describeCall(s.FunctionName, s.FileName, int64(s.Line)))
	}
	return names
}

// describeCall leaves out a file without a line, which llvm-symbolizer takes from the symbol table.
func describeCall(function, file string, line int64) string {
	if line == 0 {
		return function
	}
	return fmt.Sprintf("%s %s:%d", function, filepath.Base(file), line)
}

// linkedAt takes a location to its address in the binary, by the program headers as debug/elf reads them.
func linkedAt(t *testing.T, binary string, l *pprof.Location) uint64 {
	file, err := elf.Open(binary)
	must(t, err)
	defer file.Close()
	offset := l.Address - l.Mapping.Start + l.Mapping.Offset
	for _, p := range file.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && offset-p.Off < p.Filesz {
			return offset - p.Off + p.Vaddr
		}
	}
	t.Fatalf("%#x is not in the code of %s", l.Address, binary)
	return 0
}

func isInApp(l *pprof.Location) bool {
	return l.Mapping != nil && filepath.Base(l.Mapping.File) == "app"
}

// checkNames holds the chosen locations against llvm-symbolizer. Their addresses are short of their instructions by lag.
func checkNames(t *testing.T, p *pprof.Profile, binary string, isChosen func(*pprof.Location) bool, lag uint64) {
	t.Helper()
	inlined := 0
	for _, l := range p.Location {
		if !isChosen(l) {
			continue
		}
		var got []string
		for _, line := range l.Line {
			got = append(got, describeCall(line.Function.Name, line.Function.Filename, line.Line))
		}
		// llvm-symbolizer has no names for the PLT.
		if want := llvmNames(t, binary, linkedAt(t, binary, l)+lag); !slices.Equal(got, want) && !strings.Contains(fmt.Sprint(got), "@plt") {
			t.Errorf("%#x: got %q, want %q", l.Address, got, want)
		}
		if len(got) > 1 {
			inlined++
		}
	}
	if inlined == 0 {
		t.Errorf("no location has an inlined call:\n%s", p)
	}
}

// samplesOf describes all that naming must leave alone.
func samplesOf(p *pprof.Profile) (samples []string) {
	for _, s := range p.Sample {
		text := fmt.Sprint(s.Value, s.Label, s.NumLabel)
		for _, l := range s.Location {
			text += fmt.Sprintf(" %#x", l.Address)
		}
		samples = append(samples, text)
	}
	return samples
}

func symbolize(t *testing.T, dir string, args ...string) *pprof.Profile {
	run(t, dir, append([]string{unwindd, "symbolize", "-o", "named.pb.gz"}, args...)...)
	return readProfile(t, filepath.Join(dir, "named.pb.gz"))
}

func TestAStrippedRecordingIsNamedLater(t *testing.T) {
	for name, compiler := range linkings {
		t.Run(name, func(t *testing.T) {
			dir := buildStripped(t, compiler)
			run(t, dir, unwindd, "record", "-o", "bare.pb.gz", "./app")
			bare, err := os.ReadFile(filepath.Join(dir, "bare.pb.gz"))
			must(t, err)
			must(t, os.Remove(filepath.Join(dir, "app")))
			s := servertest.Start(t)
			named := []*pprof.Profile{symbolize(t, dir, "bare.pb.gz", "whole/app.debug"), symbolize(t, dir, "bare.pb.gz", "whole/app.debug", "--server", s.Addr)}
			resp, err := http.Post(s.URL+"/v1/symbolize:profile", "", bytes.NewReader(bare))
			must(t, err)
			defer resp.Body.Close()
			answer, err := io.ReadAll(resp.Body)
			must(t, err)
			for _, p := range append(named, parseProfile(t, answer)) {
				checkNames(t, p, filepath.Join(dir, "whole/app.full"), isInApp, 0)
				if !slices.Equal(samplesOf(p), samplesOf(parseProfile(t, bare))) {
					t.Errorf("the samples have changed:\n%s", p)
				}
			}
		})
	}
}

// Go's pprof takes a mapping to start at a page, and lld's code does not.
func TestGoNamesAStrippedRecordingAsWeDo(t *testing.T) {
	for name, compiler := range linkings {
		t.Run(name, func(t *testing.T) {
			dir := buildStripped(t, compiler)
			run(t, dir, unwindd, "record", "-o", "bare.pb.gz", "./app")
			run(t, dir, "go", "tool", "pprof", "-symbolize=local:force", "-proto", "-output", "go.pb.gz", "whole/app.full", "bare.pb.gz")
			named, err := os.ReadFile(filepath.Join(dir, "go.pb.gz"))
			must(t, err)
			want := outermostNames(symbolize(t, dir, "bare.pb.gz", "whole/app.full"))
			got := outermostNames(parseProfile(t, named))
			if len(got) == 0 {
				t.Error("go tool pprof names nothing")
			}
			for address, name := range got {
				if name != want[address] {
					t.Errorf("go tool pprof names %#x %s, want %s", address, name, want[address])
				}
			}
		})
	}
}

// outermostNames returns those of the program's functions, at the addresses that have a line.
func outermostNames(p *pprof.Profile) map[uint64]string {
	names := map[uint64]string{}
	for _, l := range p.Location {
		if l.Mapping == p.Mapping[0] && len(l.Line) > 0 && l.Line[len(l.Line)-1].Line != 0 {
			names[l.Address] = l.Line[len(l.Line)-1].Function.Name
		}
	}
	return names
}

// A recording has a process's addresses where it lacked the binary.
func TestTheAddressesOfAProcessAreNamed(t *testing.T) {
	for name, compiler := range linkings {
		t.Run(name, func(t *testing.T) {
			dir := buildStripped(t, compiler)
			p := record(t, dir, "./app").Profile
			const bias, page = 0x5500_0000_0000, 0x1000
			for _, l := range p.Location {
				if isInApp(l) {
					l.Address, l.Line = l.Address+bias, nil
				}
			}
			m := p.Mapping[0]
			m.Start, m.Limit, m.Offset = (m.Start+bias)&^(page-1), (m.Limit+bias+page-1)&^(page-1), m.Offset&^(page-1)
			var file bytes.Buffer
			must(t, p.Write(&file))
			must(t, os.WriteFile(filepath.Join(dir, "loaded.pb.gz"), file.Bytes(), 0o644))
			checkNames(t, symbolize(t, dir, "loaded.pb.gz", "whole/app.debug"), filepath.Join(dir, "whole/app.full"), isInApp, 0)
		})
	}
}

func TestTheProfilesOfGperftoolsAndJemallocAreNamed(t *testing.T) {
	for name, compiler := range linkings {
		t.Run(name, func(t *testing.T) {
			dir, other := buildStripped(t, compiler), buildStripped(t, compiler+" -fstack-protector-all")
			run(t, dir, "env", "LD_PRELOAD=libprofiler.so.0", "CPUPROFILE=cpu.prof", "./app")
			run(t, dir, "env", "LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=prof:true,prof_final:true,lg_prof_sample:16", "./app")
			heaps, err := filepath.Glob(filepath.Join(dir, "jeprof.*.heap"))
			must(t, err)
			for _, file := range []string{"cpu.prof", heaps[0]} {
				checkNames(t, symbolize(t, dir, file, "whole/app.full"), filepath.Join(dir, "whole/app.full"), isInApp, 0)
				if p := symbolize(t, dir, file, filepath.Join(other, "whole/app.full")); len(p.Function) > 0 {
					t.Errorf("%s is named from another build:\n%s", file, p)
				}
			}
		})
	}
}

const cgoProgram = `package main

// #cgo CFLAGS: -O2 -g -DNO_MAIN
// #include <pthread.h>
// void *work(void *);
// static void run(void) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); }
import "C"

import (
	"os"
	"runtime/pprof"
)

func main() {
	file, _ := os.Create("go.pb.gz")
	pprof.StartCPUProfile(file)
	C.run()
	pprof.StopCPUProfile()
}
`

func TestTheCFramesOfAGoProfileAreNamed(t *testing.T) {
	dir := folder(t)
	for name, text := range map[string]string{"go.mod": "module app\n", "main.go": cgoProgram, "inlined.c": string(fixture.Read(t, "programs/inlined.c"))} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	run(t, dir, "env", "CGO_ENABLED=1", "go", "build", "-o", "app.full")
	run(t, dir, "strip", "-o", "app", "app.full")
	run(t, dir, "./app")
	wasUnnamed := map[uint64]bool{}
	for _, l := range readProfile(t, filepath.Join(dir, "go.pb.gz")).Location {
		wasUnnamed[l.ID] = isInApp(l) && l.Line[0].Function.Name == ""
	}
	// On a thread of C's, Go records only the interrupted PC, less 1.
	checkNames(t, symbolize(t, dir, "go.pb.gz", "app.full"), filepath.Join(dir, "app.full"), func(l *pprof.Location) bool { return wasUnnamed[l.ID] }, 1)
}
