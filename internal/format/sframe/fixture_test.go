package sframe_test

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/decodetest"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/format/sframe"
	"github.com/unwindd/unwindd/internal/objfile"
)

var update = flag.Bool("update", false, "rewrite the .rows files, for `make conformance-full` to check")

func fixtures(t testing.TB) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(fixture.Path(t, "sframe"), "v[123]-*"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	var names []string
	for _, path := range paths {
		if filepath.Ext(path) == "" {
			names = append(names, filepath.Base(path))
		}
	}
	return names
}

// decodeFixture reads one source of a fixture, or all if it is 0, and wants no warning.
func decodeFixture(t *testing.T, name string, source table.Source) *table.Table {
	t.Helper()
	result := decodetest.Decode(t, fixture.Read(t, "sframe/"+name), source)
	if len(result.Warnings) > 0 {
		t.Fatalf("warnings: %q", result.Warnings)
	}
	return result.Table
}

func findSection(t testing.TB, name string) *sframe.Section {
	t.Helper()
	file := fixture.Read(t, "sframe/"+name)
	files, err := objfile.Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		t.Fatal(err)
	}
	section, err := sframe.Find(files[0])
	if section == nil {
		t.Fatalf("no section: %v", err)
	}
	return section
}

func fixtureText(t *testing.T, name string) string {
	t.Helper()
	var text strings.Builder
	if err := decodeFixture(t, name, table.SourceSFrame).WriteText(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestGolden(t *testing.T) {
	for _, name := range fixtures(t) {
		t.Run(name, func(t *testing.T) {
			got := fixtureText(t, name)
			if *update {
				if err := os.WriteFile(fixture.Path(t, "sframe/"+name)+".rows", []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			want := strings.ReplaceAll(string(fixture.Read(t, "sframe/"+name+".rows")), "\r\n", "\n")
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("rows (-want +got):\n%s", diff)
			}
		})
	}
}

// essentials prints what both formats say of an address.
func essentials(a *arch.Arch, s *table.Rules, address uint64) string {
	if s == nil {
		return "no row"
	}
	if s.RA.Kind == table.Undefined {
		return "outermost"
	}
	cut := table.Rules{Flags: s.Flags &^ table.OthersUnknown, CFA: s.CFA, RA: s.RA}
	if s.CFA.Kind == table.PLT {
		if cut.CFA = table.ValueOf(a.SP, 8); int64(address&15) >= s.CFA.Offset {
			cut.CFA.Offset = 16
		}
	}
	if fp, ok := s.Reg(a.FP); ok {
		cut.Set(a.FP, fp)
	} else if s.Flags&table.OthersUnknown == 0 {
		cut.Set(a.FP, table.ValueOf(a.FP, 0))
	}
	return cut.Text(a)
}

// The PLTs count too: GNU ld's .eh_frame is right where its SFrame is not.
func TestAgreesWithEHFrame(t *testing.T) {
	for _, name := range fixtures(t) {
		t.Run(name, func(t *testing.T) {
			ours, cfi := decodeFixture(t, name, table.SourceSFrame), decodeFixture(t, name, table.SourceEHFrame)
			a, addresses := ours.Arch(), uint64(0)
			for row := range ours.Rows(0) {
				addresses += row.End - row.Start
				for at := row.Start; at < row.End; at++ {
					if got, want := essentials(a, row.Rules, at), essentials(a, cfi.RulesAt(at), at); got != want {
						t.Errorf("%#x: %s, but .eh_frame has %s", at, got, want)
						break
					}
				}
			}
			t.Logf("%d addresses", addresses)

			// Only the realigned frame is beyond the older versions.
			mayLack := strings.Contains(name, "x86_64") && !strings.HasPrefix(name, "v3")
			if got, all := ours.Stats().Coverage, cfi.Stats().Coverage; got != all && (!mayLack || got < all*0.75) && !strings.HasSuffix(name, "-gap") {
				t.Errorf("the rows cover %.3f of the code, and .eh_frame's cover %.3f", got, all)
			}
		})
	}
}

func TestGapBeforeRowArea(t *testing.T) {
	whole, gap := fixtureText(t, "v2-x86_64"), fixtureText(t, "v2-x86_64-gap")
	const rowsOfLastFunction = 3 // its descriptor became the gap
	lines := slices.Collect(strings.Lines(whole))
	if diff := cmp.Diff(strings.Join(lines[:len(lines)-rowsOfLastFunction], ""), gap); diff != "" {
		t.Errorf("rows (-want +got):\n%s", diff)
	}
}

func TestNoSectionHeaders(t *testing.T) {
	if diff := cmp.Diff(fixtureText(t, "v3-x86_64"), fixtureText(t, "v3-x86_64-no-sections")); diff != "" {
		t.Errorf("rows (-want +got):\n%s", diff)
	}
}

func TestEHFrameOutranksSFrame(t *testing.T) {
	if rows := decodeFixture(t, "v3-x86_64", 0).Stats().BySource; rows[table.SourceSFrame] > 0 || rows[table.SourceEHFrame] == 0 {
		t.Errorf("rows by source: %v", rows)
	}
}

func FuzzDecode(f *testing.F) {
	var sections []*sframe.Section
	for i, name := range fixtures(f) {
		sections = append(sections, findSection(f, name))
		f.Add(uint8(i), sections[i].Data)
	}
	f.Fuzz(func(t *testing.T, file uint8, data []byte) {
		s := *sections[int(file)%len(sections)]
		s.Data = data
		var b builder.Builder
		if err := s.AddRows(t.Context(), &b); err != nil {
			t.Fatal(err)
		}
		packed, err := b.Pack(table.Image{Arch: s.Arch, BigEndian: s.BigEndian, Code: s.Code})
		if err == nil {
			_, err = table.Open(packed.Bytes())
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}
