package profile

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/perftest"
)

const ringFolded = "app;[truncated];exported;shop::Till::ring;middle;innermost 1\n"

// inRing has one sample of calls.so, in two calls that are inlined into a function that "exported" called.
func inRing(path, buildID string) perftest.Recording {
	return perftest.Recording{Records: [][]byte{
		at(1, 1).Exec("app"), at(2, 1).Map(base, 0x1000, 0, path, buildID),
		at(3, 1).Sample(perftest.Sample{Registers: perftest.AMD64(base+0x22a, stackTop, 0), Stack: []uint64{base + 0x252}}),
	}}
}

func TestInlinedCallsAndLines(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		path := fixture.Path(t, "symbols/calls.stripped.so") // which links to calls.debug beside it
		r := inRing(path, idOf(t, path))
		expect(t, r, opts, Folded, ringFolded)

		opts.Format = Pprof
		out, _, err := convert(t, r.File(), opts)
		if err != nil {
			t.Fatal(err)
		}
		p, err := pprof.ParseData([]byte(out))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, l := range p.Sample[0].Location {
			for _, line := range l.Line {
				got = append(got, fmt.Sprintf("%s %s:%d", line.Function.SystemName, line.Function.Filename, line.Line))
			}
		}
		want := []string{"innermost /src/calls.h:6", "middle /src/calls.cc:8", "_ZN4shop4Till4ringEi /src/calls.cc:17", "exported /src/calls.cc:31", "[truncated] :0"}
		if !slices.Equal(got, want) || !p.Mapping[0].HasInlineFrames {
			t.Errorf("got %q in %+v, want %q", got, p.Mapping[0], want)
		}
	})
}

func TestTheServerNamesWhatThisMachineCannot(t *testing.T) {
	opts := setup{Client: connect(t)}
	uploaded, err := opts.Client.UploadFile(t.Context(), fixture.Path(t, "symbols/calls.debug"), client.UploadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	id, stripped := uploaded.Binaries[0].GetBuildId(), write(t, fixture.Read(t, "symbols/calls.stripped.so"), t.TempDir(), "calls.so")
	expect(t, inRing(stripped, id), setup{}, Folded, "app;[truncated];exported;calls.so+0x224 1\n")
	expect(t, inRing(stripped, id), opts, Folded, ringFolded)
	if w := expect(t, inRing(filepath.Join(t.TempDir(), "gone.so"), id), opts, Folded, ringFolded).Warnings(); len(w) > 0 {
		t.Errorf("there are warnings: %q", w)
	}
}

func TestLibrariesMappedFromAnAPK(t *testing.T) {
	const second = base + 0x10000
	apk, offsets := fixture.APK(t, fixture.Read(t, "symbols/calls.stripped.so"), fixture.Read(t, "elf/push.so"))
	r := perftest.Recording{Records: [][]byte{
		at(1, 1).Exec("app"),
		at(2, 1).Map(base, 0x1000, offsets[0], "/data/app/base.apk", ""),
		at(2, 1).Map(second, 0x1000, offsets[1]+pushOffset, "/data/app/base.apk", ""),
		at(3, 1).Sample(perftest.Sample{Registers: perftest.AMD64(base+0x22a, stackTop, 0), Stack: []uint64{base + 0x252}}),
		at(4, 1).Sample(nested(second)),
	}}
	bothWays(t, func(t *testing.T, opts setup) {
		opts.Given = []string{write(t, apk, t.TempDir(), "base.apk")}
		expect(t, r, opts, Folded, "app;[truncated];exported;lib0.so+0x224 1\napp;[truncated];f;f;f 1\n")
		opts.Given = append(opts.Given, fixture.Path(t, "symbols/calls.debug"))
		expect(t, r, opts, Folded, ringFolded+"app;[truncated];f;f;f 1\n")
	})
}
