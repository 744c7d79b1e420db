package sframe_test

import (
	"encoding/binary"
	"slices"
)

const sectionAddress = 0x100000

const (
	abiARM64BE = 1
	abiARM64   = 2
	abiAMD64   = 3
	abiS390X   = 4

	sorted     = 0x1
	pcRelative = 0x4

	starts2  = 0x01
	starts4  = 0x02
	mask     = 0x10
	signal   = 0x80
	flexible = 0x01

	fromFP   = 0x00
	fromSP   = 0x01
	words2   = 0x20
	words4   = 0x40
	signedRA = 0x80

	fromRegister = 0x1
	dereference  = 0x2
)

// unit is a header and its functions, as labelled fields.
type unit struct {
	version, flags, abi uint8
	fixedFP, fixedRA    int8
	auxiliary           []byte
	lead, gap           int  // bytes before the descriptors, and before the row area
	unrebased           bool // starts are as the assembler leaves them
	functions           []function

	extraFunctions, extraRowBytes, extraRowsOffset int // added to the header's fields
}

type function struct {
	start, size            int64
	info, info2, blockSize uint8
	rows                   []row

	extraRows, extraOffset int // added to the descriptor's fields
}

type row struct {
	start int64
	info  uint8 // without the count of words
	words []int64
}

func (u unit) bigEndian() bool { return u.abi == abiARM64BE || u.abi == abiS390X }

func (u unit) put(b []byte, width int, values ...int64) []byte {
	for _, v := range values {
		field := binary.LittleEndian.AppendUint64(nil, uint64(v))[:width]
		if u.bigEndian() {
			slices.Reverse(field)
		}
		b = append(b, field...)
	}
	return b
}

// appendTo lays the unit out at the end of a section.
func (u unit) appendTo(section []byte) []byte {
	header := int64(sectionAddress + len(section))
	descriptors := make([]byte, u.lead)
	var rows []byte
	var rowCount int
	for _, f := range u.functions {
		start, offset, count := f.start-header, int64(len(rows)+f.extraOffset), int64(len(f.rows)+f.extraRows)
		if u.flags&pcRelative != 0 || u.unrebased {
			start -= int64(28 + len(u.auxiliary) + len(descriptors))
		}
		switch u.version {
		case 1:
			descriptors = append(u.put(descriptors, 4, start, f.size, offset, count), f.info)
		case 2:
			descriptors = append(u.put(descriptors, 4, start, f.size, offset, count), f.info, f.blockSize, 0, 0)
		default:
			descriptors = u.put(u.put(descriptors, 8, start), 4, f.size, offset)
			rows = append(u.put(rows, 2, count), f.info, f.info2, f.blockSize)
		}
		for _, r := range f.rows {
			rows = append(u.put(rows, 1<<(f.info&3), r.start), r.info|uint8(len(r.words))<<1)
			rows = u.put(rows, 1<<(r.info>>5&3), r.words...)
		}
		rowCount += len(f.rows)
	}
	descriptors = append(descriptors, slices.Repeat([]byte{0xee}, u.gap)...)

	section = append(u.put(section, 2, 0xdee2), u.version, u.flags, u.abi, byte(u.fixedFP), byte(u.fixedRA), byte(len(u.auxiliary)))
	section = u.put(section, 4, int64(len(u.functions)+u.extraFunctions), int64(rowCount), int64(len(rows)+u.extraRowBytes),
		int64(u.lead), int64(len(descriptors)+u.extraRowsOffset))
	return slices.Concat(section, u.auxiliary, descriptors, rows)
}
