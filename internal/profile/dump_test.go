package profile

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/dev/perftest"
)

const (
	jitCode = 0x40000
	// sub $24,%rsp; call *%rcx; add $24,%rsp; ret
	framelessCode, framelessCall = "\x48\x83\xec\x18\xff\xd1\x48\x83\xc4\x18\xc3", 4
)

// inJIT is a sample at the call in framelessCode, which f has called.
func inJIT(time uint64, pid uint32, start uint64) []byte {
	return at(time, pid).Sample(perftest.Sample{Registers: perftest.AMD64(start+framelessCall, stackTop, 0), Stack: []uint64{0, 0, 0, base + afterCall}})
}

// withDump returns a recording by the JIT's clock, and the options that name its dump.
func withDump(t *testing.T, dump []byte, then ...[]byte) (perftest.Recording, setup) {
	r := running(pushPath(t), pushID, at(3, 1).Map(0x30000, 0x1000, 0, "/gone/jit-1.dump", ""), at(4, 1).Map(jitCode, 0x1000, 0, "//anon", ""))
	r.Records = append(r.Records, then...)
	r.Events = []perftest.Event{{Name: "cpu-clock", RegisterMask: perftest.MaskAMD64, IsMonotonic: true}}
	return r, setup{Options: Options{JITDir: t.TempDir(), JITFiles: []string{write(t, dump, t.TempDir(), "jit-1.dump")}}}
}

func TestAJITsFunctionHoldsForItsOwnTime(t *testing.T) {
	const elsewhere = jitCode + 0x100
	dump := perftest.JITDump(
		perftest.JITLoad(10, 1, jitCode, "first", framelessCode),
		perftest.JITMove(20, 1, jitCode, elsewhere, uint64(len(framelessCode))),
		perftest.JITLoad(30, 2, jitCode, "second", framelessCode),
	)
	r, opts := withDump(t, dump,
		inJIT(5, 1, jitCode), inJIT(11, 1, jitCode), at(12, 2).Fork(1, 1), at(13, 2).Comm("child"),
		inJIT(21, 1, jitCode), inJIT(22, 1, elsewhere), inJIT(31, 1, jitCode), inJIT(32, 2, jitCode),
	)
	expect(t, r, opts, Folded, `app;[truncated];[jit] 2
app;[truncated];f;first 2
app;[truncated];f;second 1
child;[truncated];f;first 1
`)

	// Without the clock, only an address that one function has had is named.
	r.Events[0].IsMonotonic = false
	summary := expect(t, r, opts, Folded, "app;[truncated];[jit] 4\napp;[truncated];f;first 1\nchild;[truncated];[jit] 1\n")
	expectWarning(t, summary, "/gone/jit-1.dump", "-k mono")
}

func TestADumpThatIsCutShortNamesNothingLater(t *testing.T) {
	dump := perftest.JITDump(
		perftest.JITLoad(10, 1, jitCode, "first", framelessCode),
		perftest.JITLoad(20, 2, jitCode+0x100, "other", framelessCode),
		perftest.JITLoad(30, 3, jitCode, "second", framelessCode),
	)
	r, opts := withDump(t, dump[:len(dump)-1], inJIT(15, 1, jitCode), inJIT(35, 1, jitCode))
	summary := expect(t, r, opts, Folded, "app;[truncated];[jit] 1\napp;[truncated];f;first 1\n")
	expectWarning(t, summary, "/gone/jit-1.dump", "does not reach to 1 samples")
}

// The code moves SP by an unknown amount, so only its unwind data tells the frame: it is at rbx+8.
func TestAJITsUnwindData(t *testing.T) {
	const code = "\x48\x29\xc4\x90\xff\xd1\x0f\x0b" // sub %rax,%rsp; nop; call *%rcx; ud2
	cie := "\x14\x00\x00\x00\x00\x00\x00\x00\x01zR\x00\x01\x78\x10\x01\x1b" + "\x0c\x03\x08\x90\x01\x00\x00"
	fde := perftest.Encode(uint32(16), uint32(len(cie)+4), int32(-len(code)-len(cie)-8), uint32(len(code)), [4]byte{})
	sample := perftest.Sample{Registers: perftest.AMD64(jitCode+framelessCall, stackTop, 0), Stack: []uint64{0, 0, base + afterCall}}
	const rbx = 1
	sample.Registers[rbx] = stackTop + 16
	dump := perftest.JITDump(perftest.JITUnwind(9, append([]byte(cie), fde...)), perftest.JITLoad(10, 1, jitCode, "stated", code))
	r, opts := withDump(t, dump, at(11, 1).Sample(sample))
	expect(t, r, opts, Folded, "app;[truncated];f;stated 1\n")
}

func TestAJITsLinesMoveWithItsCode(t *testing.T) {
	const elsewhere = jitCode + 0x100
	dump := perftest.JITDump(
		perftest.JITLines(9, jitCode, perftest.JITLine{Address: jitCode, File: "a.js", Line: 3},
			perftest.JITLine{Address: jitCode + framelessCall, File: "\xff", Line: 4}, perftest.JITLine{Address: jitCode + 6, File: "b.js", Line: 9}),
		perftest.JITLoad(10, 1, jitCode, "first", framelessCode),
		perftest.JITMove(20, 1, jitCode, elsewhere, uint64(len(framelessCode))),
	)
	r, opts := withDump(t, dump, inJIT(21, 1, elsewhere))
	if line := pprofOf(t, r, opts).Sample[0].Location[0].Line[0]; line.Function.Filename != "a.js" || line.Line != 4 {
		t.Errorf("it is at %s:%d", line.Function.Filename, line.Line)
	}
}

func pprofOf(t *testing.T, r perftest.Recording, opts setup) *pprof.Profile {
	t.Helper()
	opts.Format = Pprof
	encoded, _, err := convert(t, r.File(), opts)
	if err != nil {
		t.Fatal(err)
	}
	p, err := pprof.ParseData([]byte(encoded))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAForeignRecordingReadsNothingHere(t *testing.T) {
	r, opts := withDump(t, perftest.JITDump(perftest.JITLoad(10, 1, jitCode, "secret", framelessCode)), inJIT(11, 1, jitCode))
	write(t, []byte("40000 100 secret\n"), opts.JITDir, "perf-1.map")
	opts.IsForeign = true
	expect(t, r, opts, Folded, "app;[truncated];[jit] 1\n")
}

func TestCodeInHugePagesKeepsItsName(t *testing.T) {
	anonymous := at(3, 1).Map(base, 0x1000, 0, "//anon", "")
	expect(t, running(pushPath(t), pushID, anonymous, at(4, 1).Sample(nested(base))), setup{}, Folded, "app;[truncated];f;f;f 1\n")

	// A library may have been unloaded.
	const library = base + 0x100000
	r := running(pushPath(t), pushID, at(3, 1).Map(library, 0x1000, pushOffset, pushPath(t), pushID),
		at(4, 1).Map(library, 0x1000, 0, "/anon_hugepage (deleted)", ""), at(5, 1).Sample(nested(library)),
		at(6, 1).Map(library, 0x1000, 0, "//anon", ""), at(7, 1).Sample(perftest.Sample{Registers: perftest.AMD64(library, stackTop, 0)}))
	expect(t, r, setup{Options: Options{JITDir: t.TempDir()}}, Folded, "app;[truncated];[jit] 1\napp;[truncated];f;f;f 1\n")
}

func TestAMappingWithoutNamesIsLeftOpen(t *testing.T) {
	const gone = base + 0x100000
	r := running(pushPath(t), pushID, at(3, 1).Map(gone, 0x1000, 0x3000, "/gone/lib.so", strings.Repeat("11", 20)),
		at(4, 1).Sample(nested(base)), at(5, 1).Sample(nested(gone+8)))
	p := pprofOf(t, r, setup{})
	if l := p.Sample[1].Location[0]; !p.Mapping[0].HasFunctions || l.Mapping.HasFunctions || l.Address != gone+8 || l.Mapping.Start != gone || l.Mapping.Offset != 0x3000 {
		t.Errorf("the profile is\n%v", p)
	}
}

func TestATimelineHasEachSampleInOrder(t *testing.T) {
	const millisecond = 1_000_000
	r, opts := withDump(t, perftest.JITDump(perftest.JITLoad(10, 1, jitCode, "compiled", framelessCode)),
		inJIT(1*millisecond, 1, jitCode), at(3*millisecond, 1).Sample(nested(base)), inJIT(4*millisecond, 1, jitCode))
	opts.Format = Firefox
	encoded, summary, err := convert(t, r.File(), opts)
	if err != nil {
		t.Fatal(err)
	}
	var timeline perftest.Timeline
	if err := json.Unmarshal([]byte(encoded), &timeline); err != nil {
		t.Fatal(err)
	}
	thread := timeline.Threads[0]
	var got []string
	for i := range thread.Samples.Time {
		got = append(got, strings.Join(thread.Stack(i), " "))
	}
	want := []string{"compiled f [truncated]", "f f f [truncated]", "compiled f [truncated]"}
	if !slices.Equal(got, want) || !slices.Equal(thread.Samples.Time, []float64{0, 2, 3}) {
		t.Errorf("the stacks are %q, at %v", got, thread.Samples.Time)
	}
	if want := "\n    self   total  function\n   66.7%   66.7%  compiled\n   33.3%  100.0%  f\n"; summary.Hottest() != want {
		t.Errorf("the hottest are\n%s", summary.Hottest())
	}
}

func TestALibraryTakesThePlaceOfAFreedFunction(t *testing.T) {
	r, opts := withDump(t, perftest.JITDump(perftest.JITLoad(10, 1, jitCode, "freed", framelessCode)),
		at(20, 1).Map(jitCode, 0x1000, pushOffset, pushPath(t), pushID), at(21, 1).Sample(nested(jitCode)))
	for _, r.Events[0].IsMonotonic = range []bool{true, false} {
		expect(t, r, opts, Folded, "app;[truncated];f;f;f 1\n")
	}
}

func TestAChildHasItsParentsFunctionUntilItReplacesIt(t *testing.T) {
	r, opts := withDump(t, perftest.JITDump(perftest.JITLoad(10, 1, jitCode, "inherited", framelessCode)),
		at(11, 2).Fork(1, 1), at(12, 2).Map(0x31000, 0x1000, 0, "/gone/jit-2.dump", ""), inJIT(13, 2, jitCode), inJIT(21, 2, jitCode))
	opts.JITFiles = append(opts.JITFiles, write(t, perftest.JITDump(perftest.JITLoad(20, 1, jitCode, "own", framelessCode)), t.TempDir(), "jit-2.dump"))
	expect(t, r, opts, Folded, "app;[truncated];f;inherited 1\napp;[truncated];f;own 1\n")
	r.Events[0].IsMonotonic = false
	expect(t, r, opts, Folded, "app;[truncated];[jit] 2\n")
}
