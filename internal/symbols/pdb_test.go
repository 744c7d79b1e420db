package symbols

import (
	"bytes"
	"slices"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/pdbtest"
	"github.com/unwindd/unwindd/internal/objfile"
)

const pdbBlockSize = 512

// The chains are llvm-symbolizer's for calls.dll.
const (
	pdbRingChain   = "innermost calls.h:6 < middle calls.cc:8 < shop::Till::ring(int) calls.cc:17"
	pdbHiddenChain = "innermost calls.h:6 < hidden calls.cc:24"
)

// withoutSites gives the records of inline sites a kind that means nothing.
func withoutSites(t *testing.T) []byte {
	pdb := read(t, "calls.pdb")
	if !bytes.Contains(pdb, []byte("\x00\x4d\x11")) {
		t.Fatal("the fixture has no inline site")
	}
	return bytes.ReplaceAll(pdb, []byte("\x00\x4d\x11"), []byte("\x00\x4d\x7f"))
}

func TestAPoorerFileNeverDisplacesARicher(t *testing.T) {
	const header = "MODULE windows x86_64 000102030405060708090A0B0C0D0E0F1 calls.pdb\nFILE 0 calls.cc\nFILE 1 calls.h\n"
	const function = "FUNC 1050 a 0 hidden\n"
	richSym := []byte(header + "INLINE_ORIGIN 0 innermost\n" + function + "INLINE 0 24 0 0 1050 9\n1050 9 6 1\n")
	poorSym := []byte(header + function + "1050 9 24 0\n")
	wantChain(t, build(t, Options{}, withoutSites(t)).Index, 0x1050, "hidden calls.cc:24 @0x1050")
	for _, rich := range [][]byte{richSym, read(t, "calls.pdb")} {
		for _, poor := range [][]byte{poorSym, withoutSites(t)} {
			wantChain(t, build(t, Options{}, rich, poor).Index, 0x1050, pdbHiddenChain+" @0x1050")
			wantChain(t, build(t, Options{}, poor, rich).Index, 0x1050, pdbHiddenChain+" @0x1050")
		}
	}
}

// In the image, hidden comes first, then six bytes that are new, then the second part of ring, then its first. exported is gone.
var (
	fromLinked = pdbtest.Words(0x1000, 0x1030, 0x1006, 0x1010, 0x1020, 0, 0x1050, 0x1000, 0x105a, 0)
	toLinked   = pdbtest.Words(0x1000, 0x1050, 0x100a, 0, 0x1010, 0x1006, 0x102a, 0, 0x1030, 0x1000)
)

// withoutModule returns a DBI stream whose first object file has no symbols.
func withoutModule(dbi []byte) []byte {
	const firstModuleStream = 64 + 34
	dbi = slices.Clone(dbi)
	le.PutUint16(dbi[firstModuleStream:], 0xffff)
	return dbi
}

// packaged returns a DBI stream whose code is marked IMAGE_SCN_LNK_COMDAT.
func packaged(t *testing.T, dbi []byte) []byte {
	const alignedCode, comdat = 0x60500020, 0x1000
	if !bytes.Contains(dbi, pdbtest.Words(alignedCode)) {
		t.Fatal("the fixture has no plain code")
	}
	return bytes.ReplaceAll(dbi, pdbtest.Words(alignedCode), pdbtest.Words(alignedCode|comdat))
}

// The static function hidden, at 0x1050, follows a public one in the same contribution.
func TestAPublicNameIsNotLentToAStaticFunction(t *testing.T) {
	streams := pdbtest.Streams(read(t, "calls.pdb"))
	streams[3] = withoutModule(streams[3])
	unmoved := pdbtest.Words(0x1000, 0x1000, 0x1060, 0)
	for _, streams := range [][][]byte{streams, pdbtest.WithOMAP(streams, unmoved, unmoved)} {
		x := build(t, Options{}, pdbtest.Join(pdbBlockSize, streams...)).Index
		wantChain(t, x, 0x1000, "shop::Till::ring(int) @0x1000")
		wantChain(t, x, 0x1050, "")
	}
}

func TestARearrangedImage(t *testing.T) {
	streams := pdbtest.WithOMAP(pdbtest.Streams(read(t, "calls.pdb")), fromLinked, toLinked)
	x := build(t, Options{}, pdbtest.Join(pdbBlockSize, streams...)).Index
	wantChain(t, x, 0x1000, pdbHiddenChain+" @0x1000")
	wantChain(t, x, 0x100a, "")
	wantChain(t, x, 0x1010, pdbRingChain+" @0x1030")
	wantChain(t, x, 0x1030, "middle calls.cc:7 < shop::Till::ring(int) calls.cc:17 @0x1030")
	wantChain(t, x, 0x1036, "") // where the last entry of one direction would run on
	wantChain(t, x, 0x1050, "")

	// Windows' own PDBs have only public names.
	streams[3] = packaged(t, withoutModule(streams[3]))
	x = build(t, Options{}, pdbtest.Join(pdbBlockSize, streams...)).Index
	wantChain(t, x, 0x1010, "shop::Till::ring(int) @0x1030")
	wantChain(t, x, 0x1036, "")

	streams = pdbtest.WithOMAP(pdbtest.Streams(read(t, "calls.pdb")), fromLinked, nil)
	result := build(t, Options{}, pdbtest.Join(pdbBlockSize, streams...))
	wantWarning(t, result, "PDB OMAP: corrupt: one of its two streams is missing")
	wantChain(t, result.Index, 0x1000, "")
}

func TestAFunctionTakesOnlyItsOwnPublicName(t *testing.T) {
	pdb := bytes.ReplaceAll(read(t, "calls.pdb"), []byte("?ring@Till@"), []byte("?ring@Bell@"))
	wantChain(t, build(t, Options{}, pdb).Index, 0x1014, "shop::Till::ring calls.cc:18 @0x1000")
}

// llvm-pdbutil shows contributions of 9 bytes at 0x1020 and of 11 at 0x1030, and a public name only for the first.
func TestAPublicNameEndsWithItsContribution(t *testing.T) {
	streams := pdbtest.Streams(read(t, "folded.pdb"))
	const moduleSignature = 4
	for i, stream := range streams {
		if bytes.HasPrefix(stream, pdbtest.Words(moduleSignature)) {
			streams[i] = nil
		}
	}
	unmoved := pdbtest.Words(0x1000, 0x1000, 0x1040, 0)
	for _, streams := range [][][]byte{streams, pdbtest.WithOMAP(streams, unmoved, unmoved)} {
		x := build(t, Options{}, pdbtest.Join(pdbBlockSize, streams...)).Index
		if len(x.Lookup(nil, 0x1028)) == 0 {
			t.Error("the public function has no name")
		}
		wantChain(t, x, 0x1029, "")
		wantChain(t, x, 0x1030, "")
	}
}

// FuzzPDB replaces one stream, and the OMAP streams too if it is given any.
func FuzzPDB(f *testing.F) {
	whole := pdbtest.Streams(read(f, "calls.pdb"))
	for i, stream := range whole {
		f.Add(uint8(i), stream, []byte{}, []byte{})
	}
	f.Add(uint8(0), []byte{}, fromLinked, toLinked)
	f.Fuzz(func(t *testing.T, number uint8, stream, fromLinked, toLinked []byte) {
		streams := pdbtest.WithOMAP(whole, fromLinked, toLinked)
		streams[int(number)%len(whole)] = stream
		pdb := pdbtest.Join(pdbBlockSize, streams...)
		files, err := objfile.Open(bytes.NewReader(pdb), int64(len(pdb)))
		if err != nil {
			return
		}
		result, err := Build(t.Context(), files, Options{})
		must(t, err)
		lookUpAll(t, result.Index)
	})
}
