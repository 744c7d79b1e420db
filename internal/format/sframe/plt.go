package sframe

import (
	"bytes"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

// GNU ld writes the descriptors of x86-64's PLTs from templates, and some are
// the wrong ones (testdata/sframe has each):
//
//   - 2.44 to 2.46 give .plt.got a CFA of rsp+16, though it pushes nothing.
//   - 2.40 puts the push of an IBT .plt entry where it is in a plain one.
//   - 2.40 gives the first entry of .plt.sec the rows of a PLT's header, and
//     runs the other entries' descriptor into the next section.
//
// A stub is only a few fixed instructions, so its rows are taken from those.

const stubSize = 16

var (
	endbr64      = []byte{0xf3, 0x0f, 0x1e, 0xfa}
	bndPrefix    = []byte{0xf2}
	jumpIndirect = []byte{0xff, 0x25} // jmp *disp32(%rip)
	pushConstant = []byte{0x68}       // push $imm32
)

// addStubs adds the rows of f if it is a run of PLT stubs, and reports whether it is.
func (d *decoder) addStubs(c *cursor.Cursor, f *function) (bool, error) {
	if d.Arch != arch.X86_64 || f.Start%8 != 0 || !f.repeats && !d.hasHeaderRows(f) {
		return false, nil
	}
	first, err := d.Read(f.Start, stubSize)
	if _, ok := stubPush(first); !ok {
		return false, err
	}
	if !d.spend(c, (f.End-f.Start)/stubSize) {
		return true, nil
	}
	code, err := d.Read(f.Start, f.End-f.Start)
	for at := 0; at < len(code); at += stubSize {
		stub, start := code[at:min(at+stubSize, len(code))], f.Start+uint64(at)
		pushed, ok := stubPush(stub)
		if !ok || pushed > 0 && start%stubSize != 0 {
			break
		}
		cfa := table.ValueOf(d.Arch.SP, 8)
		if pushed > 0 {
			cfa = table.Rule{Kind: table.PLT, Offset: int64(pushed)}
		}
		d.out.Add(start, start+uint64(len(stub)), d.intern(cfa, table.SavedAt(arch.CFA, -8), table.ValueOf(d.Arch.FP, 0), 0))
	}
	return true, err
}

// hasHeaderRows reports whether f is described as a PLT's header, which is
// entered with one word pushed and pushes another.
func (d *decoder) hasHeaderRows(f *function) bool {
	return f.End-f.Start == stubSize && len(d.rows) == 2 && d.rows[1].start == 6 &&
		d.out.Rules(d.rows[0].rules).CFA == table.ValueOf(d.Arch.SP, 16) &&
		d.out.Rules(d.rows[1].rules).CFA == table.ValueOf(d.Arch.SP, 24)
}

// stubPush returns the offset at which a stub's push ends, or 0 if it only jumps.
func stubPush(stub []byte) (end int, ok bool) {
	const operand = 4
	rest := bytes.TrimPrefix(bytes.TrimPrefix(stub, endbr64), bndPrefix)
	if after, jumps := bytes.CutPrefix(rest, jumpIndirect); jumps && len(after) >= operand {
		rest, ok = after[operand:], true
	}
	if after, pushes := bytes.CutPrefix(rest, pushConstant); pushes && len(after) > operand {
		return len(stub) - len(after) + operand, true
	}
	return 0, ok
}
