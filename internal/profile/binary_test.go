package profile

import (
	"debug/elf"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/perftest"
)

const leafOnly = "0x7f0000001000\n"

func expectWarning(t *testing.T, s *Summary, subject, text string) {
	t.Helper()
	if w := s.Warnings(); len(w) != 1 || w[0].Subject != subject || !strings.Contains(w[0].Text, text) {
		t.Errorf("the warnings are %q, want one about %q with %q", w, subject, text)
	}
}

func TestAChangedBinaryIsNotUsed(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		path := write(t, fixture.Read(t, "elf/push-noid.so"), t.TempDir(), "lib.so")
		r := running(path, "", at(3, 1).Sample(nested(base)))

		expectWarning(t, expect(t, r, opts, PCs, leafOnly), path, "nothing shows that the file there is the one that ran")

		r.BuildIDs = map[string]string{path: pushID}
		expectWarning(t, expect(t, r, opts, Folded, "app;[truncated];[lib.so] 1\n"), path, "not unwound in 1 samples: the file there is of another build")

		opts.Cache = t.TempDir()
		write(t, fixture.Read(t, "elf/push.so"), opts.Cache, ".build-id", pushID[:2], pushID[2:], "elf")
		if w := expect(t, r, opts, Folded, "app;[truncated];f;f;f 1\n").Warnings(); len(w) > 0 {
			t.Errorf("with the cache there are warnings: %q", w)
		}
	})
}

func TestTheIDOfAPathIsOnlyThatOfItsLastFile(t *testing.T) {
	type file struct {
		minor uint32
		inode uint64
	}
	for name, c := range map[string]struct {
		first, second file
		want          string
	}{
		"run twice":             {file{1, 10}, file{1, 10}, "first;[truncated];f;f;f 1\nsecond;[truncated];f;f;f 1\n"},
		"rebuilt":               {file{1, 10}, file{1, 11}, "first;[truncated];[lib.so] 1\nsecond;[truncated];f;f;f 1\n"},
		"shared by containers":  {file{1, 10}, file{2, 10}, "first;[truncated];f;f;f 1\nsecond;[truncated];f;f;f 1\n"},
		"one in each container": {file{1, 10}, file{2, 11}, "first;[truncated];[lib.so] 1\nsecond;[truncated];[lib.so] 1\n"},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, opts setup) {
				path := write(t, fixture.Read(t, "elf/push.so"), t.TempDir(), "lib.so")
				run := func(pid uint32, name string, f file) [][]byte {
					thread := at(uint64(pid), pid)
					return [][]byte{thread.Exec(name), thread.MapInode(base, 0x1000, pushOffset, path, 8, f.minor, f.inode), thread.Sample(nested(base))}
				}
				records := append(run(1, "first", c.first), run(2, "second", c.second)...)
				r := perftest.Recording{Host: "elsewhere.invalid", BuildIDs: map[string]string{path: pushID}, Records: records}
				expect(t, r, opts, Folded, c.want)
			})
		})
	}
}

func TestTheIDOfAPathIsDroppedIfItsFileCannotHaveBeenMapped(t *testing.T) {
	const path = "/no/such/lib.so"
	opts := setup{Options: Options{Cache: t.TempDir()}}
	write(t, fixture.Read(t, "elf/push.so"), opts.Cache, path, pushID, "elf")
	write(t, fixture.Read(t, "elf/push.so"), opts.Cache, ".build-id", pushID[:2], pushID[2:], "elf")
	for size, want := range map[uint64]string{0x1000: "app;[truncated];f;f;f 1\n", 0x4000: "app;[truncated];[lib.so] 1\n"} {
		records := [][]byte{at(1, 1).Exec("app"), at(2, 1).MapInode(base, size, pushOffset, path, 8, 1, 10), at(3, 1).Sample(nested(base))}
		expect(t, perftest.Recording{Host: "elsewhere.invalid", BuildIDs: map[string]string{path: pushID}, Records: records}, opts, Folded, want)
	}
}

func TestAMissingBinaryIsNamedOnlyIfSampled(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		gone := filepath.Join(t.TempDir(), "gone.so")
		records := [][]byte{at(3, 1).Map(0x1000, 0x1000, 0, gone+".idle", "abcd"), at(4, 1).Sample(nested(base))}
		summary := expect(t, running(gone, pushID, records...), opts, PCs, leafOnly)
		if expectWarning(t, summary, gone, "build ID "+pushID); !strings.Contains(summary.String(), "100.0%  stopped at a missing binary") {
			t.Errorf("the summary is\n%v", summary)
		}
		// What is now at the path of a deleted file is another, unless an ID says otherwise.
		deleted := pushPath(t) + " (deleted)"
		expectWarning(t, expect(t, running(deleted, "", records...), opts, PCs, leafOnly), deleted, "--buildid-mmap")
		expect(t, running(deleted, pushID, records...), opts, PCs, nestedPCs)
	})
}

func TestAGuessThatLeadsOutsideCodeIsDropped(t *testing.T) {
	bothWays(t, func(t *testing.T, opts setup) {
		notAFrame := perftest.Sample{Registers: perftest.AMD64(base, stackTop, stackTop), Stack: []uint64{0, 0x12345}}
		summary := expect(t, running(filepath.Join(t.TempDir(), "gone.so"), pushID, at(3, 1).Sample(notAFrame)), opts, PCs, leafOnly)
		if !strings.Contains(summary.String(), "100.0%  stopped at a missing binary") {
			t.Errorf("the summary is\n%v", summary)
		}
	})
}

func TestABinaryMayBeOnTheServerAlone(t *testing.T) {
	opts := setup{Client: connect(t)}
	if _, err := opts.Client.UploadFile(t.Context(), pushPath(t), client.UploadOptions{}); err != nil {
		t.Fatal(err)
	}
	r := running(filepath.Join(t.TempDir(), "gone.so"), pushID, at(3, 1).Sample(nested(base)))
	if w := expect(t, r, opts, PCs, nestedPCs).Warnings(); len(w) > 0 {
		t.Errorf("there are warnings: %q", w)
	}
}

func TestTheVDSOIsFoundInTheCache(t *testing.T) {
	opts := setup{Options: Options{Cache: t.TempDir()}}
	write(t, fixture.Read(t, "elf/push.so"), opts.Cache, ".build-id", pushID[:2], pushID[2:], "vdso")
	r := perftest.Recording{BuildIDs: map[string]string{"[vdso]": pushID}, Records: [][]byte{
		at(1, 1).Map(base-pushOffset, 0x2000, 0x7f0000000, "[vdso]", ""), at(2, 1).Sample(nested(base)),
	}}
	expect(t, r, opts, PCs, nestedPCs)
	// This machine's own is another.
	expectWarning(t, expect(t, r, setup{}, PCs, leafOnly), "[vdso]", pushID)
}

func TestNamesComeFromTheDebugFile(t *testing.T) {
	stripped := fixture.Path(t, "elf/mixed.stripped")
	whole, err := elf.Open(fixture.Path(t, "elf/mixed"))
	if err != nil {
		t.Fatal(err)
	}
	defer whole.Close()
	symbols, err := whole.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	symbol := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Size > 0 })]
	text := whole.Section(".text")
	r := perftest.Recording{Records: [][]byte{
		at(1, 1).Exec("app"), at(2, 1).Map(base, text.Size, text.Offset, stripped, idOf(t, stripped)),
		at(3, 1).Sample(perftest.Sample{Registers: perftest.AMD64(base+symbol.Value-text.Addr, stackTop, 0)}),
	}}
	opts := setup{DebugDir: t.TempDir()}
	expect(t, r, opts, Folded, "app;[truncated];[mixed.stripped] 1\n")

	debug := fixture.Read(t, "elf/mixed.debug")
	id := idOf(t, stripped)
	write(t, debug, opts.DebugDir, ".build-id", id[:2], id[2:]+".debug")
	expect(t, r, opts, Folded, "app;[truncated];"+symbol.Name+" 1\n")
}

func TestAServerIsSentTheDebugFile(t *testing.T) {
	opts, path := setup{Client: connect(t)}, fixture.Path(t, "symbols/calls.stripped.so")
	expect(t, inRing(path, idOf(t, path)), opts, Folded, ringFolded)
	var kinds []string
	for b := range opts.Client.List(t.Context()) {
		for _, f := range b.GetFiles() {
			kinds = append(kinds, f.GetKind())
		}
	}
	slices.Sort(kinds)
	if !slices.Equal(kinds, []string{"debug", "executable"}) {
		t.Errorf("the server has %q", kinds)
	}
}
