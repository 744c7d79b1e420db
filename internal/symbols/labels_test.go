package symbols

import (
	"fmt"
	"testing"
)

func TestASymbolWithoutASizeNamesOnlyItsOwnCode(t *testing.T) {
	for file, text := range map[string]uint64{"sizeless.so": 0x400, "sizeless.dll": 0x10001000} {
		x := indexOf(t, file)
		// The sizes are those that objdump shows.
		for i, f := range []struct {
			name string
			size uint64
		}{{"returns_twice", 7}, {"jumps_to_its_test", 8}, {"calls_its_tail", 3}, {"never_returns", 5}} {
			start := text + 64*uint64(i)
			wantChain(t, x, start+f.size-1, fmt.Sprintf("%s @%#x", f.name, start))
			wantChain(t, x, start+32, "")
		}
	}
}

func TestAPublicNameEndsWithItsUnwindRecord(t *testing.T) {
	x := build(t, Options{}, []byte(symHeader+`PUBLIC 100 0 with_cfi
PUBLIC 200 0 leaf
PUBLIC 300 0 with_frame_data
STACK CFI INIT 100 10 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 104 .cfa: $rsp 16 +
STACK CFI INIT 220 10 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK WIN 4 300 20 1 0 0 0 0 0 1 $T0 .raSearch =
STACK WIN 4 301 1f 0 0 0 4 0 0 1 $T0 .raSearch =
`)).Index
	for address, want := range map[uint64]string{
		0x10f: "with_cfi @0x100", 0x110: "", 0x200: "leaf @0x200", 0x201: "", 0x31f: "with_frame_data @0x300", 0x320: "",
	} {
		wantChain(t, x, address, want)
	}
}
