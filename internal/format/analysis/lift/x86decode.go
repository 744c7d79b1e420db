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

// x86Memo remembers lifted instructions by their bytes. x86asm is slow, and
// most instructions of a program occur many times.
type x86Memo struct {
	// lengths holds the length last seen for an instruction's first three bytes.
	// A wrong one only misses: no instruction is the start of another.
	lengths [1 << 14]uint8
	entries [1 << 13]struct {
		code uint64
		insn Insn
		ops  [2]Op
	}
}

func hash(v uint64, bits uint) uint64 { return v * 0x9e3779b97f4a7c15 >> (64 - bits) }

func (x *x86) lift(code []byte, _ uint64) *Insn {
	if len(code) < 8 {
		return x.decode(code)
	}
	head := binary.LittleEndian.Uint64(code)
	if x.liftRelative(head) {
		return &x.Insn
	}
	length := &x.memo.lengths[hash(head&0xffffff, 14)]
	key := head &^ (^uint64(0) << (8 * *length))
	if e := &x.memo.entries[hash(key, 13)]; e.code == key && e.insn.Len == *length && *length > 0 {
		return &e.insn
	}
	in := x.decode(code)
	if in != nil && in.Len <= 8 && len(in.Ops) <= 2 {
		*length, key = in.Len, head&^(^uint64(0)<<(8*in.Len))
		e := &x.memo.entries[hash(key, 13)]
		e.code, e.insn = key, *in
		e.insn.Ops = append(e.ops[:0], in.Ops...)
	}
	return in
}

var x86Conds = [16]Cond{0x2: Below, 0x3: AtLeast, 0x4: Equal, 0x5: NotEqual, 0x6: AtMost, 0x7: Above}

// liftRelative handles direct calls and jumps, which are common and never alike.
func (x *x86) liftRelative(head uint64) bool {
	switch opcode := byte(head); {
	case opcode == 0xe8 || opcode == 0xe9:
		x.reset(5)
		x.Flow, x.Offset = Jump, 5+int64(int32(head>>8))
		if opcode == 0xe8 {
			x.Flow = Call
		}
	case opcode&0xf0 == 0x70:
		x.reset(2)
		x.Flow, x.Cond, x.Offset = Branch, x86Conds[opcode&15], 2+int64(int8(head>>8))
	case head&0xf0ff == 0x800f:
		x.reset(6)
		x.Flow, x.Cond, x.Offset = Branch, x86Conds[head>>8&15], 6+int64(int32(head>>16))
	default:
		return false
	}
	return true
}

func (x *x86) decode(code []byte) *Insn {
	if n, _ := x86Unknown(code, x.mode); n > 0 {
		x.reset(n)
		x.liftUnknown(code[:n])
		return &x.Insn
	}
	inst, err := x86asm.Decode(code, x.mode)
	if err != nil || inst.Op == 0 {
		return x.decodeADX(code)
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
	case last&0xf8 == 0xc8: // rdssp
		number := last & 7
		if len(code) == 5 {
			number |= code[1] & 1 << 3
		}
		x.clobber(x.regs[number])
	}
}

// decodeADX lifts adcx and adox as crc32, which has the same form and writes the same operand.
func (x *x86) decodeADX(code []byte) *Insn {
	at := bytes.Index(code[:min(len(code), 6)], []byte{0x0f, 0x38, 0xf6})
	if at < 1 || code[0] != 0x66 && code[0] != 0xf3 {
		return nil
	}
	var twin [15]byte
	n := copy(twin[:], code)
	twin[0], twin[at+2] = 0xf2, 0xf1
	return x.decode(twin[:n])
}
