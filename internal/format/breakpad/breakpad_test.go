package breakpad_test

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/fixture"
)

const guid = "33221100554477668899aabbccddeeff"

func open(file []byte) ([]*decoder.Binary, error) {
	return decoder.Open(bytes.NewReader(file), int64(len(file)))
}

func decode(t *testing.T, source table.Source, files ...[]byte) *decoder.Result {
	t.Helper()
	var all []*decoder.Binary
	for _, file := range files {
		binaries, err := open(file)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, binaries...)
	}
	result, err := decoder.Decode(t.Context(), all, decoder.Options{Source: source})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// report is the rows without their source, and then the warnings.
func report(result *decoder.Result) string {
	var lines []string
	for row := range result.Table.Rows(0) {
		lines = append(lines, strings.Replace(string(row.AppendText(nil, result.Table.Arch())), " "+row.Source.String(), "", 1))
	}
	return strings.Join(append(lines, result.Warnings...), "\n")
}

// Each case is records, a blank line, and the report. sized(N) stands for esp + callee_args + N.
var cases = []struct{ name, arch, text string }{
	{"later records change only what they name", "x86_64", `
STACK CFI INIT 20 8 .cfa: $rsp 8 + .ra: .undef
STACK CFI INIT 0 40 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI INIT 10 8 .cfa: $rsp 8 + .ra: .cfa -8 + ^ $rsp: .cfa $xmm6: .cfa ^
STACK CFI 11 $rbp: .cfa 16 - ^ .cfa: $rsp 16 +
STACK CFI 14 .cfa: $rbp -8 + ^ $r12: $rax $rbx: .undef
STACK CFI 17 $rbp: $rbp
STACK CFI 18 .cfa: $rsp
STACK CFI INIT 30 8

0x10-0x11 cfa=rsp+8 ra=[cfa-8]
0x11-0x14 cfa=rsp+16 ra=[cfa-8] rbp=[cfa-16]
0x14-0x17 cfa=[rbp-8] ra=[cfa-8] rbx=undefined rbp=[cfa-16] r12=rax
0x17-0x18 cfa=[rbp-8] ra=[cfa-8] rbx=undefined r12=rax
0x20-0x28 cfa=rsp+8 ra=undefined`},
	{"a function that sets SP may have lost any register", "x86", `
STACK CFI INIT 10 8 .cfa: $esp 4 + .ra: .cfa -4 + ^
STACK CFI 14 .cfa: $ecx 0 + .ra: $edx $esp: $edi $ebx: .cfa 0 + ^
STACK CFI INIT 20 8 .cfa: $esp 4 + .ra: .cfa -4 + ^

0x10-0x14 cfa=esp+4 ra=[cfa-4] others_unknown
0x14-0x18 cfa=ecx ra=edx ebx=[cfa] esp=edi others_unknown
0x20-0x28 cfa=esp+4 ra=[cfa-4]`},
	{"to save SP is usual on s390x", "s390x", `
STACK CFI INIT 10 8 .cfa: r15 320 + .ra: .cfa 48 - ^ r15: .cfa 40 - ^

0x10-0x18 cfa=r15+320 ra=[cfa-48] r15=[cfa-40]`},
	{"one record after different ones", "x86_64", `
INFO ` + strings.Repeat("leaves room to remember them ", 200) + `
STACK CFI INIT 10 4 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 11 $rbp: .cfa -16 + ^
STACK CFI 12 .cfa: $rsp 16 +
STACK CFI INIT 20 4 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 22 .cfa: $rsp 16 +
STACK CFI INIT 30 4 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 31 $rbp: .cfa -16 + ^
STACK CFI 32 $rbp: .cfa -24 + ^
STACK CFI INIT 40 4 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 41 $rbp: .cfa -16 + ^

0x10-0x11 cfa=rsp+8 ra=[cfa-8]
0x11-0x12 cfa=rsp+8 ra=[cfa-8] rbp=[cfa-16]
0x12-0x14 cfa=rsp+16 ra=[cfa-8] rbp=[cfa-16]
0x20-0x22 cfa=rsp+8 ra=[cfa-8]
0x22-0x24 cfa=rsp+16 ra=[cfa-8]
0x30-0x31 cfa=rsp+8 ra=[cfa-8]
0x31-0x32 cfa=rsp+8 ra=[cfa-8] rbp=[cfa-16]
0x32-0x34 cfa=rsp+8 ra=[cfa-8] rbp=[cfa-24]
0x40-0x41 cfa=rsp+8 ra=[cfa-8]
0x41-0x44 cfa=rsp+8 ra=[cfa-8] rbp=[cfa-16]`},
	{"arm64", "arm64", `
STACK CFI INIT 10 10 .cfa: sp 0 +
STACK CFI 14 .cfa: sp 32 + .ra: .cfa -24 + ^ x29: .cfa -32 + ^ v8: .cfa -8 + ^
STACK CFI 1c .cfa: sp 0 + .ra: .ra x29: x29 v8: v8

0x10-0x14 cfa=sp ra=x30
0x14-0x1c cfa=sp+32 ra=[cfa-24] x29=[cfa-32] d8=[cfa-8]
0x1c-0x20 cfa=sp ra=x30`},
	{"arm", "arm", `
STACK CFI INIT 10 8 .cfa: sp 12 + .ra: .cfa -4 + ^ pc: .ra unnamed_register264: .cfa -12 + ^

0x10-0x18 cfa=sp+12 ra=[cfa-4] d8=[cfa-12]`},
	{"dump_syms names no register on Windows x64, and code without a record is a leaf", "x86_64", `
FUNC 0 8 0 dropped
FUNC 10 8 0 leaf
FUNC m 20 10 0 framed
FUNC 30 8 0 inexpressible
PUBLIC 40 0 stub
PUBLIC 60 0 last
STACK CFI INIT 20 10 .cfa: $rsp .ra: .cfa 8 - ^
STACK CFI 20 .cfa: $rsp 48 +
STACK CFI INIT 30 8 .ra: .cfa 8 - ^
STACK CFI INIT 48 8 .cfa: $rsp 16 + .ra: .cfa 8 - ^

0x10-0x18 cfa=rsp+8 ra=[cfa-8]
0x20-0x30 cfa=rsp+48 ra=[cfa-8] others_unknown
0x40-0x48 cfa=rsp+8 ra=[cfa-8]
0x48-0x50 cfa=rsp+16 ra=[cfa-8] others_unknown`},
	{"no leaves where there are no records", "x86_64", `
FUNC 10 8 0 any

this file gives no unwind information: upload the executable too`},
	{"no leaves where a record is lost", "x86_64", `
FUNC 10 8 0 any
STACK CFI INIT 1o 8 .cfa: $rsp 16 + .ra: .cfa 8 - ^
STACK CFI INIT 20 8 .cfa: $rsp 16 + $rbx: .cfa 16 - ^ .ra: .cfa 8 - ^

0x20-0x28 cfa=rsp+16 ra=[cfa-8] rbx=[cfa-16]
symbol file line 3: corrupt: the address, "1o", is not a hex number`},
	{"Windows on arm64", "arm64", `
FUNC 10 8 0 leaf
STACK CFI INIT 20 8 .cfa: .sp 16 + .x29: .cfa -16 + ^ .ra: .cfa -8 + ^

0x10-0x18 cfa=sp ra=x30
0x20-0x28 cfa=sp+16 ra=[cfa-8] x29=[cfa-16]`},
	{"rules that dump_syms leaves in force", "x86_64", `
STACK CFI INIT 10 8 .cfa: $rsp 16 + .ra: .cfa -8 + ^ $rbx: .cfa -16 + ^
STACK CFI INIT 20 40 .cfa: $rsp 16 + .ra: .cfa -8 + ^
STACK CFI 26 .cfa: $rsp 24 +
STACK CFI INIT 100 100 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 105 .cfa: $r10 0 +
STACK CFI 1ff .cfa: $rsp 8 +
STACK CFI INIT 300 8 .cfa: $rsp 140722299804392 + .ra: .cfa -8 + ^

0x10-0x18 cfa=rsp+16 ra=[cfa-8] rbx=[cfa-16]
0x20-0x26 cfa=rsp+16 ra=[cfa-8]
0x26-0x30 cfa=rsp+24 ra=[cfa-8]
0x100-0x105 cfa=rsp+8 ra=[cfa-8]
0x1ff-0x200 cfa=rsp+8 ra=[cfa-8]`},
	{"damage costs the rest of its function", "x86", `
STACK CFI 5 .cfa: $esp 8 +
STACK CFI INIT 10 8 .cfa: $esp 4 + .ra: .cfa -4 + ^
STACK CFI 12 .cfa: $esp +
STACK CFI 14 .cfa: $esp 4 +
STACK CFI INIT 2g 8 .cfa: $esp 4 + .ra: .cfa -4 + ^
STACK CFI 22 .cfa: $esp 8 +
STACK CFI INIT 30 8 .cfa: $esp 4 + .ra: .cfa -4 + ^
STACK CFI 2f .cfa: $esp 8 +
STACK CFI INIT 40 8 .cfa: .cfa 4 + .ra: .cfa -4 + ^
STACK CFI INIT ffffffff 8 .cfa: $esp 4 + .ra: .cfa -4 + ^
STACK WIN 4 50
STACK CFI INIT 60 8 .cfa: $esp 4 + .ra: .cfa -4 + ^

0x10-0x12 cfa=esp+4 ra=[cfa-4]
0x60-0x68 cfa=esp+4 ra=[cfa-4]
symbol file line 2: corrupt: no STACK CFI INIT comes before it
symbol file line 4: corrupt: the rule for ".cfa": an operand is missing
symbol file line 6: corrupt: the address, "2g", is not a hex number
symbol file line 9: corrupt: address 0x2f is below that of the record before, 0x30
symbol file line 10: corrupt: the rule for ".cfa": it refers to itself
symbol file line 11: corrupt: 0x8 bytes at 0xffffffff pass the end of the address space
symbol file line 12: corrupt: the size, "", is not a hex number`},
	{"a record with a no-break space is damage", "x86", `
STACK CFI INIT 10 8 .cfa: $esp 4 + .ra: .cfa -4 + ^
STACK CFI 11 .cfa: $esp 8 +
STACK` + "\u00a0" + `CFI 12 .cfa: $esp 12 +

0x10-0x11 cfa=esp+4 ra=[cfa-4]
symbol file line 4: corrupt: "STACK\u00a0CFI" is not a kind of record`},
	{"the innermost program counts, then FPO, then CFI", "x86", `
FUNC 10 20 8 f
STACK CFI INIT 10 40 .cfa: $esp 4 + .ra: .cfa -4 + ^
STACK WIN 0 10 30 0 0 0 0 c 0 0 0
STACK WIN 4 14 10 0 0 8 4 8 0 1 $T0 $ebp = $eip $T0 4 + ^ =$ebp $T0 ^ = $esp $T0 8 + = $23 $T0 12 - ^ =
STACK WIN 4 10 20 4 0 8 0 8 0 1 $T0 $ebp = $eip $T0 4 + ^ = $ebp $T0 ^ = $esp $T0 8 + = $P $T0 8 + .cbParams + =
STACK WIN 4 18 2 0 0 0 0 0 0 1 $eip $T7 ^ =

0x10-0x11 cfa=esp+4 ra=[cfa-4] callee_args=expr(8)
0x11-0x14 cfa=ebp+8 ra=[cfa-4] ebp=[cfa-8] callee_args=expr(8)
0x14-0x18 cfa=ebp+8 ra=[cfa-4] ebp=[cfa-8] esi=[cfa-20] callee_args=expr(8)
0x18-0x1a cfa=sized(16) ra=[cfa-4]
0x1a-0x24 cfa=ebp+8 ra=[cfa-4] ebp=[cfa-8] esi=[cfa-20] callee_args=expr(8)
0x24-0x30 cfa=ebp+8 ra=[cfa-4] ebp=[cfa-8] callee_args=expr(8)
0x30-0x40 cfa=sized(16) ra=[cfa-4]
0x40-0x50 cfa=esp+4 ra=[cfa-4]
symbol file line 7: corrupt: "$T7" has no value`},
	{"frames", "x86", `
STACK WIN 0 10 4 0 0 0 10 8 0 0 1
STACK WIN 0 20 4 0 0 0 4 8 0 0 1
STACK WIN 0 30 4 0 0 0 0 0 0 0 1
STACK WIN 0 40 4 0 0 0 8 0 0 0 0
STACK WIN 1 50 4 0 0 0 0 0 0 0 0
STACK WIN 4 60 4 0 0 0 8 4 0 1 $T0 .raSearchStart = $eip $T0 ^ = $esp $T0 4 + = $ebx $T0 4 - ^ =
STACK WIN 4 70 4 0 0 0 8 4 0 1 $T1 .raSearch = $T0 $T1 4 - 8 @ = $ebp $T1 4 - ^ = $eip $T1 ^ = $esp $T1 4 + = $24 $T0 8 - ^ =
STACK WIN 4 80 4 0 0 0 0 0 0 1 $ebp $ebp 8 + = $esp $ebp = $eip $esp 4 - ^ =

0x10-0x14 cfa=sized(28) ra=[cfa-4] ebp=[cfa-20] others_unknown
0x20-0x24 cfa=sized(16) ra=[cfa-4] ebp=[cfa-16]
0x40-0x44 cfa=sized(12) ra=[cfa-4] ebp=ebp others_unknown
0x60-0x64 cfa=sized(16) ra=[cfa-4] ebx=[cfa-8] ebp=ebp others_unknown
0x70-0x74 cfa=ebp+8 ra=[cfa-4] ebx=ebx ebp=[cfa-8] edi=[expr(ebp,8,neg,and,-8,plus)] others_unknown
0x80-0x84 cfa=ebp+8 ra=[cfa-4] ebp=cfa`},
}

func symbolFile(arch, text string) (file []byte, want string) {
	records, want, _ := strings.Cut(text, "\n\n")
	return []byte("MODULE windows " + arch + " " + guid + "1 a.pdb" + records), want
}

var sized = regexp.MustCompile(`sized\((\d+)\)`)

func TestRecords(t *testing.T) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			file, want := symbolFile(c.arch, c.text)
			want = sized.ReplaceAllString(want, "expr(esp,callee_args,plus,$1,plus)")
			if diff := cmp.Diff(want, report(decode(t, 0, file))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestStartIsTheOutermostFrame(t *testing.T) {
	file := "MODULE Linux x86_64 " + guid + "0 a\nPUBLIC 10 0 _start\nSTACK CFI INIT 10 8 .cfa: $rsp 8 + .ra: .cfa -8 + ^\n"
	if got := report(decode(t, 0, []byte(file))); got != "0x10-0x18 cfa=undefined ra=undefined" {
		t.Error(got)
	}
}

// mixed is linked at a fixed address, which its symbol file does not know.
func TestRowsOfDumpSymsAreThoseOfTheBinary(t *testing.T) {
	for _, name := range []string{"push.so", "mixed", "shapes-x86", "shapes-x86_64", "shapes-arm", "shapes-arm64", "shapes-riscv64"} {
		t.Run(name, func(t *testing.T) {
			binary := fixture.Read(t, "elf/"+name)
			// dump_syms copies what is stated, so the rows to compare with are those before any repair.
			truth, other := decode(t, table.SourceEHFrame, binary).Table, decode(t, table.SourceDebugFrame, binary).Table
			result := decode(t, table.SourceBreakpad, fixture.Read(t, "breakpad/"+name+".sym"), binary)
			if result.Table.Stats().Rows == 0 || len(result.Warnings) > 0 {
				t.Fatalf("no rows, or warnings: %s", report(result))
			}
			for row := range result.Table.Rows(0) {
				for at := row.Start; at < row.End; at++ {
					want := truth.RulesAt(at)
					if want == nil {
						want = other.RulesAt(at)
					}
					if want == nil || want.CFA != row.CFA || want.RA != row.RA {
						t.Fatalf("%#x: %s, want %+v", at, row.AppendText(nil, truth.Arch()), want)
					}
				}
			}
		})
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := strings.ReplaceAll(string(fixture.Read(t, "breakpad/push.so.sym")), "\r", "")
	want := report(decode(t, table.SourceEHFrame, fixture.Read(t, "elf/push.so")))
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean, "UTF-16": utf16,
		"blank lines": "\n" + strings.ReplaceAll(clean, "\n", " \n\n"), "no last newline": strings.TrimSpace(clean),
		"tabs": strings.ReplaceAll(clean, " ", " \t"),
	} {
		if got := report(decode(t, 0, []byte(text))); got != want {
			t.Errorf("%s:\n%s", name, got)
		}
	}
}

func TestFilesThatAreNotOneModule(t *testing.T) {
	clean := strings.ReplaceAll(string(fixture.Read(t, "breakpad/push.so.sym")), "\r", "")
	for text, want := range map[string]string{
		clean + "MODULE Linux x86_64 " + guid + "0 other\n": "a second module",
		strings.ReplaceAll(clean, "\n", "\r"):               "CR alone",
		"MODULE solver ! in Fortran\nEND MODULE solver\n":   decoder.ErrNotBinary.Error(),
	} {
		if _, err := open([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestIdentity(t *testing.T) {
	const buildID = "00112233445566778899aabbccddeeff00112233"
	for _, c := range []struct {
		header, id, alias string
		partial           bool
	}{
		{"Linux x86_64 %s0 my lib\nINFO CODE_ID " + buildID, buildID, guid + "0", false},
		{"Linux x86_64 %s0 my lib", guid + "0", "", true},
		{"Linux x86_64 %s0 my lib\nINFO CODE_ID 1234", guid + "0", "", true},
		{"mac x86_64h %s0 my lib", guid, guid + "0", false},
		{"windows x86 %s1A my lib\nINFO CODE_ID 5AB380779000 a.exe", guid + "1a", "5ab380779000", false},
	} {
		binaries, err := open([]byte("MODULE " + strings.Replace(c.header, "%s", strings.ToUpper(guid), 1)))
		if err != nil {
			t.Fatal(err)
		}
		if b := binaries[0]; b.BuildID != c.id || b.PartialID != c.partial || b.Name != "my lib" || b.Kind != "breakpad" ||
			c.alias != "" && !slices.Contains(b.Aliases, c.alias) {
			t.Errorf("%s: %+v", c.header, b)
		}
	}
	for header, want := range map[string]error{"MODULE Linux mips " + guid + "0 a": table.ErrUnsupported, "MODULE Linux x86": table.ErrCorrupt} {
		if _, err := open([]byte(header)); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", header, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range cases {
		file, _ := symbolFile(c.arch, c.text)
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if binaries, err := open(file); err == nil && binaries[0].Kind == "breakpad" {
			decode(t, 0, file)
		}
	})
}
