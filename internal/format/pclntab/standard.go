package pclntab

import (
	"encoding/binary"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// The assembler gives nearly all functions one kind of frame, so frame sizes
// tell almost everything. With a link register, the instruction that lowers SP
// either saves the return address at the new SP or comes after one that has.
// The frame pointer is saved below the return address, on arm64 even below SP.

// shape is a state of the standard frame.
type shape struct {
	size int32
	fp   place
	// linkIsLive says that the return address is in the link register.
	linkIsLive bool
	role       role
}

// place is where the caller's frame pointer is.
type place uint8

const (
	nowhere place = iota
	inRegister
	inFrame
	// underSP is nowhere, but known: a Go caller's frame pointer is its SP less a word.
	underSP
)

func (s shape) frame(a *abi) frame {
	if s.size < 0 {
		return frame{}
	}
	size := int64(s.size)
	f := frame{entrySP: table.ValueOf(a.SP, size), ra: onStack(0)}
	switch {
	case !a.hasLink():
	case s.linkIsLive:
		f.ra = live(a.Link)
	default:
		f.ra = onStack(-size)
	}
	switch {
	case !a.keepsFP:
	case s.fp == inRegister:
		f.fp = live(a.FP)
	case s.fp == inFrame:
		f.fp = onStack(f.ra.Offset - int64(a.WordSize))
	case s.fp == underSP:
		f.fp = table.ValueOf(arch.CFA, -int64(a.WordSize))
	}
	if s.role == injectedCall && a.hasLink() {
		f.link = onStack(0)
	}
	return f
}

// standardShapes passes on the shape at each address of a function, in order.
func (fn *function) standardShapes(a *abi, add func(table.Range, shape)) {
	opened, fp := false, nowhere
	for i, run := range fn.sizes {
		if run.Value == 0 {
			if opened && fn.derivesFP(a, run) {
				add(table.Range{Start: run.Start, End: run.Start + 4}, shape{0, underSP, true, fn.role})
				run.Start += 4
			}
			add(run.Range, shape{0, inRegister, true, fn.role})
			continue
		}
		if !opened && a.keepsFP {
			opened = true
			if late, saves := fn.savesFP(a, run); saves {
				add(table.Range{Start: run.Start, End: run.Start + late}, shape{run.Value, inRegister, false, fn.role})
				run.Start, fp = run.Start+late, inFrame
			}
		}
		closes := i+1 < len(fn.sizes) && fn.sizes[i+1].Value == 0
		if rest, split := fn.splitEpilogue(a, run); closes && split {
			add(table.Range{Start: run.Start, End: run.End - 4}, shape{run.Value, fp, false, fn.role})
			last := shape{rest, inRegister, true, fn.role}
			if fn.derivesFP(a, fn.sizes[i+1]) {
				last.fp = underSP
			}
			add(table.Range{Start: run.End - 4, End: run.End}, last)
			continue
		}
		add(run.Range, shape{run.Value, fp, false, fn.role})
	}
}

// savesFP looks at the first run with a frame, and returns how far into it the
// frame pointer has been saved.
func (fn *function) savesFP(a *abi, run Run) (late uint64, saves bool) {
	at := run.Start - fn.Start
	code := fn.code[at : run.End-fn.Start]
	if a.Arch == arch.ARM64 {
		return min(4, uint64(len(code))), true
	}
	const pushRBP, storeNear, storeFar, storeAtSP = 0x55, "\x48\x89\x6c\x24", "\x48\x89\xac\x24", "\x48\x89\x2c\x24"
	// Before Go 1.21, SP is lowered first, and then comes mov %rbp, size-8(%rsp).
	switch {
	case run.Value == 8 && at > 0 && fn.code[at-1] == pushRBP:
		return 0, true
	case len(code) >= 4 && string(code[:4]) == storeAtSP:
		return 4, run.Value == 8
	case len(code) >= 5 && string(code[:4]) == storeNear:
		return 5, int32(code[4]) == run.Value-8
	case len(code) >= 8 && string(code[:4]) == storeFar:
		return 8, int32(binary.LittleEndian.Uint32(code[4:])) == run.Value-8
	}
	return 0, false
}

// derivesFP reports whether a run starts with sub x29, sp, #8. In older releases
// for arm64, a leaf puts the frame pointer back so, after it has freed its frame.
func (fn *function) derivesFP(a *abi, run Run) bool {
	return a.Arch == arch.ARM64 && run.End-run.Start >= 4 && binary.LittleEndian.Uint32(fn.code[run.Start-fn.Start:]) == 0xd10023fd
}

// splitEpilogue reports whether a run ends with two additions to SP, which the
// table takes for one instruction, and returns the second. Some releases free
// arm64's large frames so.
func (fn *function) splitEpilogue(a *abi, run Run) (rest int32, split bool) {
	if a.Arch != arch.ARM64 || run.End-run.Start < 8 {
		return 0, false
	}
	const addToSP, immediate, shifted = 0x910003ff, 0xfff << 10, 1 << 22
	code := fn.code[run.End-8-fn.Start:]
	first, second := binary.LittleEndian.Uint32(code), binary.LittleEndian.Uint32(code[4:])
	if rest = int32(second & immediate >> 10); second&shifted != 0 {
		rest <<= 12
	}
	return rest, first&^(immediate|shifted) == addToSP && second&^(immediate|shifted) == addToSP
}
