package table

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// A packed table is a sorted list of entries. Each says that from its address
// on some rules hold, or none. Numbers are little-endian.
//
//	| "UWTB" | version (4) | CRC-32C of the rest (4) |
//	| image | covered bytes | rows of each source | dictionary of rules |
//	| page shift | ID bits | spans | page count | entry count |
//	| first entry of each page, then the entry count (4 each) |
//	| entries: offset in the page << ID bits | rules ID | 8 zero bytes |
//
// The second and third lines are variable-length records (encoding.go). A span
// is a stretch of the address space cut into equal pages of about ten entries,
// so a look-up costs one read in the page index and one among the entries. An
// entry takes as many whole bytes as its two fields need, usually 3.
const (
	magic         = "UWTB"
	formatVersion = 1
	headerSize    = 12
	// More empty pages than this end a span, which keeps the index in
	// proportion to the entries however far apart they lie.
	maxEmptyPages = 16
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Pack makes the table. Equal rows give equal bytes, however they were added.
// It fails only if a decoder made rules that are not valid.
func (b *Builder) Pack(image Image) (*Table, error) {
	b.settle()
	parts := b.split()
	inParallel(parts, (*part).count)
	dict := b.census(parts)
	pages := pager{shift: dict.pageShift(), idBits: uint(bits.Len(uint(len(dict.used))))}
	inParallel(parts, func(p *part) { p.write(pages.shift, pages.idBits, dict.packedIDs) })
	pages.indexAll(parts)

	buf := make([]byte, headerSize, len(pages.index)+dict.entries*entryWidth(pages.shift, pages.idBits)+32*len(dict.used)+512)
	buf = appendNumbers(appendImage(buf, &image), b.coveredBytes(image.Code))
	buf = appendNumbers(appendNumbers(buf, uint64(len(dict.rowsBySource))), dict.rowsBySource[:]...)
	buf = appendNumbers(buf, uint64(len(dict.used)))
	for _, s := range dict.used {
		buf = appendRules(buf, s)
	}
	buf = pages.appendTo(buf)
	for _, p := range parts {
		buf = append(buf, p.packed...)
	}
	buf = append(buf, make([]byte, 8)...) // so that any entry can be read as 8 bytes
	copy(buf, magic)
	binary.LittleEndian.PutUint32(buf[4:], formatVersion)
	binary.LittleEndian.PutUint32(buf[8:], crc32.Checksum(buf[headerSize:], castagnoli))
	return Open(buf)
}

func entryWidth(shift, idBits uint) int { return int(shift+idBits+7) / 8 }

type census struct {
	used         []*Rules // in the order of their first rows
	packedIDs    []RulesID
	rowsBySource [SourceSample]uint64
	entries      int
	spread       uint64 // the distances between entries, far ones counting as near
}

func (b *Builder) census(parts []part) census {
	c := census{packedIDs: make([]RulesID, len(b.rules)+1)}
	for _, p := range parts {
		c.entries, c.spread = c.entries+p.entries, c.spread+p.spread
		for _, id := range p.used {
			s := b.Rules(id)
			if c.packedIDs[id] == 0 {
				c.used = append(c.used, s)
				c.packedIDs[id] = RulesID(len(c.used))
			}
			if s.Source < SourceSample {
				c.rowsBySource[s.Source] += uint64(p.uses[id])
			}
		}
	}
	return c
}

func (c *census) pageShift() uint {
	return uint(max(bits.Len64(8*c.spread/uint64(max(c.entries, 1))), 6))
}

func (b *Builder) coveredBytes(code []Range) (covered uint64) {
	for _, r := range code {
		covered += r.End - r.Start
		for gap := range b.Gaps(r) {
			covered -= gap.End - gap.Start
		}
	}
	return covered
}

// pager makes the page index.
type pager struct {
	shift, idBits uint
	spans         []span
	index         []byte
	count         uint32 // of the entries
	page          uint64 // of the last entry, as address >> shift
}

func (p *pager) indexAll(parts []part) {
	p.index = make([]byte, 0, 5*len(parts)*len(parts[0].turns))
	for _, part := range parts {
		for _, t := range part.turns {
			if first := p.count + t.first; t.page != p.page || first == 0 {
				p.turnTo(t.page, first)
			}
		}
		p.count += uint32(part.entries)
	}
}

// turnTo indexes the pages up to the one that starts with entry number first.
func (p *pager) turnTo(page uint64, first uint32) {
	if first == 0 || page-p.page > maxEmptyPages {
		p.spans = append(p.spans, span{firstPage: page})
		p.page = page - 1
	}
	p.spans[len(p.spans)-1].pages += page - p.page
	for ; p.page != page; p.page++ {
		p.index = binary.LittleEndian.AppendUint32(p.index, first)
	}
}

func (p *pager) appendTo(buf []byte) []byte {
	buf = appendNumbers(buf, uint64(p.shift), uint64(p.idBits), uint64(len(p.spans)))
	for _, s := range p.spans {
		buf = appendNumbers(buf, s.firstPage, s.pages)
	}
	buf = append(appendNumbers(buf, uint64(len(p.index)/4), uint64(p.count)), p.index...)
	return binary.LittleEndian.AppendUint32(buf, p.count)
}
