package dwarfcfi

import (
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/format/builder"
)

// decoder decodes one batch of FDEs.
type decoder struct {
	*Section
	section cursor.Cursor
	index   *index
	cies    map[uint64]*cie
	last    *cie
	states  *states
	out     *builder.Builder
	rows    []row          // of the FDE at hand, held back until all of it has been read
	steps   []builder.Step // likewise, of a plain one
	saved   []state        // by DW_CFA_remember_state
}

type row struct {
	end   uint64
	rules builder.RulesID
}

func newDecoder(s *Section, x *index, out *builder.Builder, bytes int) *decoder {
	return &decoder{
		Section: s, section: cursor.New(s.Name, s.Data, s.BigEndian), index: x,
		cies: map[uint64]*cie{}, states: newStates(s, out, bytes), out: out,
	}
}

type cie struct {
	offset                   uint64
	err                      error
	addressSize, segmentSize int
	codeFactor               uint64
	dataFactor               int64
	sizedAugmentation        bool
	pointerEncoding          byte
	initial                  state
	weight                   int // of its rules
	plain, isSignal          bool
}

// body returns the entry at offset, which scan has checked, from after its mark or pointer.
func (d *decoder) body(offset uint64) (header, cursor.Cursor) {
	h, _ := d.header(offset)
	c := d.section.At(h.body)
	return h, c.Sub(h.end - h.body)
}

func knownVersion(v byte) bool { return v == 1 || v == 3 || v == 4 }

func (d *decoder) readCIE(offset uint64) *cie {
	_, c := d.body(offset)
	e := &cie{offset: offset, addressSize: d.AddressSize}
	version := c.U8()
	if !knownVersion(version) {
		c.Unsupportedf("CIE version %d", version)
	}
	augmentation := c.CString()
	if rest, ok := strings.CutPrefix(augmentation, "eh"); ok { // GCC 2: a pointer to exception tables
		augmentation = rest
		c.Skip(uint64(e.addressSize))
	}
	if version == 4 {
		e.addressSize, e.segmentSize = int(c.U8()), int(c.U8())
		if e.addressSize != 4 && e.addressSize != 8 {
			c.Unsupportedf("addresses of %d bytes", e.addressSize)
		}
	}
	e.codeFactor, e.dataFactor = c.ULEB(), c.SLEB()
	var returnColumn arch.Reg
	if version == 1 {
		returnColumn = arch.Reg(c.U8())
	} else {
		returnColumn = readReg(&c)
	}
	flags := d.readAugmentation(&c, e, augmentation)
	e.isSignal = flags&table.Signal != 0
	e.initial = state{regs: d.states.blank(returnColumn, flags)}
	e.initial = d.run(&c, e, table.Range{})
	e.err, e.weight = c.Err(), weight(d.states.sets.Rules(e.initial.regs))
	e.plain = d.isPlain(e)
	return e
}

func (d *decoder) readAugmentation(c *cursor.Cursor, e *cie, augmentation string) (flags table.Flags) {
	letters, sized := strings.CutPrefix(augmentation, "z")
	var data cursor.Cursor
	if e.sizedAugmentation = sized; sized {
		data = c.Sub(c.ULEB())
	} else if letters == "armcc+" { // Arm's compiler, when it keeps to the standard
		return 0
	}
	for i, letter := range []byte(letters) {
		switch {
		case letter == 'S':
			flags |= table.Signal
		case letter == 'B' || letter == 'G': // arm64: the B key, and tagged stack memory
		case letter == 'L' && sized:
			data.U8()
		case letter == 'P' && sized:
			d.readEncoded(&data, data.U8(), e.addressSize)
		case letter == 'R' && sized:
			e.pointerEncoding = data.U8()
		case sized && !strings.Contains(letters[i:], "R"): // the length lets us skip the rest
			if strings.Contains(letters[i:], "S") {
				flags |= table.Signal
			}
			c.Abort(data.Err())
			return flags
		default:
			c.Unsupportedf("augmentation %.16q", augmentation)
			return flags
		}
	}
	c.Abort(data.Err())
	return flags
}

func (d *decoder) decodeFDE(offset uint64) error {
	if d.decodePlain(offset) {
		return nil
	}
	code, program := d.readFDE(offset)
	if program.Err() != nil || code.Start == code.End {
		return program.Err()
	}
	d.run(&program, d.last, code)
	if program.Err() != nil {
		return program.Err()
	}
	d.out.StartFunction()
	d.out.Reserve(len(d.rows))
	start := code.Start
	for _, r := range d.rows {
		d.out.Add(start, r.end, r.rules)
		start = r.end
	}
	return nil
}

// readFDE returns an FDE's code, which is empty if the entry is of no use, and its
// instructions, which hold any failure. It leaves the entry's CIE in d.last.
func (d *decoder) readFDE(offset uint64) (table.Range, cursor.Cursor) {
	h, c := d.body(offset)
	if d.last == nil || d.last.offset != h.cie {
		if !d.index.cies[h.cie] {
			c = d.section.At(offset)
			c.Failf("the FDE points to %#x, where there is no CIE", h.cie)
			return table.Range{}, c
		}
		if d.last = d.cies[h.cie]; d.last == nil {
			d.last = d.readCIE(h.cie)
			d.cies[h.cie] = d.last
			d.out.Warn(d.last.err)
		}
	}
	e := d.last
	if e.err != nil {
		return table.Range{}, c // reported once, for the CIE
	}

	c.Skip(uint64(e.segmentSize))
	start := d.readPointer(&c, e, 0)
	size := d.readEncoded(&c, e.pointerEncoding&formatBits, e.addressSize)
	if e.sizedAugmentation {
		c.Skip(c.ULEB())
	}
	if d.Arch == arch.ARM {
		start &^= 1 // the Thumb bit, which comes with a function's symbol
	}
	code := table.Range{Start: start, End: start + size}
	// Linkers mark the FDEs of dropped code with a start of 0, -1 or -2.
	if c.Err() != nil || size == 0 || start >= addressMask(e.addressSize)-1 || d.Discarded != nil && d.Discarded(code) {
		return table.Range{}, c
	}
	if size > addressMask(e.addressSize)-start {
		c.Failf("a function at %#x of %#x bytes runs past the last address", start, size)
	} else if d.CodeEnd != 0 && code.End > d.CodeEnd { // it would overlap, and so cost, every function after it
		c.Failf("a function at %#x of %#x bytes runs past the end of the code", start, size)
	}
	return code, c
}
