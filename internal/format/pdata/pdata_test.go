package pdata_test

import (
	"bytes"
	"debug/pe"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/decodetest"
)

const (
	x64, arm64 = pe.IMAGE_FILE_MACHINE_AMD64, pe.IMAGE_FILE_MACHINE_ARM64
	// Where image puts the sections. Its base is 0.
	text, xdata, entries = 0x1000, 0x1000000, 0x2000000
)

func encode(parts ...any) (data []byte) {
	for _, part := range parts {
		data, _ = binary.Append(data, binary.LittleEndian, part) // every part has a fixed size
	}
	return data
}

func words(list ...uint32) []byte { return encode(list) }

func image(machine uint16, code, records, pdata []byte) []byte {
	const headerSize = 0x200
	header := pe.OptionalHeader64{Magic: 0x20b, SizeOfHeaders: headerSize, NumberOfRvaAndSizes: 16}
	header.DataDirectory[pe.IMAGE_DIRECTORY_ENTRY_EXCEPTION] = pe.DataDirectory{VirtualAddress: entries, Size: uint32(len(pdata))}
	file := encode([0x3c]byte{'M', 'Z'}, uint32(0x40), []byte("PE\x00\x00"),
		pe.FileHeader{Machine: machine, NumberOfSections: 3, SizeOfOptionalHeader: uint16(binary.Size(header))}, header)
	offset := uint32(headerSize)
	section := func(name string, address uint32, data []byte, flags uint32) {
		s := pe.SectionHeader32{VirtualAddress: address, SizeOfRawData: uint32(len(data)), PointerToRawData: offset, Characteristics: flags}
		copy(s.Name[:], name)
		file, offset = append(file, encode(s)...), offset+s.SizeOfRawData
	}
	section(".text", text, code, pe.IMAGE_SCN_MEM_EXECUTE)
	section(".xdata", xdata, records, 0)
	section(".pdata", entries, pdata, 0)
	return slices.Concat(file, make([]byte, headerSize-len(file)), code, records, pdata)
}

// check wants the rules at some addresses, where "" is no row, and a warning that holds some text, or none.
func check(t *testing.T, file []byte, warning string, want map[uint64]string) {
	t.Helper()
	result := decodetest.Decode(t, file, table.SourcePEPdata)
	for address, rules := range want {
		var got string
		if found := result.Table.RulesAt(address); found != nil {
			got = found.Text(result.Table.Arch())
		}
		if got != rules {
			t.Errorf("at %#x: got %q, want %q", address, got, rules)
		}
	}
	if got := strings.Join(result.Warnings, "\n"); !strings.Contains(got, warning) || warning == "" && got != "" {
		t.Errorf("warnings %q, want %q", got, warning)
	}
}

const (
	x64Entry = "cfa=rsp+8 ra=[cfa-8]"
	x64Body  = "cfa=rsp+16 ra=[cfa-8] rbx=[cfa-16]"
)

var (
	pushesRBX = []byte{0x53, 0xff, 0xd0, 0x5b, 0xc3} // push rbx; call rax; pop rbx; ret
	pushInfo  = []byte{1, 1, 1, 0, 1, 0x30, 0, 0}
	chainInfo = []byte{0x21, 0, 0, 0}
)

func TestX64DamageCostsOneEntry(t *testing.T) {
	const bad = xdata + 8
	for name, c := range map[string]struct {
		end, info uint32
		record    []byte
		warning   string
	}{
		"version":           {text + 5, bad, []byte{7, 0, 0, 0}, "unsupported: unwind info of version 7"},
		"operation":         {text + 5, bad, []byte{1, 1, 1, 0, 1, 0x0b}, "operation 11"},
		"no frame register": {text + 5, bad, []byte{1, 1, 1, 0, 1, 0x03}, "operation 3"},
		"missing operand":   {text + 5, bad, []byte{1, 1, 1, 0, 1, 0x01, 1, 0}, ".xdata+"},
		"missing codes":     {text + 5, bad, []byte{1, 1, 9, 0}, ".xdata+"},
		"loop":              {text + 5, bad, encode(chainInfo, words(text, text+5, bad)), "a chain loops"},
		"entry names self":  {text + 5, entries + 1, nil, "a chain loops"},
		"info outside":      {text + 5, 0x7000000, nil, "0x7000000 is outside the image"},
		"backwards":         {text - 1, xdata, nil, "is not code"},
		"past the code":     {text + 99, xdata, nil, "is not code"},
	} {
		t.Run(name, func(t *testing.T) {
			file := image(x64, bytes.Repeat(pushesRBX, 2), encode(pushInfo, c.record), words(text, c.end, c.info, text+5, text+10, xdata, 0, 0, 0))
			check(t, file, c.warning, map[uint64]string{text + 1: "", text + 6: x64Body, text + 9: x64Entry})
		})
	}
}

func TestX64ChainsUpToTheLimit(t *testing.T) {
	for parents, want := range map[int]struct{ warning, rules string }{32: {"", x64Body}, 33: {"over 32 parents", ""}} {
		records, last := pushInfo, uint32(xdata)
		for range parents {
			records, last = encode(records, chainInfo, words(text, text+5, last)), xdata+uint32(len(records))
		}
		check(t, image(x64, pushesRBX, records, words(text, text+5, last)), want.warning, map[uint64]string{text: want.rules})
	}
}

func TestX64Version1SkipsItsDisusedCodes(t *testing.T) {
	info := []byte{1, 1, 6, 0, 1, 0x06, 9, 9, 1, 0x07, 9, 9, 9, 9, 1, 0x30}
	check(t, image(x64, pushesRBX, info, words(text, text+5, xdata)), "", map[uint64]string{text + 1: x64Body})
}

// Version 1 cannot tell this jump, which has no REX.W and follows no pop, from a switch's.
func TestX64Version2ListsATailCall(t *testing.T) {
	code := []byte{0x55, 0x48, 0x89, 0xe5, 0xff, 0xe0, 0xc9, 0xff, 0xe0} // push rbp; mov rbp, rsp; jmp rax; leave; jmp rax
	info := []byte{2, 4, 4, 5, 2, 0x16, 0, 0x06, 4, 0x03, 1, 0x50}
	check(t, image(x64, code, info, words(text, text+9, xdata)), "",
		map[uint64]string{text + 4: "cfa=rbp+16 ra=[cfa-8] rbp=[cfa-16]", text + 7: x64Entry})
}

func TestLeavesAreOnlyCodeThatKeepsTheRule(t *testing.T) {
	check(t, image(x64, []byte{0x31, 0xc0, 0xc3}, nil, nil), "", map[uint64]string{text: x64Entry, text + 2: x64Entry})
	check(t, image(x64, encode(pushesRBX, pushesRBX), pushInfo, words(text, text+5, xdata)), "", map[uint64]string{text + 6: ""})
	check(t, image(arm64, words(nop, ret), nil, nil), "", map[uint64]string{text: "cfa=sp ra=x30"})
	const blrX0 = 0xd63f0000
	check(t, image(arm64, words(nop, blrX0, ret, ret), nil, words(text+12, packedOf(1, 0))), "", map[uint64]string{text: ""})
}

const nop, ret = 0xd503201f, 0xd65f03c0

func packedOf(instructions, frameSize uint32) uint32 { return 1 | instructions<<2 | frameSize/16<<23 }

// record is for 8 instructions with no epilog.
func record(codes ...byte) []byte {
	codes = append(codes, bytes.Repeat([]byte{0xe4}, 4-len(codes)%4)...)
	return encode(uint32(8|len(codes)/4<<27), codes)
}

func arm64Image(word uint32, records []byte) []byte {
	return image(arm64, bytes.Repeat(words(nop), 16), records, words(text, word, text+32, packedOf(8, 32), 0, 0))
}

func TestARM64DamageCostsOneEntry(t *testing.T) {
	for name, c := range map[string]struct {
		word    uint32
		record  []byte
		warning string
	}{
		"version":         {xdata, words(8|1<<18|1<<27, 0xe4), "unsupported: a record of version 1"},
		"reserved code":   {xdata, record(0xf0), "unsupported: unwind code 0xf0"},
		"lone save_next":  {xdata, record(0xe6, 0x01), "save_next follows no pair"},
		"no such reg":     {xdata, record(0xd3, 0xc0), "does not exist"},
		"missing codes":   {xdata, words(8 | 5<<27), ".xdata+"},
		"epilog's index":  {xdata, words(8|1<<21|9<<22|1<<27, 0xe4), ".xdata+"},
		"frame too small": {packedOf(8, 16) | 4<<16, nil, "cannot hold what it saves"},
		"past the code":   {packedOf(99, 16), nil, "is not code"},
		"form":            {packedOf(8, 16) | 3, nil, "form 3"},
		"record outside":  {0x7000000, nil, "outside the image"},
	} {
		t.Run(name, func(t *testing.T) {
			check(t, arm64Image(c.word, c.record), c.warning, map[uint64]string{text: "", text + 16: "", text + 40: "cfa=sp+32 ra=x30"})
		})
	}
}

func TestARM64ScalableVectorsNeedAFramePointer(t *testing.T) {
	const allocZ, saveZ, setFP, saveFPLR = 0xdf, 0xe7, 0xe1, 0x81
	check(t, arm64Image(xdata, record(saveZ, 0, 0xc0, allocZ, 1, setFP, saveFPLR)), "", map[uint64]string{text + 20: "cfa=x29+16 ra=[cfa-8] x29=[cfa-16]"})
	check(t, arm64Image(xdata, record(allocZ, 1, saveFPLR)), "", map[uint64]string{text + 4: "cfa=sp+16 ra=[cfa-8] x29=[cfa-16]", text + 8: ""})
}

func TestSharingPastTheLimitIsRefused(t *testing.T) {
	const size, count = 1 << 16, 1 << 12
	t.Run("x64 code", func(t *testing.T) {
		check(t, image(x64, bytes.Repeat([]byte{0x90}, size), pushInfo, bytes.Repeat(words(text, text+size, xdata), count)), "share too much", nil)
	})
	t.Run("arm64 codes", func(t *testing.T) {
		records := words(size/4, 1000|255<<16)
		for i := range uint32(1000) {
			records = append(records, words(i|i<<22)...)
		}
		check(t, image(arm64, make([]byte, size), encode(records, bytes.Repeat([]byte{1}, 1020)), words(text, xdata)), "too much", nil)
	})
}

func FuzzTables(f *testing.F) {
	f.Add(false, pushesRBX, encode(pushInfo, chainInfo, words(text, text+3, xdata)), words(text, text+3, xdata, text+3, text+5, xdata+8))
	f.Add(true, make([]byte, 64), record(0xe1, 0x81, 0xe6, 0x24, 0xfc), words(text, xdata, text+32, packedOf(8, 32)))
	f.Fuzz(func(t *testing.T, isARM64 bool, code, records, pdata []byte) {
		result := decodetest.Decode(t, image(map[bool]uint16{false: x64, true: arm64}[isARM64], code, records, pdata), table.SourcePEPdata)
		for row := range result.Table.Rows(0) {
			if row.Start < text || row.End > text+uint64(len(code)) {
				t.Fatalf("the row %#x-%#x is not in the code", row.Start, row.End)
			}
		}
	})
}
