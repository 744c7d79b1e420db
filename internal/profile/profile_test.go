package profile

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/perftest"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/resolve/local"
	"github.com/unwindd/unwindd/internal/unwind"
)

func TestProcessesAndThreads(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		const elsewhere = base + 0x100000
		worker := func(time uint64) perftest.Thread { return perftest.Thread{Time: time, PID: 1, TID: 9} }
		r := running(pushPath(t), pushID,
			at(5, 2).Sample(nested(base)), // before its fork, in the file
			at(3, 2).Fork(1, 1),
			at(6, 1).Map(elsewhere, 0x1000, pushOffset, pushPath(t), pushID),
			at(7, 2).Sample(nested(elsewhere)), // which only the parent has
			at(8, 2).Exec("new;name"),
			at(9, 2).Sample(nested(base)),
			at(10, 2).Map(base, 0x1000, pushOffset, pushPath(t), pushID),
			at(11, 2).Sample(nested(base)),
			worker(12).Fork(1, 1), worker(13).Comm("worker"), at(14, 1).Exit(),
			at(15, 0).Sample(perftest.Sample{Kernel: []uint64{kernelStart}}),
			worker(16).Sample(nested(base)),
		)
		expect(t, r, opts, PCs, nestedPCs+"0x7f0000101000\n0x7f0000001000\n"+nestedPCs+"\n"+nestedPCs)
		summary := expect(t, r, opts, Folded, `:0;[kernel.kallsyms] 1
app;[truncated];[unknown] 1
app;[truncated];f;f;f 1
new:name;[truncated];[unknown] 1
new:name;[truncated];f;f;f 1
worker;[truncated];f;f;f 1
`)
		for _, want := range []string{"6 samples, 11 user frames", "3  50.0%  ran out of copied stack: 'unwindd record' as root has no such limit", "2  33.3%  stopped at an address in no mapping"} {
			if !strings.Contains(summary.String(), want) {
				t.Errorf("the summary lacks %q:\n%v", want, summary)
			}
		}
	})
}

func TestLongRunsForgetWhatHasEnded(t *testing.T) {
	w := newWalker(t.Context(), noBinaries(t), nil)
	for pid := uint32(2); pid < 10_000; pid++ {
		if err := w.apply(&perfdata.Info{}, []*perfdata.Record{
			{Kind: perfdata.Map, PID: 1, TID: 1, Mapping: &perfdata.Mapping{Start: base, End: base + 1, Path: "//anon"}},
			{Kind: perfdata.Fork, PID: pid, TID: pid, ParentPID: 1, ParentTID: 1},
			{Kind: perfdata.Exit, PID: pid, TID: pid},
		}); err != nil {
			t.Fatal(err)
		}
	}
	ps, mappings := w.processes, len(slices.Collect(w.tracer.Mappings()))
	if max(len(ps.byPID), len(ps.threads), mappings) > lingering+1 {
		t.Errorf("%d processes, %d threads and %d mappings are kept", len(ps.byPID), len(ps.threads), mappings)
	}
}

func noBinaries(t *testing.T) *binaries {
	return newBinaries(engine.NewTracer(t.Context(), &local.Finder{}), &Options{})
}

func TestFoldedStacksAreKeptOnceForAllProcesses(t *testing.T) {
	for byPID, want := range map[bool]int{false: 1, true: 100} {
		counted, event := newTally(noBinaries(t), byPID), &perfdata.Event{}
		for pid := range uint32(100) {
			counted.add(&stack{Record: &perfdata.Record{Event: event, PID: pid}, thread: "cc1", frames: []unwind.Frame{{PC: base}}})
		}
		if len(counted.counts) != want {
			t.Errorf("by PID %v: %d stacks are kept, not %d", byPID, len(counted.counts), want)
		}
	}
}

func TestASignalTrampolineIsPlacedAtItsExactPC(t *testing.T) {
	for source, want := range map[table.Source]uint64{table.SourceEHFrame: 0x200, table.SourceGoPclntab: 0x1ff} {
		counted := newTally(noBinaries(t), false)
		counted.add(&stack{Record: &perfdata.Record{}, frames: []unwind.Frame{{PC: 0x100}, {PC: 0x200, IsReturnAddress: true}, {PC: 0x300, Source: source}}})
		if got := counted.locations[1].address; got != want {
			t.Errorf("by %v it is at %#x, not %#x", source, got, want)
		}
	}
}

func TestAFileOutlastsManyJITMappings(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		r := running(pushPath(t), pushID, at(3, 1).Sample(nested(base)))
		for i := range uint64(3000) {
			r.Records = append(r.Records, at(4+i, 1).Map(0x10000+i%7*0x1000, 0x1000, 0, "//anon", ""))
		}
		r.Records = append(r.Records, at(9000, 1).Sample(nested(base)))
		expect(t, r, opts, PCs, nestedPCs+nestedPCs)
	})
}

func TestARM64(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		const load, signature = 0xffff80000000, 0x2a << 48
		path := fixture.Path(t, "elf/shapes-arm64")
		// leaf is called by growing, whose frame record holds a signed return address.
		registers := []uint64{29: stackTop + 16, 30: load + 0x4bc, 31: stackTop, 32: load + 0x444}
		r := perftest.Recording{Arch: "aarch64", Events: []perftest.Event{{RegisterMask: perftest.MaskARM64}}, Records: [][]byte{
			at(1, 1).Exec("app"), at(2, 1).Map(load, 0x1000, 0, path, idOf(t, path)),
			at(3, 1).Sample(perftest.Sample{Registers: registers, Stack: []uint64{0, 0, 0, signature | (load + 0x590)}}),
		}}
		expect(t, r, opts, Folded, "app;[truncated];saving;growing;leaf 1\n")

		// Without its end, a file no longer names its architecture.
		data := r.File()
		opts.Format = PCs
		got, summary, err := convert(t, data[:bytes.Index(data, r.Records[2])+len(r.Records[2])], opts)
		if err != nil || got != "0xffff80000444 0xffff800004bc 0xffff80000590\n" {
			t.Fatalf("the truncated file gives %q, %v", got, err)
		}
		expectWarning(t, summary, "", "truncated")
	})
}

func TestKernelAndJITFrames(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		const jit, slide = 0x40000, 0x200000
		opts.JITDir, opts.Cache = t.TempDir(), t.TempDir()
		write(t, []byte("\uFEFF40020 10 unsampled\r\n\r\n0x40000 0X80 JS:*add one.js:1\r\n40080 10 next\r\n4000"), opts.JITDir, "perf-1.map")
		write(t, []byte("ffffffff81000000 T _text\nffffffff81000100 t entry\nffffffff81000200 T sys_read\nffffffffc0000000 t moved\t[module]\n"),
			opts.Cache, ".build-id", "ab", "cdef", "kallsyms")
		r := running(pushPath(t), pushID, perftest.MapKernel(kernelStart+slide, 0x1000), at(3, 1).Map(jit, 0x1000, 0x777, "//anon", ""),
			at(4, 1).Sample(perftest.Sample{
				Kernel:    []uint64{0xffffffffc0000000 + slide, kernelStart + slide + 0x210, kernelStart + slide + 0x200},
				Registers: perftest.AMD64(jit+0x10, stackTop, stackTop), Stack: []uint64{0, base + afterCall},
			}))
		r.BuildIDs = map[string]string{"[kernel.kallsyms]": "abcdef"}
		summary := expect(t, r, opts, Folded, "app;[truncated];f;[guessed];JS:*add one.js:1;entry;sys_read;[kernel.kallsyms] 1\n")
		if !strings.Contains(summary.String(), "guessed from the frame pointer") {
			t.Errorf("the summary does not own up to the guess:\n%v", summary)
		}
		expect(t, r, opts, PCs, "0x40010 0x7f0000001007\n")
	})
}

func TestPprofLabelsAStackWithAGuess(t *testing.T) {
	const jit = 0x40000
	inJIT := perftest.Sample{Registers: perftest.AMD64(jit, stackTop, stackTop), Stack: []uint64{0, base + afterCall}}
	r := running(pushPath(t), pushID, at(3, 1).Map(jit, 0x1000, 0, "//anon", ""), at(4, 1).Sample(nested(base)), at(5, 1).Sample(inJIT))
	encoded, _, err := convert(t, r.File(), setup{Options: Options{Format: Pprof, JITDir: t.TempDir()}})
	if err != nil {
		t.Fatal(err)
	}
	p, err := pprof.ParseData([]byte(encoded))
	if err != nil {
		t.Fatal(err)
	}
	if len(p.Sample) != 2 || p.Sample[0].Label["uncertain"] != nil || !p.Sample[1].HasLabel("uncertain", "true") || p.Sample[1].NumLabel["certain_frames"][0] != 1 {
		t.Errorf("the profile is\n%v", p)
	}
}

func TestACutRecordingDoesNotBlameTheMachineForKernelNames(t *testing.T) {
	err := noBinaries(t).nameFromKallsyms(&perfdata.Info{Damage: perfdata.ErrTruncated}, nil, nil)
	if err == nil || !strings.Contains(err.Error(), "lost its end") {
		t.Errorf("got %v", err)
	}
}

func TestSeveralEvents(t *testing.T) {
	sample := func(time uint64, event int, period uint64) []byte {
		s := nested(base)
		s.Event, s.Period = event, period
		return at(time, 1).Sample(s)
	}
	r := running(pushPath(t), pushID, sample(10, 0, 100_000), sample(20, 0, 400_000), sample(40, 2, 250_000))
	for _, name := range []string{"cpu-clock", "dummy", "task-clock"} {
		r.Events = append(r.Events, perftest.Event{Name: name, RegisterMask: perftest.MaskAMD64})
	}
	expect(t, r, setup{}, Folded, "cpu-clock;app;[truncated];f;f;f 500000\ntask-clock;app;[truncated];f;f;f 250000\n")

	encoded, _, err := convert(t, r.File(), setup{Options: Options{Format: Pprof}})
	if err != nil {
		t.Fatal(err)
	}
	p, err := pprof.ParseData([]byte(encoded))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, s := range p.Sample {
		line := fmt.Sprint(s.Value, s.Label["thread"], s.NumLabel["pid"])
		for _, l := range s.Location {
			line += fmt.Sprintf(" %s@%#x", l.Line[0].Function.Name, l.Address)
		}
		got = append(got, line)
	}
	if want := []string{"[2 500000 0] [app] [1] f@0x10000 f@0x10006 f@0x10006 [truncated]@0x0", "[1 0 250000] [app] [1] f@0x10000 f@0x10006 f@0x10006 [truncated]@0x0"}; !slices.Equal(got, want) {
		t.Errorf("the samples are %q, want %q", got, want)
	}
	if m := p.Mapping[0]; m.BuildID != pushID || m.Start != 0x10000 || m.Offset != pushOffset || p.DefaultSampleType != "cpu-clock" || p.DurationNanos != 30 {
		t.Errorf("the profile is\n%v", p)
	}
}

func TestASampledGroupKeepsEveryMembersCount(t *testing.T) {
	const groupWithIDs = 1<<3 | 1<<2
	sample := func(time uint64, depth int, clock, faults uint64) []byte {
		s := nested(base)
		s.Stack, s.Counters = s.Stack[:depth], []uint64{2, clock, 1, faults, 2}
		return at(time, 1).Sample(s)
	}
	r := running(pushPath(t), pushID, sample(10, 5, 1000, 50), sample(20, 1, 3000, 50), sample(30, 5, 3500, 57))
	for _, name := range []string{"cpu-clock", "page-faults"} {
		r.Events = append(r.Events, perftest.Event{Name: name, RegisterMask: perftest.MaskAMD64, ReadFormat: groupWithIDs})
	}
	expect(t, r, setup{}, Folded, "cpu-clock;app;[truncated];f;f 2000\ncpu-clock;app;[truncated];f;f;f 1500\npage-faults;app;[truncated];f;f;f 57\n")
	expect(t, r, setup{}, PCs, nestedPCs+"0x7f0000001000 0x7f0000001007\n"+nestedPCs)

	encoded, _, err := convert(t, r.File(), setup{Options: Options{Format: Pprof}})
	if err != nil {
		t.Fatal(err)
	}
	p, err := pprof.ParseData([]byte(encoded))
	if err != nil {
		t.Fatal(err)
	}
	if len(p.Sample) != 2 || fmt.Sprint(p.Sample[0].Value, p.Sample[1].Value) != "[2 1500 57] [1 2000 0]" || p.SampleType[2].Type != "page-faults" {
		t.Errorf("the profile is\n%v", p)
	}
}

// Function f keeps no frame pointer, so the kernel may have skipped its caller.
func TestAChainOfFramePointers(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		const noCode = 0x1234
		r := running(pushPath(t), pushID, at(3, 1).Sample(perftest.Sample{User: []uint64{base, base + afterCall, noCode, base + afterCall}}))
		r.Events = []perftest.Event{{Name: "cycles"}}
		summary := expect(t, r, opts, Folded, "app;[truncated];f;[guessed];f 1\n")
		if !strings.Contains(summary.String(), "1 100.0%  end where perf's walk by frame pointers did") {
			t.Errorf("the summary is\n%v", summary)
		}
	})
}

func TestRefusals(t *testing.T) {
	sampled := func(arch string, mask uint64, registers ...uint64) perftest.Recording {
		return perftest.Recording{Arch: arch, Events: []perftest.Event{{RegisterMask: mask}}, Records: [][]byte{at(1, 1).Sample(perftest.Sample{Registers: registers})}}
	}
	for want, r := range map[string]perftest.Recording{
		"there are no samples":       running(pushPath(t), ""),
		`"mips64" are not supported`: sampled("mips64", 1, 0),
		"lack the PC or the SP":      sampled("x86_64", 1, 0),
	} {
		if out, _, err := convert(t, r.File(), setup{Options: Options{Format: Pprof}}); out != "" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the result is %q, %v; want %q", out, err, want)
		}
	}
}

func TestSamplesAllocateNothing(t *testing.T) {
	allocations := func(format Format, rounds uint64) float64 {
		r := running(pushPath(t), pushID)
		for i := range 100 * rounds {
			if r.Records = append(r.Records, at(3+i, 1).Sample(nested(base))); i%100 == 0 {
				r.Records = append(r.Records, perftest.RoundEnd())
			}
		}
		data, files := r.Pipe(), &local.Finder{}
		defer files.Close()
		return testing.AllocsPerRun(1, func() {
			if _, err := Convert(t.Context(), perfdata.Input{Stream: bytes.NewReader(data)}, io.Discard, Options{Format: format, Resolver: files}); err != nil {
				t.Fatal(err)
			}
		})
	}
	for _, format := range []Format{PCs, Folded} {
		if short, long := allocations(format, 10), allocations(format, 100); long > short+500 {
			t.Errorf("%s: %v allocations for 1,000 samples, but %v for 10,000", format, short, long)
		}
	}
}

func FuzzConvert(f *testing.F) {
	f.Add(running("/gone/"+filepath.Base(pushPath(f)), pushID, at(3, 2).Fork(1, 1), at(4, 2).Sample(nested(base)), at(5, 2).Exit()).Pipe())
	f.Fuzz(func(t *testing.T, data []byte) {
		if out, summary, _ := convert(t, data, setup{Options: Options{Format: Pprof, JITDir: "/gone"}}); summary != nil {
			if _, err := pprof.ParseData([]byte(out)); err != nil {
				t.Fatal(err, summary, summary.Warnings())
			}
		}
	})
}

func FuzzTextNames(f *testing.F) {
	f.Add("1000 20 name\n")
	f.Add("1000 T name\t[module]\n")
	f.Fuzz(func(t *testing.T, text string) {
		wanted, names := []uint64{0x1010}, engine.SymbolsByAddress{}
		symbols, _ := readKallsyms(strings.NewReader(text), "_text")
		nameFromKernelSymbols(symbols, 0, wanted, names)
		if err := parseJITMap(strings.NewReader(text), wanted, func(address uint64, name string, _ int64) { names[address] = named(name) }); err != nil {
			t.Fatal(err)
		}
		for _, f := range names[0x1010] {
			if f.Function == "" || utf8.ValidString(text) && !strings.Contains(text, f.Function) {
				t.Fatalf("the name %q is not in the text", f.Function)
			}
		}
	})
}
