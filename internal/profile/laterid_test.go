package profile

import (
	"bytes"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/perftest"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/resolve/local"
)

// fromElsewhere has a sample in a file with an ID of its own, and two in one whose ID perf read at the end.
// The last has a return address at this distance into f.
func fromElsewhere(returnOffset uint64) perftest.Recording {
	const library, path = base + 0x100000, "/elsewhere/lib.so"
	r := running("/elsewhere/first.so", pushID, at(3, 1).Map(library, 0x1000, pushOffset, path, ""),
		at(4, 1).Sample(nested(base)), at(5, 1).Sample(nested(library)),
		at(6, 1).Sample(perftest.Sample{Registers: perftest.AMD64(library, stackTop, 0), Stack: []uint64{library + returnOffset}}))
	r.Host, r.BuildIDs = "elsewhere.invalid", map[string]string{path: pushID}
	return r
}

func TestReturnAddressesConfirmTheIDThatPerfReadLater(t *testing.T) {
	for _, isForeign := range []bool{false, true} {
		opts := setup{Given: []string{pushPath(t)}, Options: Options{IsForeign: isForeign}}
		expect(t, fromElsewhere(afterCall), opts, Folded, "app;[truncated];f;f 1\napp;[truncated];f;f;f 2\n")
		expect(t, fromElsewhere(afterCall), opts, PCs, nestedPCs+"0x7f0000101000 0x7f0000101007 0x7f0000101007\n0x7f0000101000 0x7f0000101007\n")

		// The build that ran has a call where this one has an addition.
		replaced := fromElsewhere(afterCall + 2)
		expect(t, replaced, opts, PCs, nestedPCs+"0x7f0000101000\n0x7f0000101000\n")
		summary := expect(t, replaced, opts, Folded, "app;[truncated];[lib.so] 2\napp;[truncated];f;f;f 1\n")
		if warnings := summary.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0].Text, "replaced during the recording") {
			t.Errorf("the warnings are %v", warnings)
		}
	}
}

func TestAFileThroughAPipeCanBeReadAgain(t *testing.T) {
	files := new(local.Finder)
	defer files.Close()
	if err := files.Add(t.Context(), pushPath(t), true); err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	_, err := Convert(t.Context(), perfdata.Input{Stream: bytes.NewReader(fromElsewhere(afterCall + 2).File())}, &out, Options{Format: PCs, Resolver: files})
	if want := nestedPCs + "0x7f0000101000\n0x7f0000101000\n"; err != nil || out.String() != want {
		t.Errorf("%v; got\n%swant\n%s", err, &out, want)
	}
}
