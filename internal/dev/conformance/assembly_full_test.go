//go:build conformance && conformance_full && linux && amd64

package conformance

import (
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/conformance/trace"
	"github.com/unwindd/unwindd/internal/dev/conformance/trace/judge"
)

// Much of these libraries is hand-written assembly with no CFI. Each run picks
// another set of routines, by instruction set and bit depth. None needs more than AVX2.
func TestExecutionOfAssembly(t *testing.T) {
	for _, library := range []struct {
		name, link  string
		start, skip string
		runs        []string
	}{
		{"dav1d", "-ldav1d -laom", "decode", "", []string{"7 8", "15 8", "7 10", "15 10"}},
		{"x265", "-lx265", "work", "leave_worker", []string{"sse4 8", "avx2 8", "avx2 10"}},
		{"openblas", "-lopenblas", "compute", "", []string{"Prescott", "Core2", "Nehalem", "Sandybridge", "Haswell"}},
	} {
		t.Run(library.name, func(t *testing.T) {
			t.Parallel()
			program := compile(t, "gcc -O1 ../../../testdata/programs/"+library.name+".c "+library.link)
			// The frames further out are judged at their own instructions.
			opts := trace.Options{Start: library.start, Skip: library.skip, Quick: true, Depth: 3}
			var score judge.Score
			for _, args := range library.runs {
				recorded, err := trace.Record(t.Context(), opts, program, strings.Fields(args)...)
				if err != nil {
					t.Fatal(err)
				}
				if err := score.Add(t.Context(), recorded, judge.Options{}); err != nil {
					t.Fatal(err)
				}
			}
			checkScore(t, &score, rightAtLeast)
			if score.Judged < 100_000 {
				t.Error("want 100,000 samples or more")
			}
		})
	}
}

// dav1d has the vector instructions that the C library lacks, up to AVX-512.
func TestLiftAssembly(t *testing.T) {
	n := liftTargets()[0].compare(t, "/usr/lib/x86_64-linux-gnu/libdav1d.so.6", false)
	if n.compared < 100_000 {
		t.Errorf("too little was compared: %+v", n)
	}
}
