package perftest

import "slices"

// JITDump returns the file of a JIT for x86_64, as jitdump-specification.txt lays it out.
func JITDump(records ...[]byte) []byte {
	const magic, version, size, x86_64 = 0x4a695444, 1, 40, 62 //nolint:revive // as ELF spells it
	return slices.Concat(Encode([]uint32{magic, version, size, x86_64, 0, 1}, [2]uint64{}), slices.Concat(records...))
}

func jitRecord(kind uint32, time uint64, fields ...any) []byte {
	body := Encode(fields...)
	return Encode(kind, uint32(16+len(body)), time, body)
}

// JITLoad tells of the function with this number.
func JITLoad(time, number, address uint64, name, code string) []byte {
	return jitRecord(0, time, [2]uint32{1, 1}, address, address, uint64(len(code)), number, []byte(name+"\x00"+code))
}

// JITMove moves one.
func JITMove(time, number, from, to, size uint64) []byte {
	return jitRecord(1, time, [2]uint32{1, 1}, to, from, to, size, number)
}

// A JITLine starts at an address.
type JITLine struct {
	Address uint64
	File    string
	Line    uint32
}

// JITLines comes before the load at an address.
func JITLines(time, address uint64, lines ...JITLine) []byte {
	var entries []byte
	for _, l := range lines {
		entries = Encode(entries, l.Address, l.Line, uint32(0), []byte(l.File+"\x00"))
	}
	return jitRecord(2, time, address, uint64(len(lines)), entries)
}

// JITUnwind comes before a load too. Its header is left empty.
func JITUnwind(time uint64, ehFrame []byte) []byte {
	const headerSize = 20
	size := uint64(len(ehFrame) + headerSize)
	return jitRecord(4, time, size, uint64(headerSize), size, ehFrame, [headerSize]byte{})
}
