package table

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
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
	pages.entries = make([]byte, dict.entries*pages.width+8) // so that any entry can be written and read as 8 bytes
	pages.index = make([]byte, 0, dict.entries/2+64)
	for entries := range b.entries() {
		pages.add(entries, dict.packedIDs)
	}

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

// An entry is an address at which the rules change.
type entry struct {
	address uint64
	rules   RulesID
}

// entries yields them all in order, a thousand or so at a time: a call for each would cost more than its use.
func (b *Builder) entries() iter.Seq[[]entry] {
	const enough = 1024
	return func(yield func([]entry) bool) {
		var batch []entry
		var current RulesID
		for i, r := range b.runs {
			for _, s := range r.steps {
				if s.rules != current {
					batch, current = append(batch, entry{r.Start + uint64(s.start), s.rules}), s.rules
				}
			}
			last := i+1 == len(b.runs)
			if last || b.runs[i+1].Start != r.End {
				batch, current = append(batch, entry{r.End, 0}), 0
			}
			if last || len(batch) >= enough {
				if !yield(batch) {
					return
				}
				batch = batch[:0]
			}
		}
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
	for entries := range b.entries() {
		c.entries += len(entries)
		for _, e := range entries {
			if rows[e.rules]++; rows[e.rules] == 1 && e.rules != 0 {
				c.used = append(c.used, b.Rules(e.rules))
				c.packedIDs[e.rules] = RulesID(len(c.used))
			}
			c.spread += min(e.address-previous, 4096)
			previous = e.address
		}
	}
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

func (p *pager) add(entries []entry, packedIDs []RulesID) {
	shift, idBits, count := p.shift&63, p.idBits&63, p.count
	for _, e := range entries {
		page := e.address >> shift
		if page != p.page || count == 0 {
			p.turnTo(page, count)
		}
		// The next entry overwrites the bytes that this one does not need.
		binary.LittleEndian.PutUint64(p.entries[int(count)*p.width:], (e.address-page<<shift)<<idBits|uint64(packedIDs[e.rules]))
		count++
	}
	p.count = count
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
	return append(binary.LittleEndian.AppendUint32(buf, p.count), p.entries...)
}
