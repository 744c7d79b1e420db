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
	dict := b.census()
	shift := dict.pageShift()
	idBits := uint(bits.Len(uint(len(dict.used))))
	pages := pager{shift: shift, idBits: idBits, width: entryWidth(shift, idBits)}
	pages.entries = make([]byte, 0, dict.entries*pages.width+8)
	b.eachEntry(func(address uint64, id RulesID) { pages.add(address, dict.packedIDs[id]) })

	buf := make([]byte, headerSize, len(pages.index)+len(pages.entries)+32*len(dict.used)+512)
	buf = appendNumbers(appendImage(buf, &image), b.coveredBytes(image.Code))
	buf = appendNumbers(appendNumbers(buf, uint64(len(dict.rowsBySource))), dict.rowsBySource[:]...)
	buf = appendNumbers(buf, uint64(len(dict.used)))
	for _, s := range dict.used {
		buf = appendRules(buf, s)
	}
	buf = pages.appendTo(buf)
	copy(buf, magic)
	binary.LittleEndian.PutUint32(buf[4:], formatVersion)
	binary.LittleEndian.PutUint32(buf[8:], crc32.Checksum(buf[headerSize:], castagnoli))
	return Open(buf)
}

func entryWidth(shift, idBits uint) int { return int(shift+idBits+7) / 8 }

// eachEntry visits every address at which the rules change.
func (b *Builder) eachEntry(visit func(address uint64, id RulesID)) {
	var at uint64
	var current RulesID
	for _, r := range b.runs {
		if r.Start != at && current != 0 {
			visit(at, 0)
			current = 0
		}
		at = r.Start
		for _, s := range r.steps {
			if s.rules != current {
				visit(at, s.rules)
			}
			at, current = s.end, s.rules
		}
	}
	if current != 0 {
		visit(at, 0)
	}
}

type census struct {
	used         []*Rules // in the order of their first rows
	packedIDs    []RulesID
	rowsBySource [SourceSample]uint64
	entries      int
	spread       uint64 // the distances between entries, far ones counting as near
}

func (b *Builder) census() census {
	c := census{packedIDs: make([]RulesID, len(b.rules)+1)}
	rows := make([]uint64, len(b.rules)+1)
	var previous uint64
	b.eachEntry(func(address uint64, id RulesID) {
		if rows[id]++; rows[id] == 1 && id != 0 {
			c.used = append(c.used, b.Rules(id))
			c.packedIDs[id] = RulesID(len(c.used))
		}
		c.entries++
		c.spread += min(address-previous, 4096)
		previous = address
	})
	for i, s := range b.rules {
		if s.Source < SourceSample {
			c.rowsBySource[s.Source] += rows[i+1]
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

// pager lays out entries that come in order.
type pager struct {
	shift, idBits  uint
	width          int
	spans          []span
	index, entries []byte
	count          uint32
	page           uint64 // of the last entry, as address >> shift
}

func (p *pager) add(address uint64, id RulesID) {
	page := address >> p.shift
	if p.count == 0 || page-p.page > maxEmptyPages {
		p.spans = append(p.spans, span{firstPage: page})
		p.page = page - 1
	}
	for ; p.page != page; p.page++ {
		p.index = binary.LittleEndian.AppendUint32(p.index, p.count)
		p.spans[len(p.spans)-1].pages++
	}
	entry := (address-page<<p.shift)<<p.idBits | uint64(id)
	p.entries = binary.LittleEndian.AppendUint64(p.entries, entry)[:len(p.entries)+p.width]
	p.count++
}

func (p *pager) appendTo(buf []byte) []byte {
	buf = appendNumbers(buf, uint64(p.shift), uint64(p.idBits), uint64(len(p.spans)))
	for _, s := range p.spans {
		buf = appendNumbers(buf, s.firstPage, s.pages)
	}
	buf = append(appendNumbers(buf, uint64(len(p.index)/4), uint64(p.count)), p.index...)
	buf = append(binary.LittleEndian.AppendUint32(buf, p.count), p.entries...)
	return binary.LittleEndian.AppendUint64(buf, 0) // so that any entry can be read as 8 bytes
}
