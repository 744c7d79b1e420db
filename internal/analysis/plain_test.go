package analysis

import (
	"bytes"
	"slices"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

// swept returns a program whose functions are found, but not yet followed.
func swept(t *testing.T, file []byte) *program {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	files, err := objfile.Open(bytes.NewReader(file), int64(len(file)))
	must(err)
	c := newABI(files[0].Arch, nil)
	p := &program{abi: c, image: &image{file: files[0]}, known: new(builder.Builder), atEntry: c.entryRules()}
	must(p.findRegions(t.Context()))
	must(p.markEntries(t.Context()))
	callees, err := p.sweep(t.Context())
	must(err)
	must(p.classify(t.Context(), callees))
	return p
}

// Every instruction is tried as an entry, so most starts are ones at which the short cut must give up.
func TestTheShortCutFindsWhatTheFullFlowDoes(t *testing.T) {
	taken, refused := 0, 0
	for _, name := range []string{"x86_64.bare", "habits-x86_64.bare", "cold.bare", "neighbours.bare", "buffer.so", "faults.so"} {
		p := swept(t, fixture.Read(t, "analysis/"+name))
		short, full, entry := p.newFlow(), p.newFlow(), p.entry // A copy of the state gets no short cut.
		isSame := func(a, b piece) bool {
			return a.start == b.start && a.end == b.end && a.rules.Text(p.arch) == b.rules.Text(p.arch)
		}
		for _, r := range p.regions {
			for pc := r.Start; pc < r.End; pc++ {
				if r.at(pc)&markStart == 0 {
					continue
				}
				short.start, short.home = start{pc, &p.entry, trusted, 10_000}, p.home(pc)
				if !short.explorePlain() {
					refused++
					continue
				}
				taken++
				got, want := short.out, full.explore(start{pc, &entry, trusted, 10_000})
				if !slices.EqualFunc(got.pieces, want.pieces, isSame) || got.evidence != want.evidence || got.body.sp != want.body.sp {
					t.Errorf("%s, from %#x:\n got %+v\nwant %+v", name, pc, got, want)
				}
			}
		}
	}
	if taken < 100 || refused < 100 {
		t.Errorf("the short cut was taken %d times and refused %d times", taken, refused)
	}
}
