package symbols

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/objfile"
)

func TestEachSource(t *testing.T) {
	const pe = 0x180000000
	for _, c := range []struct {
		files   string
		address uint64
		want    string
	}{
		{"calls.so", inHidden, hiddenChain},
		{"calls.so", inRing, ringChain},
		{"calls.so", 0x234, "shop::Till::ring(int) calls.cc:18 @0x224"},
		{"calls.so", inHidden - 1, ""},
		{"calls.so", 0x269, ""},
		{"calls-dwarf2.so", inRing, "innermost calls.h:6 < middle < shop::Till::ring(int) @0x224"}, // calls have lines from version 3 on
		{"calls-dwarf64.so", inRing, ringChain},
		{"calls.debug", inRing, ringChain},
		{"calls.stripped.so calls.debug", inHidden, hiddenChain},
		{"calls.debug calls.stripped.so", inRing, ringChain},

		{"calls.stripped.so", inExported, "exported @0x23f"},
		{"calls.stripped.so", inRing, " @0x224"},
		{"calls.mini.so", inRing, "shop::Till::ring(int) @0x224"},
		{"calls.mini.so", inHidden, "hidden @0x21a"},
		{"calls.oat", 0x1ec, "shop::Till::ring(int) @0x1ec"},

		{"calls.sym", inHidden, hiddenChain},
		{"calls.stripped.so calls.sym", inRing, ringChain},

		{"calls.dylib", 0x31c, "exported @0x2ec"},
		{"calls.dylib", 0x320, " @0x320"},
		{"calls.dylib calls.dsym", 0x2d8, "innermost(int) calls.h:6 < middle(int) calls.cc:8 < shop::Till::ring(int) calls.cc:17 @0x2d0"},

		{"calls.dll", pe + 0x1044, "exported @0x180001020"},
		{"calls.dll", pe + 0x1050, ""},
		{"calls.pdb", 0x1050, pdbHiddenChain + " @0x1050"},
		{"calls.pdb calls.dll", pe + 0x1006, pdbRingChain + " @0x180001000"},
		{"calls.pdb calls.dll", pe + 0x1034, "exported calls.cc:32 @0x180001020"},
	} {
		t.Run(fmt.Sprintf("%s at %#x", c.files, c.address), func(t *testing.T) { wantChain(t, indexOf(t, c.files), c.address, c.want) })
	}
}

// The names are those of gdb's backtrace.
func TestInlinedFunctionsHaveTheirScope(t *testing.T) {
	x := indexOf(t, "scopes.so")
	var got []string
	for _, s := range x.Lookup(nil, startsByName(x)["shop::sell(int)"]) {
		got = append(got, s.Function)
	}
	want := []string{
		"innermost", "shop::twice<int>", "shop::(anonymous namespace)::Till::ring", "shop::(anonymous namespace)::Till::Drawer::open",
		"Clerk::work", "operator()", "shop::sell(int)",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestRawNameAndPathAreKept(t *testing.T) {
	got := indexOf(t, "calls.so").Lookup(nil, 0x234)
	want := []Symbol{{Function: "shop::Till::ring(int)", RawName: "_ZN4shop4Till4ringEi", File: "/src/calls.cc", Line: 18, Start: 0x224, HasStart: true}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAReturnAddressNamesItsCall(t *testing.T) {
	x := indexOf(t, "calls.so")
	if line := x.Lookup(nil, 0x251)[0].Line; line != 31 {
		t.Errorf("the call is at line %d", line)
	}
	if line := x.Lookup(nil, 0x252)[0].Line; line != 32 {
		t.Errorf("the instruction after it is at line %d", line)
	}
}

func startsByName(x *Index) map[string]uint64 {
	starts := map[string]uint64{}
	for s := range x.Functions() {
		starts[s.Function] = s.Start
	}
	return starts
}

func TestFunctionsLeaveOutInlinedCalls(t *testing.T) {
	starts := startsByName(indexOf(t, "calls.so"))
	for name, want := range map[string]uint64{"hidden": 0x21a, "shop::Till::ring(int)": 0x224, "middle": 0} {
		if starts[name] != want {
			t.Errorf("%s starts at %#x, want %#x", name, starts[name], want)
		}
	}
}

func TestGoFunctionsOfEveryPort(t *testing.T) {
	for _, port := range strings.Fields(`linux-amd64 linux-amd64-1.18 linux-amd64-external linux-386 linux-arm linux-arm64
		linux-ppc64le linux-riscv64 linux-s390x darwin-arm64 darwin-arm64-external windows-amd64`) {
		line := 1 + bytes.Count(bytes.Split(read(t, "go/small/runtime.go"), []byte("func medium"))[0], []byte("\n"))
		x := indexOf(t, "go/small/"+port)
		start := startsByName(x)["runtime.medium"]
		wantChain(t, x, start+4, fmt.Sprintf("runtime.medium runtime.go:%d @%#x", line, start))
	}
}

func TestSupplements(t *testing.T) {
	for _, name := range []string{"calls.dwz-gnu", "calls.dwz-5"} {
		debug, supplement := read(t, name+".debug"), openBytes(t, read(t, name+".sup"))
		given := func(f *objfile.File) Options {
			return Options{Supplement: func(string, string) (*objfile.File, error) { return f, nil }}
		}
		wantChain(t, build(t, given(supplement), debug).Index, inRing, ringChain)
		for _, wrong := range []*objfile.File{nil, openBytes(t, read(t, "calls.debug"))} {
			without := build(t, given(wrong), debug)
			if !slices.Equal(without.Missing, []string{supplement.BuildID}) {
				t.Errorf("%s: missing %q", name, without.Missing)
			}
			wantChain(t, without.Index, 0x234, "shop::Till::ring(int) calls.cc:18 @0x224")
		}
	}
}

func TestAFileThatLacksItsSupplementDisplacesNoOther(t *testing.T) {
	lacking := read(t, "calls.dwz-gnu.debug")
	for _, name := range []string{"calls.debug", "calls.sym"} {
		calls := build(t, Options{}, lacking, read(t, name)).Index.Lookup(nil, inRing)
		if len(calls) != 3 || !strings.HasPrefix(calls[0].Function, "innermost") {
			t.Errorf("%s: %+v", name, calls)
		}
	}
}

func TestAnIndexOfSomeAddresses(t *testing.T) {
	x := build(t, Options{Addresses: []uint64{inHidden, inRing, inRing, inRing + 1}}, read(t, "calls.so")).Index
	wantChain(t, x, inHidden, hiddenChain)
	wantChain(t, x, inRing, ringChain)
	wantChain(t, x, inRing+1, ringChain)
	wantChain(t, x, inExported, "")
}

func TestAnAddressOfASymbolFileNeedsNoOthers(t *testing.T) {
	whole := indexOf(t, "calls.sym")
	for f := range whole.Functions() {
		for address := f.Start; address < f.Start+16; address++ {
			wantChain(t, build(t, Options{Addresses: []uint64{address}}, read(t, "calls.sym")).Index, address, chain(whole, address))
		}
	}
}

func TestDamageCostsOnlyWhatItTouches(t *testing.T) {
	for _, c := range []struct {
		file, section string
		offset        int
		warning, want string
	}{
		{"calls.so", ".debug_info", 4, ".debug_info+0x6: unsupported: DWARF version 255", "shop::Till::ring(int) @0x224"},
		{"calls.so", ".debug_line", 4, ".debug_line+0x6: unsupported", "innermost < middle < shop::Till::ring(int) @0x224"},
		{"calls-dwarf64.so", ".debug_info", 30, ".debug_info: corrupt", "shop::Till::ring(int) @0x224"},
		{"calls.mini.so", ".gnu_debugdata", 100, ".gnu_debugdata: ", " @0x224"},
	} {
		file := read(t, c.file)
		section(t, file, c.section)[c.offset] = 0xff
		result := build(t, Options{}, file)
		wantWarning(t, result, c.warning)
		wantChain(t, result.Index, inRing, c.want)
	}
}

func TestBuildEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Build(ctx, []*objfile.File{openBytes(t, read(t, "calls.so"))}, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("the error is %v", err)
	}
}

func FuzzBuild(f *testing.F) {
	for _, name := range strings.Fields(`calls.so calls-dwarf2.so calls-dwarf64.so calls-thumb.so calls-big-endian.so calls.mini.so scopes.so
		calls.dwz-gnu.debug calls.dwz-5.debug calls.dsym calls.dll calls.pdb calls.sym go/small/linux-amd64`) {
		f.Add(read(f, name))
	}
	supplement := openBytes(f, read(f, "calls.dwz-gnu.sup"))
	opts := Options{Supplement: func(string, string) (*objfile.File, error) { return supplement, nil }}
	f.Fuzz(func(t *testing.T, data []byte) {
		files, err := objfile.Open(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return
		}
		result, err := Build(t.Context(), files[:1], opts)
		must(t, err)
		lookUpAll(t, result.Index)
	})
}
