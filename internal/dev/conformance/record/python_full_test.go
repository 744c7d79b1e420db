//go:build conformance_full && linux

package record

import (
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
)

// These need python3.13, which Debian has from release 13 and conda-forge as python=3.13.

func TestPythonIsNamedAsByPerfInject(t *testing.T) {
	compareWithInject(t, "dwarf,32768", "python3.13", "-X", "perf_jit", fixture.Path(t, "programs/fib.py"))
}

func TestPythonIsWalkedThroughItsTrampolines(t *testing.T) {
	script := fixture.Path(t, "programs/fib.py")
	for _, option := range []string{"perf", "perf_jit"} {
		r := record(t, folder(t), "python3.13", "-X", option, script)
		inFib, underModule := samplesIn(r.Profile, "py::fib:"+script), samplesIn(r.Profile, "py::<module>:"+script)
		if inFib < 100 || underModule < inFib || 100*r.count("reached the outermost") < 95*r.count("user frames") || strings.Contains(r.summary, "warning") {
			t.Errorf("-X %s: %d samples are in fib, and %d in the module\n%s", option, inFib, underModule, r.summary)
		}
	}
}
