package symbols

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/analysis/lift"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
)

// A PLT stub has no symbol. It loads an address from a slot and jumps there, and the
// slot's relocation names the function. Linkers differ in the size and the order
// of their stubs, so the instructions are read rather than counted.

const stubSuffix = "@plt"

var stubSections = []string{".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt"}

type stub struct{ start, end, slot uint64 }

// stubShape is what an architecture's linkers have in common.
type stubShape struct{ alignment, longest uint64 }

var stubShapes = map[*arch.Arch]stubShape{
	arch.X86_64: {8, 16}, arch.X86: {8, 16}, arch.ARM64: {4, 24}, arch.ARM: {4, 20}, arch.RISCV64: {16, 16}, arch.S390X: {32, 32},
}

// readStubs names each stub after its function, as objdump does.
func readStubs(ctx context.Context, b *builder, f *objfile.File, l *layer) error {
	if f != b.principal || f.ELF == nil || !f.HasCode || f.Kernel {
		return nil
	}
	find := findStubs
	if f.Arch == arch.PPC64LE {
		find = findGlinkStubs
	}
	stubs, err := find(ctx, b, f)
	stubs = slices.DeleteFunc(stubs, func(s stub) bool { return !b.wants(s.start, s.end) })
	if len(stubs) == 0 || err != nil {
		return err
	}
	names := scratch.NewMap[uint64, uint32](b.space) // by slot
	for _, s := range stubs {
		names.Set(s.slot, 0)
	}
	isWanted := func(slot uint64) bool {
		_, isUsed := names.Find(slot)
		return isUsed
	}
	err = f.ELFSlots(len(stubs), isWanted, func(slot objfile.Slot) {
		name := slot.Name
		if name == "" {
			name = b.indirectFunction(slot.Resolver)
		}
		if name != "" {
			names.Set(slot.Address, b.text(name+stubSuffix))
		}
	})
	for _, s := range stubs {
		if name := names.Get(s.slot); name != 0 {
			l.addFunction(s.start, s.end, function{s.start, name})
		}
	}
	return err
}

func findStubs(ctx context.Context, b *builder, f *objfile.File) (stubs []stub, err error) {
	shape, isKnown := stubShapes[f.Arch]
	if !isKnown {
		return nil, nil
	}
	r := stubReader{file: f}
	if isa := lift.For(f.Arch); isa != nil {
		r.lift = isa.NewLifter()
	}
	dynamic, err := f.Dynamic()
	if err != nil {
		return nil, err
	}
	r.got = dynamic[elf.DT_PLTGOT]
	for _, name := range stubSections {
		section := f.Section(name)
		if section == nil || !section.Executable || !b.wants(section.Address, section.Address+section.Size) {
			continue
		}
		r.address = section.Address
		r.code, err = section.Data()
		if err != nil {
			return nil, err
		}
		for at := uint64(0); at < uint64(len(r.code)) && ctx.Err() == nil; {
			slot, length := r.slotOf(at)
			if length > 0 {
				start := r.address + at
				if last := len(stubs) - 1; last >= 0 && stubs[last].start < start {
					stubs[last].end = min(stubs[last].end, start)
				}
				stubs = scratch.Append(b.space, stubs, stub{start, r.address + min(at+shape.longest, uint64(len(r.code))), slot})
			}
			at += (max(length, 1) + shape.alignment - 1) & -shape.alignment
		}
	}
	return stubs, nil
}

// findGlinkStubs finds ppc64's lazy stubs. Each is one branch, whose place gives its slot's number.
func findGlinkStubs(_ context.Context, b *builder, f *objfile.File) (stubs []stub, err error) {
	const firstAfterGlink, size = 32, 4 // ELFv2 ABI, "Procedure Linkage Table"
	dynamic, err := f.Dynamic()
	if err != nil || dynamic[elf.DT_PPC64_GLINK] == 0 {
		return nil, err
	}
	start := dynamic[elf.DT_PPC64_GLINK] + firstAfterGlink
	err = f.ELFLazySlots(func(slot uint64) {
		if b.code.has(start) && b.wants(start, start+size) {
			stubs = scratch.Append(b.space, stubs, stub{start, start + size, slot})
		}
		start += size
	})
	return stubs, err
}

// stubReader reads one section.
type stubReader struct {
	file    *objfile.File
	lift    lift.Lifter // nil on s390x
	got     uint64
	address uint64
	code    []byte
}

// slotOf returns the slot that a stub at an offset loads from, and the stub's
// length up to the end of that load. The length is 0 if no stub starts there.
func (r *stubReader) slotOf(start uint64) (slot, length uint64) {
	const mostInstructions, thumbEntry, ebx = 6, "\x78\x47", 3
	at := start
	values := map[lift.Reg]uint64{lift.None: 0}
	switch r.file.Arch {
	case arch.S390X:
		return s390xSlot(r.code[start:], r.address+start)
	case arch.X86: // The caller of a position-independent stub points ebx at the GOT.
		values[ebx] = r.got
	case arch.ARM: // Thumb code enters by "bx pc" and a filler.
		if bytes.HasPrefix(r.code[start:], []byte(thumbEntry)) {
			at += 4
		}
	}
	for range mostInstructions {
		in := r.lift(r.code[min(at, uint64(len(r.code))):], r.address+at)
		if in == nil || in.If != 0 {
			break
		}
		isMark := len(in.Ops) == 0 && at == start && r.isBranchTargetMark(r.code[at:][:in.Len])
		if len(in.Ops) == 0 && !isMark {
			break
		}
		values[lift.PC] = r.address + at
		at += uint64(in.Len)
		for _, op := range in.Ops {
			slot, isSlot, isKnown := r.evaluate(op, values)
			if isSlot {
				return slot, at - start
			}
			if !isKnown {
				return 0, 0
			}
		}
		if in.Flow != lift.Next {
			break
		}
	}
	return 0, 0
}

// isBranchTargetMark knows endbr64, endbr32 and "bti c".
func (r *stubReader) isBranchTargetMark(code []byte) bool {
	if r.file.Arch == arch.ARM64 {
		return string(code) == "\x5f\x24\x03\xd5"
	}
	return string(code) == "\xf3\x0f\x1e\xfa" || string(code) == "\xf3\x0f\x1e\xfb"
}

// evaluate runs an operation of those that work out a slot's address. Any other is not known.
func (r *stubReader) evaluate(op lift.Op, values map[lift.Reg]uint64) (slot uint64, isSlot, isKnown bool) {
	a, hasA := values[op.A]
	b, hasB := values[op.B]
	sum := (a + b<<op.Shift + uint64(op.Imm)) & r.file.Arch.WordMask()
	switch offset := sum - r.address; {
	case !hasA || !hasB:
		return 0, false, false
	case op.Kind == lift.Set:
		values[op.Dst] = sum
	case op.Kind != lift.Load:
		return 0, false, false
	case r.file.Arch == arch.ARM && offset < uint64(len(r.code)) && len(r.code[offset:]) >= 4: // a literal in lld's long stub
		values[op.Dst] = uint64(binary.LittleEndian.Uint32(r.code[offset:]))
	default:
		return sum, true, true
	}
	return 0, false, true
}

// s390xSlot recognises "larl %r1,slot; lg %r1,0(%r1)". The distance counts halfwords.
func s390xSlot(code []byte, pc uint64) (slot, length uint64) {
	const larl, lg, size = "\xc0\x10", "\xe3\x10\x10\x00\x00\x04", 12
	if len(code) < size || string(code[:2]) != larl || string(code[6:size]) != lg {
		return 0, 0
	}
	return pc + 2*uint64(int32(binary.BigEndian.Uint32(code[2:]))), size
}
