package symbols

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

const symHeader = "MODULE Linux x86_64 000102030405060708090A0B0C0D0E0F0 app\n"

// One record at depth 1 serves both calls at depth 0, and comes before them.
const symRecords = symHeader + `FILE 0 dir with spaces/a.c
FILE 7 b.h
INLINE_ORIGIN 0 first(int, char)
INLINE_ORIGIN 1 second
INLINE_ORIGIN 2 leaf
FUNC m 1000 40 0 outer function
INLINE 1 5 7 2 1004 4 1024 4
INLINE 0 10 0 0 1000 10
INLINE 0 20 0 1 1020 10
1000 40 3 7
FUNC 0 2000 0 dropped
0 2000 1 0
PUBLIC 1010 0 inside
PUBLIC m 2000 0 _ZN3foo3barEv
PUBLIC 2100 0 _RNvCs15kBYyAo9fc_7mycrate7example
PUBLIC 2200 0 _ZN4core3fmt5write17h0123456789abcdefE
FUNC 3000 10 0 last
STACK CFI INIT 3000 10 .cfa: $rsp 8 + .ra: .cfa -8 + ^
FUTURE record
`

func TestBreakpadRecords(t *testing.T) {
	for _, text := range []string{symRecords, "\uFEFF" + strings.ReplaceAll(symRecords, "\n", "\r\n\r\n")} {
		result := build(t, Options{}, []byte(text))
		if len(result.Warnings) > 0 {
			t.Error(result.Warnings)
		}
		for address, want := range map[uint64]string{
			0x1004: "leaf b.h:3 < first(int, char) b.h:5 < outer function a.c:10 @0x1000",
			0x1027: "leaf b.h:3 < second b.h:5 < outer function a.c:20 @0x1000",
			0x1010: "outer function b.h:3 @0x1000",
			0x1040: "",
			0x2000: "foo::bar() @0x2000",
			0x2100: "mycrate::example @0x2100",
			0x2200: "core::fmt::write @0x2200",
			0x3010: "",
		} {
			wantChain(t, result.Index, address, want)
		}
	}
}

func TestOlderInlineRecords(t *testing.T) {
	result := build(t, Options{}, []byte(symHeader+`FILE 0 a.c
FILE 1 middle.h
FILE 2 leaf.h
INLINE_ORIGIN 0 1 middle(int, char)
INLINE_ORIGIN 1 2 leaf
INLINE_ORIGIN 2 -1 artificial
FUNC 1000 40 0 outer
INLINE 0 10 0 1010 10 1030 4
INLINE 1 5 1 1014 4
INLINE 0 11 2 1020 8
INLINE 1 6 1 1024 4
1000 10 9 0
1010 30 3 2
FUNC 2000 10 0 all_inlined
INLINE 0 20 1 2000 10
2000 10 3 2
`))
	if len(result.Warnings) > 0 {
		t.Error(result.Warnings)
	}
	for address, want := range map[uint64]string{
		0x1014: "leaf leaf.h:3 < middle(int, char) middle.h:5 < outer a.c:10 @0x1000",
		0x1033: "middle(int, char) leaf.h:3 < outer a.c:10 @0x1000",
		0x1024: "leaf leaf.h:3 < artificial < outer a.c:11 @0x1000",
		0x2000: "leaf leaf.h:3 < all_inlined @0x2000", // Nothing tells the caller's file.
	} {
		wantChain(t, result.Index, address, want)
	}
}

func TestADamagedRecordIsNamed(t *testing.T) {
	result := build(t, Options{}, []byte(symHeader+"FILE 0 a.c\nFUNC 10 zz 0 bad\n10 4 1 0\nFUNC 20 4 0 caf\xe9\n"))
	wantWarning(t, result, `line 3: corrupt: the size, "zz"`)
	wantChain(t, result.Index, 0x10, "")
	wantChain(t, result.Index, 0x20, "caf\uFFFD @0x20")
}

func TestNamesAreBounded(t *testing.T) {
	// Each parameter is a template of the one before, twice.
	doubling := "_Z1f1AIiiE"
	for _, previous := range "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ" {
		doubling += fmt.Sprintf("S_IS%c_S%c_E", previous, previous)
	}
	conversions := "_ZN1A" + strings.Repeat("cvT_IN1A", 200) + "1b" + strings.Repeat("EE", 200) + "Ev"
	for _, name := range []string{doubling, conversions, strings.Repeat("x", 1<<20), "_Z1f" + strings.Repeat("P", 1<<20) + "i"} {
		s := build(t, Options{}, []byte(symHeader+"FUNC 10 4 0 "+name)).Index.Lookup(nil, 0x10)[0]
		if len(s.Function) < min(len(name), 1000) || len(s.Function) > maxTextLength || len(s.RawName) > maxTextLength {
			t.Errorf("%.20s has names of %d and %d bytes", name, len(s.Function), len(s.RawName))
		}
	}
}

func FuzzNames(f *testing.F) {
	for _, name := range strings.Fields(`_ZN4shop4Till4ringEi.cold _RNvCs15kBYyAo9fc_7mycrate7example _ZN4core3fmt5write17h0123456789abcdefE
		_ZNSt6vectorIiSaIiEE12emplace_backIJRiEEEvDpOT_ _ZZ4mainENKUlT_E_clIiEEDaS_ _ZN1AcvT_IiEEv _Z1fIiEDTplfp_fp_ET_
		_RINvNtC3std3mem8align_ofFUKCRL0_hEuEB4_`) {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		for s := range build(t, Options{}, []byte(symHeader+"FUNC 10 4 0 "+name)).Index.Functions() {
			if !utf8.ValidString(s.Function) || !utf8.ValidString(s.RawName) {
				t.Errorf("%q and %q are not both UTF-8", s.Function, s.RawName)
			}
		}
	})
}
