package dwarfcfi

import (
	"encoding/binary"
	"math"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/format/builder"
)

// This file is decodeFDE's short cut through what compilers write, at a third
// of the cost. It judges nothing: at anything else it gives up, and decodeFDE
// reads the entry from its start. Such a try must not change where the limits in
// state.go strike, so it makes only sets that cost nothing to find again, and
// only while the allowance is sure to last.

// isPlain reports whether e's FDEs all begin in this way:
//
//	| length (4) | CIE pointer (4) | start, from this field (4) | size (4) | augmentation length | its data |
func (d *decoder) isPlain(e *cie) bool {
	return d.Source == table.SourceEHFrame && !d.BigEndian && d.Arch != arch.ARM &&
		e.err == nil && e.sizedAugmentation && e.pointerEncoding == pePCRelative|peSData4 && e.segmentSize == 0 &&
		e.codeFactor <= math.MaxUint8 && e.initial.cfa.kind == cfaOffset && e.weight <= heaviestPlainSet
}

const plainHeadSize, heaviestPlainSet = 17, repeatDiscount - 1

// readPlain is readFDE for an entry of the last CIE.
func (d *decoder) readPlain(offset uint64) (code table.Range, program []byte, ok bool) {
	e, fde := d.last, d.Data[offset:]
	if e == nil || !e.plain || len(fde) < plainHeadSize {
		return code, nil, false
	}
	le := binary.LittleEndian
	end, programAt := 4+uint64(le.Uint32(fde)), plainHeadSize+uint64(fde[16])
	if offset+4-uint64(le.Uint32(fde[4:])) != e.offset || fde[16] >= 0x80 || programAt > end || end > min(uint64(len(fde)), math.MaxUint32) {
		return code, nil, false
	}
	mask := addressMask(e.addressSize)
	start, size := (d.Address+offset+8+uint64(int32(le.Uint32(fde[8:]))))&mask, uint64(le.Uint32(fde[12:]))
	code = table.Range{Start: start, End: start + size}
	if size == 0 || size > math.MaxInt32 || size+1 >= mask-start || d.CodeEnd != 0 && code.End > d.CodeEnd || d.Discarded != nil && d.Discarded(code) {
		return code, nil, false
	}
	return code, fde[programAt:end], true
}

// decodePlain reports whether it has added the FDE's rows.
func (d *decoder) decodePlain(offset uint64) bool {
	code, program, ok := d.readPlain(offset)
	if !ok || int64(d.states.allowance) < int64(plainHeadSize+len(program))*heaviestPlainSet {
		return false
	}
	c := d.section // to learn that a limit is passed
	if !d.runPlain(&c, program, d.last, code.End-code.Start) || c.Err() != nil {
		return false
	}
	d.out.AddSteps(code, d.steps)
	return true
}

// runPlain is run for the usual instructions. It leaves the rows in d.steps.
func (d *decoder) runPlain(c *cursor.Cursor, program []byte, e *cie, size uint64) bool {
	s, steps, t, mostWeight := e.initial, d.steps[:0], d.states, e.weight
	d.saved = d.saved[:0]
	var at uint64
	var deepest int64
	for i := 0; i <= len(program) && c.Err() == nil; {
		next := size // after the last instruction
		if i++; i <= len(program) {
			op := program[i-1]
			switch {
			case op&0xc0 == opAdvanceLoc:
				next = at + uint64(op&0x3f)*e.codeFactor
			case op == opDefCFAOffset:
				if s.cfa.offset, i = shortULEB(program, i); i < 0 {
					return false
				}
				continue
			case op == opNop:
				continue
			case op&0xc0 == opOffset:
				var slot int64
				mostWeight++
				if slot, i = shortULEB(program, i); i < 0 || mostWeight > heaviestPlainSet {
					return false
				}
				slot *= e.dataFactor
				s.regs, deepest = t.save(c, s.regs, arch.Reg(op&0x3f), slot), min(deepest, slot)
				continue
			case op == opAdvanceLoc1 && i+1 <= len(program):
				next, i = at+uint64(program[i])*e.codeFactor, i+1
			case op == opAdvanceLoc2 && i+2 <= len(program):
				next, i = at+uint64(binary.LittleEndian.Uint16(program[i:]))*e.codeFactor, i+2
			default:
				if i = d.runRarer(c, program, i, e, &s); i < 0 {
					return false
				}
				continue
			}
		}
		if next = min(next, size); next > at {
			d.noteRedZone(&s, deepest)
			id := t.rules(c, &s)
			if id == 0 {
				return false
			}
			steps, at, deepest = append(steps, builder.Step{Start: uint32(at), Rules: id}), next, 0
		}
	}
	d.steps = steps
	return true
}

// runRarer follows the instruction whose operands start at i. It returns where they end, or -1 to give up.
func (d *decoder) runRarer(c *cursor.Cursor, program []byte, i int, e *cie, s *state) int {
	switch op := program[i-1]; {
	case op&0xc0 == opRestore:
		s.regs = d.states.restore(c, s.regs, arch.Reg(op&0x3f), e.initial.regs)
	case op == opRememberState:
		d.saved = append(d.saved, *s)
	case op == opRestoreState && len(d.saved) > 0:
		*s, d.saved = d.saved[len(d.saved)-1], d.saved[:len(d.saved)-1]
	case (op == opDefCFA || op == opDefCFARegister) && i < len(program) && program[i] < 0x80:
		if s.cfa.reg, i = arch.Reg(program[i]), i+1; op == opDefCFA {
			s.cfa.offset, i = shortULEB(program, i)
		}
	case op == opGNUArgsSize:
		_, i = shortULEB(program, i)
	default:
		return -1
	}
	return i
}

// shortULEB reads a number of one or two bytes at i. It returns where that ends, or -1.
func shortULEB(b []byte, i int) (value int64, end int) {
	switch {
	case i < len(b) && b[i] < 0x80:
		return int64(b[i]), i + 1
	case i+1 < len(b) && b[i+1] < 0x80:
		return int64(b[i]&0x7f) | int64(b[i+1])<<7, i + 2
	}
	return 0, -1
}
