//go:build conformance && linux && amd64

package conformance

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/conformance/trace"
	"github.com/unwindd/unwindd/internal/dev/conformance/trace/judge"
)

// execution is a program to single-step.
type execution struct {
	command string // that compiles source or, with no source, is itself the program
	source  string // in testdata/programs
	start   string // the function to record; empty for the whole process
}

// target is an accuracy that a set of executions must reach together.
type target struct {
	name string
	judge.Options
	leastRight float64 // in place of rightAtLeast
}

// rightAtLeast is in percent. No sample may be wrong.
const rightAtLeast = 99.95

// Without the analysis, stacks stop in the code that lacks CFI, such as the linker's stubs.
const rightWithoutAnalysis = 95

var (
	nativeTargets = []target{
		{name: "as shipped"},
		{name: "without CFI", Options: judge.Options{EraseCFI: true, IgnoreRegisters: true}},
	}
	framesOnly = target{name: "as shipped", Options: judge.Options{IgnoreRegisters: true}}

	// The prefixes of the cross compilers.
	emulatedTriples = []string{"aarch64-linux-gnu", "riscv64-linux-gnu", "i686-linux-gnu"}

	// mistimedTargets has the architectures whose code is not analysed, by their triples. On s390x, GCC keeps registers
	// in floating-point ones, which a trace lacks, and its _exit overwrites one without a word.
	mistimedTargets = map[string]target{
		"powerpc64le-linux-gnu": {name: "as shipped", leastRight: rightWithoutAnalysis},
		"s390x-linux-gnu":       {name: "as shipped", Options: judge.Options{IgnoreRegisters: true}, leastRight: rightWithoutAnalysis},
	}
)

func (e execution) record(t *testing.T) *trace.Trace {
	t.Helper()
	argv := strings.Fields(e.command)
	if e.source != "" {
		// The name tells the programs apart in a report.
		argv = []string{filepath.Join(t.TempDir(), e.source+"@"+strings.Join(argv, ""))}
		if err := os.Rename(compile(t, e.command, filepath.Join("../../../testdata/programs", e.source)), argv[0]); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := trace.Record(t.Context(), trace.Options{Start: e.start}, argv[0], argv[1:]...)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%d steps, %d samples", recorded.Steps, len(recorded.Samples))
	return recorded
}

// checkAccuracy records each execution once, and holds their samples to every target.
func checkAccuracy(t *testing.T, executions []execution, targets ...target) {
	t.Helper()
	scores := make([]judge.Score, len(targets))
	var scoring sync.Mutex
	t.Run("record", func(t *testing.T) {
		for _, e := range executions {
			t.Run(e.command+" "+e.source, func(t *testing.T) {
				t.Parallel()
				recorded := e.record(t)
				scoring.Lock()
				defer scoring.Unlock()
				for i, goal := range targets {
					if err := scores[i].Add(t.Context(), recorded, goal.Options); err != nil {
						t.Fatal(err)
					}
				}
			})
		}
	})
	for i, goal := range targets {
		t.Run(goal.name, func(t *testing.T) {
			checkScore(t, &scores[i], cmp.Or(goal.leastRight, rightAtLeast))
		})
	}
}

func checkScore(t *testing.T, score *judge.Score, leastRight float64) {
	t.Helper()
	t.Log(score.Report(12))
	if score.Percent(judge.Right) < leastRight || score.Percent(judge.WrongFrame, judge.WrongRoot, judge.WrongRegister) > 0 {
		t.Errorf("want at least %v%% right, and none wrong", leastRight)
	}
}

// The dynamic loader takes more steps than these programs do, so the quick tests
// record it once for each architecture.
func TestExecutionOnX86_64(t *testing.T) {
	checkAccuracy(t, []execution{
		{"gcc -O2 -fstack-clash-protection", "shapes.c", ""},
		{"clang-19 -Os -fstack-clash-protection", "shapes.c", "main"},
		{"gcc -O0", "shapes.c", "main"},
		{"clang-19 -O2", "escapes.c", "main"},
		{"g++ -O2", "exceptions.cc", "main"},
	}, nativeTargets...)
}

func TestExecutionOnStaticMusl(t *testing.T) {
	checkAccuracy(t, []execution{
		{"musl-gcc -static -O2", "shapes.c", ""},
		{"musl-gcc -static -Os", "escapes.c", ""},
	}, framesOnly)
}

func TestExecutionUnderQEMU(t *testing.T) {
	for _, triple := range emulatedTriples {
		t.Run(triple, func(t *testing.T) {
			t.Parallel()
			checkAccuracy(t, []execution{
				// From main, the loader's symbol lookup would first be seen under the lazy
				// resolver, which would then weigh far more than it does in a process.
				{triple + "-gcc -O2 -fstack-clash-protection", "shapes.c", ""},
				{triple + "-gcc -static -Os", "escapes.c", ""},
			}, framesOnly)
		})
	}
}

// Clang's CFI for these is true only at calls. GCC's is exact, and must stay so.
func TestExecutionWithMistimedCFI(t *testing.T) {
	for triple, goal := range mistimedTargets {
		t.Run(triple, func(t *testing.T) {
			t.Parallel()
			checkAccuracy(t, []execution{
				{"clang-19 -O2 -static -fasynchronous-unwind-tables --target=" + triple, "shapes.c", "main"},
				{triple + "-gcc -O2 -static", "shapes.c", "main"},
			}, goal)
		})
	}
}
