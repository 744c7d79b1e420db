package lift

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/arch/x86/x86asm"
)

func x86ISA(mode int) *ISA {
	return &ISA{
		Align:     1,
		NewLifter: func() Lifter { return newX86(mode).lift },
		Disassemble: func(code []byte, pc uint64) string {
			if _, name := x86Unknown(code, mode); name != "" {
				return name
			}
			inst, err := x86asm.Decode(code, mode)
			if err != nil {
				return "(bad)"
			}
			return x86asm.GNUSyntax(inst, pc, nil)
		},
	}
}

func (x *x86) lift(code []byte, _ uint64) *Insn {
	window := &x.tail
	if len(code) >= len(x.tail) {
		window = (*[len(x.tail)]byte)(code)
	} else {
		copy(x.tail[:], code)
	}
	if x.liftCommon(window) && int(x.Len) <= len(code) {
		return &x.Insn
	}
	x.decoded++
	if x.decoded == x86SeenAfter {
		x.seen = new([1 << x86SeenBits]x86Seen)
	}
	if len(code) < len(x.tail) || x.seen == nil {
		return x.decode(code)
	}
	// No instruction is the start of another, so equal bytes settle it.
	seen := &x.seen[binary.LittleEndian.Uint32(code)*0x9e3779b1>>(32-x86SeenBits)]
	if n := seen.insn.Len; n > 0 && bytes.Equal(seen.code[:n], code[:n]) {
		return &seen.insn
	}
	in := x.decode(code)
	if in != nil {
		ops := seen.insn.Ops[:0]
		seen.code, seen.insn = *window, *in
		ops = append(ops, in.Ops...)
		seen.insn.Ops = ops
	}
	return in
}

// Many lifters read too little to repay the memory of a cache.
const x86SeenBits, x86SeenAfter = 11, 128

// x86Seen is an instruction that x86asm has decoded, kept because the next pass meets it again.
type x86Seen struct {
	code [x86MaxLength + 1]byte
	insn Insn
}

func (x *x86) decode(code []byte) *Insn {
	if x.liftVector(code) {
		return &x.Insn
	}
	if n, _ := x86Unknown(code, x.mode); n > 0 {
		x.reset(n)
		x.liftUnknown(code[:n])
		return &x.Insn
	}
	inst, err := x86asm.Decode(code, x.mode)
	if err != nil || inst.Op == 0 {
		if x.liftLegacyVector(code) {
			return &x.Insn
		}
		return nil
	}
	x.reset(inst.Len)
	if !x.translate(&inst) {
		return nil
	}
	return &x.Insn
}

// x86Unknown recognises instructions that x86asm refuses or gives a wrong length.
func x86Unknown(code []byte, mode int) (length int, name string) {
	has := func(prefix ...byte) bool { return bytes.HasPrefix(code, prefix) }
	switch {
	case len(code) < 3:
	case has(0xc5) && code[1]&0xfb == 0xf8 && code[2] == 0x77:
		return 3, "vzeroupper"
	case has(0x0f, 0x01) && code[2]&0xfe == 0xee:
		return 3, "pkru"
	case has(0x0f, 0xc7) && code[2] >= 0xf8:
		return 3, "rdseed"
	case mode == 64 && code[0]&0xf0 == 0x40 && len(code) > 3 && code[1] == 0x0f && code[2] == 0xc7 && code[3] >= 0xf8:
		return 4, "rdseed"
	case has(0x0f, 0x01, 0xe8):
		return 3, "serialize"
	case has(0xf3, 0x0f, 0x1e, 0xfa), has(0xf3, 0x0f, 0x1e, 0xfb):
		return 4, "endbr"
	case has(0xf3):
		at := 1
		if mode == 64 && code[1]&0xf0 == 0x40 {
			at++
		}
		if rest := code[at:]; len(rest) >= 3 && rest[0] == 0x0f {
			if rest[1] == 0x1e && rest[2]&0xf8 == 0xc8 {
				return at + 3, "rdssp"
			}
			if rest[1] == 0xc7 && rest[2] >= 0xf8 {
				return at + 3, "rdpid"
			}
			if rest[1] == 0xae && rest[2]&0xf8 == 0xe8 {
				return at + 3, "incssp"
			}
		}
	}
	return 0, ""
}

func (x *x86) liftUnknown(code []byte) {
	switch last := code[len(code)-1]; {
	case last == 0xee && code[0] == 0x0f: // rdpkru
		x.clobber(x.regs[ax], x.regs[dx])
	case last&0xf8 == 0xc8, code[len(code)-2] == 0xc7: // rdssp; rdseed, rdpid
		number := last & 7
		if at := len(code) - 4; at >= 0 && code[at]&0xf1 == 0x40|rexB {
			number += 8
		}
		x.clobber(x.regs[number])
	}
}
