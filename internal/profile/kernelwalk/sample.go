//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"encoding/binary"
	"runtime"
	"slices"
	"unsafe"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/unwind"
)

// A Sample is what the program found at one tick of a thread's clock.
type Sample struct {
	Time     uint64 // by CLOCK_MONOTONIC
	PID, TID uint32 // 0 outside this process's namespace
	// KernelChain has the PCs of the kernel's frames, as words, innermost first.
	KernelChain []byte
	// HasUserStack is false in a kernel thread, and in a process that has given up its memory in exec or exit.
	HasUserStack bool
	// Rest is nil if the walk reached the outermost frame.
	Rest *Handover

	userChain []byte
	process   bpfProcessKey
	checksum  uint64
}

// A Handover is the part of a stack that the program did not walk.
type Handover struct {
	Arch *arch.Arch
	// IsCut says that there was no room to copy the whole of the stack.
	IsCut bool

	start         unwind.Sample // without its memory
	pages         []page
	newPages      int // those that no earlier sample has
	isAtCopyLimit bool
}

// nativeArch is that of the processes which the program walks. It hands over the 32-bit ones.
var nativeArch, _ = arch.ByName(runtime.GOARCH)

// parse returns nil for a page, which it keeps for the sample that follows.
// The generated types have the layout of C's, and decoding them field by field would cost more than the walk.
func (p *Program) parse(record []byte) *Sample {
	header := (*bpfHeader)(unsafe.Pointer(&record[0])) //nolint:gosec // see above
	copied := p.copies[header.Cpu]
	if copied == nil {
		copied = new(stackCopy)
		p.copies[header.Cpu] = copied
	}
	copied.startUnlessAt(header.Time)
	if bpfKind(header.Kind) == bpfKindKIND_PAGE {
		copied.add((*bpfPage)(unsafe.Pointer(header))) //nolint:gosec // see above
		return nil
	}
	from := (*bpfSample)(unsafe.Pointer(header)) //nolint:gosec // see above
	chains := slices.Clone(record[unsafe.Sizeof(*from):])
	s := &Sample{
		Time: header.Time, PID: from.Pid, TID: from.Tid, process: from.Process, checksum: from.Checksum,
		KernelChain: chains[:8*from.KernelFrames], userChain: chains[8*from.KernelFrames:],
		HasUserStack: bpfKind(header.Kind) != bpfKindKIND_NO_USER_STACK,
	}
	if bpfKind(header.Kind) == bpfKindKIND_HANDED_OVER {
		s.Rest = handoverOf(from)
		s.Rest.pages, s.Rest.newPages = copied.pages, copied.newPages
	}
	return s
}

func handoverOf(from *bpfSample) *Handover {
	h := &Handover{Arch: nativeArch, IsCut: from.IsRingFull != 0, isAtCopyLimit: from.IsAtCopyLimit != 0}
	next := &from.Next
	h.start.PC, h.start.IsReturnAddress = next.Pc, next.IsReturnAddress != 0
	if from.UserFrames == 0 {
		h.setRegisters(&from.Registers)
		return h
	}
	h.start.Registers.Set(h.Arch.SP, next.Sp)
	if next.HasFp != 0 {
		h.start.Registers.Set(h.Arch.FP, next.Fp)
	}
	if next.HasLink != 0 {
		h.start.Registers.Set(h.Arch.Link, next.Link)
	}
	return h
}

// These give the place in the kernel's pt_regs of each register, by its DWARF number.
var (
	placesOfX86_64 = []int{10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0}
	placesOfX86    = []int{10, 11, 12, 5, 19, 4, 13, 14}
)

// setRegisters takes those of the innermost frame, which also tell a 32-bit process.
func (h *Handover) setRegisters(saved *[34]uint64) {
	const x86Segment, x86SegmentOf32BitCode, arm64State, arm64In32BitCode = 17, 0x23, 33, 0x10
	var places []int
	count := 32 // Arm's are in DWARF's order.
	switch {
	case nativeArch == arch.X86_64 && uint16(saved[x86Segment]) == x86SegmentOf32BitCode:
		h.Arch, places, count = arch.X86, placesOfX86, len(placesOfX86)
	case nativeArch == arch.X86_64:
		places, count = placesOfX86_64, len(placesOfX86_64)
	case saved[arm64State]&arm64In32BitCode != 0:
		h.Arch, count = arch.ARM, 15
	}
	for number := range count {
		place := number
		if places != nil {
			place = places[number]
		}
		h.start.Registers.Set(arch.Reg(number), saved[place]&h.Arch.WordMask())
	}
}

// HasStack reports whether SP pointed at memory that could be read.
func (s *Sample) HasStack() bool {
	if s.Rest == nil || len(s.userChain) > 0 {
		return true
	}
	sp, _ := s.Rest.start.Registers.Get(s.Rest.Arch.SP)
	return slices.ContainsFunc(s.Rest.pages, func(p page) bool { return sp-p.address < pageSize })
}

// AppendFrames appends those that the program walked, innermost first. They lack their mappings.
func (s *Sample) AppendFrames(frames []unwind.Frame) []unwind.Frame {
	const interrupted = 1 << 63
	start := len(frames)
	frames = append(frames, make([]unwind.Frame, len(s.userChain)/8)...)
	// Setting the fields in place spares copying a frame that was just put together.
	for i := range frames[start:] {
		f, pc := &frames[start+i], binary.LittleEndian.Uint64(s.userChain[8*i:])
		f.PC, f.IsReturnAddress, f.Source = pc&^interrupted, pc&interrupted == 0, table.SourceSample
	}
	return frames
}

// Size returns about how much memory the sample holds.
func (s *Sample) Size() int {
	size := int(unsafe.Sizeof(*s)) + len(s.KernelChain) + len(s.userChain)
	if s.Rest != nil {
		size += int(unsafe.Sizeof(*s.Rest)) + len(s.Rest.pages)*int(unsafe.Sizeof(page{})) + s.Rest.newPages*int(pageSize)
	}
	return size
}
