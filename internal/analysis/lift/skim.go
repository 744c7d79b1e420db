package lift

import (
	"encoding/binary"

	"github.com/unwindd/unwindd/decoder/arch"
)

// A Skimmer passes over the instructions that leave a frame alone, several times as fast as they
// can be lifted. Those are the ones that neither write nor store a watched register, and are no
// return or computed jump. It may stop at any other too, and may overlook an implicit write to a
// scratch register.
type Skimmer struct {
	// Targets are the offsets to which the jumps and branches that Skim last passed lead.
	Targets []int

	arch    *arch.Arch
	watched uint32 // a bit for each register, by its number in instructions
}

// SkimSlack is how many bytes a Skimmer may read beyond the end that it is given.
const SkimSlack = 32

// NewSkimmer returns one for a single goroutine.
func NewSkimmer(a *arch.Arch) *Skimmer { return &Skimmer{arch: a} }

// Watch names the registers to stop at, with a bit for each Reg. SP must be one.
func (s *Skimmer) Watch(regs uint32) {
	s.watched = regs
	if s.arch == arch.X86_64 {
		s.watched = uint32(X86Set(regs))
	}
}

// Skim returns the offset of the first instruction from at that must be lifted. If there is none
// before end, it returns that of the last one but for padding, which shows whether control goes on.
func (s *Skimmer) Skim(code []byte, at, end int) int {
	s.Targets = s.Targets[:0]
	switch s.arch {
	case arch.X86_64, arch.X86:
		return s.skimX86(code, at, end)
	case arch.ARM64:
		return s.skimARM64(code, at, end)
	}
	return at
}

// skimARM64 follows the top level of the Arm ARM's "A64 instruction set encoding".
func (s *Skimmer) skimARM64(code []byte, at, end int) int {
	const nop, firstPreserved, link = 0xd503201f, 19, 30
	last := at
	for ; at+4 <= end; at += 4 {
		word := binary.LittleEndian.Uint32(code[at:])
		written := uint32(1) << (word & 31)
		switch {
		case word == nop:
			continue
		case word&0x1c000000 == 0x10000000: // data processing with an immediate
			if word&0x3f000000 == 0x31000000 {
				written &^= 1 << 31 // With flags set, 31 is the zero register.
			}
		case word&0x0e000000 == 0x0a000000: // data processing of registers
			if word&0x3fe00000 != 0x0b200000 {
				written &^= 1 << 31 // Only an extending add or subtract can write SP.
			}
		case word&0x0e000000 == 0x0e000000: // vectors, of which a few write a general register
			written &^= 1 << 31
		case word&0xbe400000 == 0xa8400000 || word&0xffc00000 == 0xf9400000: // a load of whole general registers
			isPair := word&0x10000000 == 0
			if isPair {
				written |= 1 << (word >> 10 & 31)
			}
			mayRestore := written>>firstPreserved != 0 || isPair && word&0x00800000 != 0
			if mayRestore && s.watched>>(word>>5&31)&1 != 0 {
				return at
			}
		case word&0x3b000000 == 0x39000000: // a load or store at an unsigned offset
			written &^= 1 << 31
		case word&0x3b800000 == 0x29000000: // of a pair, without write-back
			written = (written | 1<<(word>>10&31)) &^ (1 << 31)
		case word&0xfc000000 == 0x94000000: // bl
			written = 1 << link
		case word&0xfc000000 == 0x14000000: // b
			written, s.Targets = 0, append(s.Targets, at+int(int32(word<<6)>>6)*4)
		case word&0xff000000 == 0x54000000, word&0x7e000000 == 0x34000000: // b.cond; cbz and cbnz
			written, s.Targets = 0, append(s.Targets, at+int(int32(word<<8)>>13)*4)
		case word&0x7e000000 == 0x36000000: // tbz and tbnz
			written, s.Targets = 0, append(s.Targets, at+int(int32(word<<13)>>18)*4)
		default:
			return at
		}
		if written&s.watched != 0 {
			return at
		}
		last = at
	}
	return last
}

func (s *Skimmer) skimX86(code []byte, at, end int) int {
	last, is64, watched := at, s.arch == arch.X86_64, uint32(uint16(s.watched))
	for at < end {
		g := GlanceX86((*[SkimSlack]byte)(code[at:]), is64, WithOperands)
		if g.Kind == Unread || g.Uses&watched != 0 {
			return at
		}
		if g.Kind == Jumps || g.Kind == Branches {
			s.Targets = append(s.Targets, at+int(g.Len)+int(g.Offset))
		}
		if g.Kind != Idles {
			last = at
		}
		at += int(g.Len)
	}
	return last
}
