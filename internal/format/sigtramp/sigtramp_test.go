package sigtramp_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/format/sigtramp"
)

// The conformance tests prove the offsets by execution; these are about ranges.
func TestFind(t *testing.T) {
	for _, test := range []struct {
		name       string
		arch       *arch.Arch
		bigEndian  bool
		address    uint64
		code, want string
	}{
		{"after a nop", arch.X86_64, false, 0x100, "90 48c7c00f000000 0f05 90", "100-10a [rsp+168]"},
		{"endbr64", arch.X86_64, false, 0x100, "f30f1efa b80f000000 0f05", "ff-10b [rsp+168]"},
		{"at address 0", arch.X86_64, false, 0, "b80f000000 0f05", "0-7 [rsp+168]"},
		{"another call", arch.X86_64, false, 0x100, "b80e000000 0f05", ""},
		{"cut short", arch.X86_64, false, 0x100, "b80f000000 0f", ""},
		{"two that touch", arch.X86, false, 0x100, "58 b877000000 cd80 b8ad000000 cd80", "ff-101 [esp+60], 101-107 [esp+56], 107-10f [esp+216]"},
		{"big-endian data", arch.ARM64, true, 0x100, "681180d2 010000d4", "ff-108 [sp+568]"},
		{"misaligned", arch.ARM64, false, 0x100, "0000 681180d2 010000d4", ""},
		{"after a short instruction", arch.RISCV64, false, 0x100, "0100 9308b008 73000000", "101-10a [sp+304]"},
		{"BE32", arch.ARM, true, 0x100, "e3a07077 ef000000", "ff-108 [sp+92]"},
		{"BE32 in a little-endian file", arch.ARM, false, 0x100, "e3a07077 ef000000", ""},
		{"no forms", arch.IA64, false, 0x100, "b80f000000 0f05", ""},
	} {
		code, err := hex.DecodeString(strings.ReplaceAll(test.code, " ", ""))
		if err != nil {
			t.Fatal(err)
		}
		var found []string
		for _, part := range sigtramp.Find(test.arch, test.bigEndian, code, test.address) {
			found = append(found, fmt.Sprintf("%x-%x %s", part.Start, part.End, part.Rules.RA.Text(test.arch)))
		}
		if got := strings.Join(found, ", "); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
