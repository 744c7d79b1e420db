// Package ehabi decodes the unwind tables of the Exception Handling ABI for the
// Arm Architecture (EHABI32). The index, .ARM.exidx, has two words an entry:
//
//	| offset to the code | 1: cannot unwind                 |
//	                     | bit 31 set: a description        |
//	                     | offset to one, in .ARM.extab     |
//
// An offset has 31 bits and counts from its own word. A description is one of:
//
//	| 0x80 | op | op | op |                                          compact model 0
//	| 0x81 or 0x82 | words | op | op | op…                           models 1 and 2
//	| offset to a personality routine | words | op | op | op | op…   GNU and LLVM
//
// An entry lasts until the next, and linkers merge equal neighbours, so it may
// cover many functions. Its rules are true at calls, not in prologues or epilogues.
//
// So an entry that is out of order costs its neighbours too. One that restores every general register is a
// signal frame.
package ehabi

import (
	"context"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/format/builder"
)

// Area is bytes of the loaded image.
type Area struct {
	Name    string
	Address uint64
	Data    []byte
}

// Sections is what AddRows reads.
type Sections struct {
	Index, Table Area
	BigEndian    bool
	Code         []table.Range // in order and apart
}

const (
	entrySize  = 8
	cantUnwind = 1
	compactBit = 1 << 31
)

type decoder struct {
	*Sections
	out *builder.Builder
	// seen is keyed by an inline description, or by the offset of one in the table.
	seen    map[uint32]builder.RulesID
	opcodes []byte
}

// AddRows adds a row for each entry that can be unwound. The others say only that
// no exception may pass, as linkers do for all code that has no entry, so they are gaps.
func (s *Sections) AddRows(ctx context.Context, out *builder.Builder) error {
	d := decoder{Sections: s, out: out, seen: map[uint32]builder.RulesID{}}
	index, code := cursor.New(s.Index.Name, s.Index.Data, s.BigEndian), s.Code
	var open table.Range
	var rules builder.RulesID
	doubted := false
	for n := 0; index.Left() > 0; n++ {
		if n%4096 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		entry := index.Sub(entrySize)
		start := d.start(entry)
		why := d.misplaced(entry, start, open.Start)
		if why != "" {
			entry.Failf("the entry's address %#x %s", start, why)
		}
		if entry.Err() != nil {
			// Where the entry before ends is now unknown, so it goes too.
			out.Warn(entry.Err())
			rules, doubted = 0, why == aboveNext
			continue
		}
		out.Add(open.Start, min(open.End, start), rules)
		for len(code) > 0 && code[0].End <= start {
			code = code[1:]
		}
		if open, rules = (table.Range{Start: start}), 0; len(code) > 0 && code[0].Start <= start && !doubted {
			entry.Skip(4)
			open.End, rules = code[0].End, d.rules(entry)
		}
		doubted = false
	}
	out.Add(open.Start, open.End, rules)
	return nil
}

// follow returns the address that a word at an address points to.
func follow(word uint32, at uint64) uint64 { return uint64(uint32(at) + uint32(int32(word<<1)>>1)) }

func (d *decoder) start(entry cursor.Cursor) uint64 {
	at := d.Index.Address + uint64(entry.Offset())
	return follow(entry.U32(), at) &^ 1 // less the Thumb bit
}

// aboveNext may be the fault of either entry, so neither is used.
const aboveNext = "is above that of the next entry"

// misplaced says what is wrong with an entry's address, if anything.
func (d *decoder) misplaced(entry cursor.Cursor, start, previous uint64) string {
	rest := cursor.New(d.Index.Name, d.Index.Data, d.BigEndian)
	next := rest.At(uint64(entry.Offset()) + entrySize)
	switch {
	case entry.U32()&compactBit != 0:
		return "has bit 31 set"
	case start < previous:
		return "is below that of the entry before"
	case next.Left() >= entrySize && previous < d.start(next) && d.start(next) < start:
		return aboveNext
	}
	return ""
}

// rules reads an entry's second word.
func (d *decoder) rules(entry cursor.Cursor) builder.RulesID {
	description := entry
	key := entry.U32()
	if key == cantUnwind {
		return 0
	}
	if key&compactBit == 0 {
		address := follow(key, d.Index.Address+uint64(description.Offset()))
		offset := address - d.Table.Address
		if offset >= min(uint64(len(d.Table.Data)), compactBit) {
			description.Failf("the entry points to %#x, outside %s", address, d.Table.Name)
			d.out.Warn(description.Err())
			return 0
		}
		whole := cursor.New(d.Table.Name, d.Table.Data, d.BigEndian)
		key, description = uint32(offset), whole.At(offset)
	}
	id, ok := d.seen[key]
	if !ok {
		if rules := d.describe(&description); rules != nil {
			id = d.out.Intern(rules)
		}
		d.out.Warn(description.Err())
		d.seen[key] = id
	}
	return id
}

// describe runs a description. It returns nil if that fails, or refuses to unwind.
func (d *decoder) describe(c *cursor.Cursor) *table.Rules {
	words := *c
	word, count, extra := words.U32(), 3, uint32(0)
	switch model := word >> 24; {
	case word&compactBit == 0:
		// The ABI leaves the rest to the routine, but those of GCC, LLVM and Rust all start so.
		word = words.U32()
		extra = word >> 24
	case model == 0x81, model == 0x82:
		count, extra = 2, word>>16&0xff
	case model != 0x80:
		c.Unsupportedf("compact model %d", model&0x7f)
		return nil
	}
	d.opcodes = appendOpcodes(d.opcodes[:0], word, count)
	for range words.Count(uint64(extra), 4) {
		d.opcodes = appendOpcodes(d.opcodes, words.U32(), 4)
	}
	if c.Abort(words.Err()); c.Err() != nil {
		return nil
	}
	return run(d.opcodes, c)
}

// appendOpcodes takes the low bytes of a word, from the top down.
func appendOpcodes(opcodes []byte, word uint32, count int) []byte {
	for count--; count >= 0; count-- {
		opcodes = append(opcodes, byte(word>>(8*count)))
	}
	return opcodes
}
