package pdata

import (
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// The values of the field CR.
const (
	crUnchained = iota
	crSavesLR
	crSignedChain
	crChain
)

// packed is an entry's word that stands for a canonical prolog and epilog:
//
//	| form:2 length:11 RegF:3 RegI:4 H:1 CR:2 frame size:9 |
type packed struct {
	integers, floats int64 // how many are saved, from x19 and d8 up
	homes            bool  // x0 to x7 are stored above them
	cr               uint64
	frameSize        int64
}

func (d *decoder) expandPacked(l *layout, word uint32) error {
	form := field(word, 0, 2)
	if form > formPackedFragment {
		return fmt.Errorf("%w: an entry of form %d", table.ErrUnsupported, form)
	}
	l.size = instructionSize * field(word, 2, 11)
	p := packed{
		floats: int64(field(word, 13, 3)), integers: int64(field(word, 16, 4)), homes: field(word, 20, 1) != 0,
		cr: field(word, 21, 2), frameSize: 16 * int64(field(word, 23, 9)),
	}
	if p.floats > 0 {
		p.floats++
	}
	codes, ok := p.prolog()
	if !ok {
		return fmt.Errorf("%w: the packed frame %#08x cannot hold what it saves", table.ErrCorrupt, word)
	}
	slices.Reverse(codes)
	prolog := d.undoSequence(codes)
	if form == formPackedFragment {
		l.arrange(prolog[:1], nil)
		return nil
	}
	// The epilog neither takes SP from FP nor loads the arguments.
	epilog := slices.DeleteFunc(codes, func(code arm64Code) bool { return code.kind == setFP || code == arm64Code{} })
	l.arrange(prolog, []scope{lastEpilog(l, d.undoSequence(epilog))})
	return nil
}

// prolog returns the codes in the order of their instructions, by the steps in "Packed unwind data".
func (p packed) prolog() (codes []arm64Code, ok bool) {
	const maxIntegers, homeSize, maxPairOffset, maxAlloc = 10, 64, 512, 4080
	var integers, floats []arch.Reg
	for i := range p.integers {
		integers = append(integers, x19+arch.Reg(i))
	}
	if p.cr == crSavesLR {
		integers = append(integers, x30)
	}
	for i := range p.floats {
		floats = append(floats, d8+arch.Reg(i))
	}
	saveSize := 8 * int64(len(integers)+len(floats))
	// With no save to make room for them, the arguments are stored after the prolog.
	homes := p.homes && saveSize > 0
	if homes {
		saveSize += homeSize
	}
	saveSize = (saveSize + 15) &^ 15
	localSize, chained := p.frameSize-saveSize, p.cr >= crSignedChain
	if p.integers > maxIntegers || localSize < 0 || chained && localSize == 0 {
		return nil, false
	}

	if p.cr == crSignedChain {
		codes = append(codes, arm64Code{kind: signLR})
	}
	var offset int64
	for _, bank := range [][]arch.Reg{integers, floats} {
		for regs := range slices.Chunk(bank, 2) {
			switch {
			case offset > 0:
				codes = append(codes, save(offset, regs...))
			case len(regs) == 2 && regs[1] == x30: // no code both lowers SP and saves such a pair
				codes = append(codes, alloc(saveSize), save(0, regs...))
			default:
				codes = append(codes, save(-saveSize, regs...))
			}
			offset += 8 * int64(len(regs))
		}
	}
	if homes {
		codes = append(codes, make([]arm64Code, homeSize/16)...)
	}
	if chained && localSize <= maxPairOffset {
		return append(codes, save(-localSize, x29, x30), arm64Code{kind: setFP}), true
	}
	if localSize > maxAlloc {
		codes, localSize = append(codes, alloc(maxAlloc)), localSize-maxAlloc
	}
	if localSize > 0 {
		codes = append(codes, alloc(localSize))
	}
	if chained {
		codes = append(codes, save(0, x29, x30), arm64Code{kind: setFP})
	}
	return codes, true
}
