package analysis

import (
	"iter"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
)

// A large program has tens of millions of claimed pieces, so a region keeps each in 8 bytes:
//
//	| start in the bucket (12 bits) | size less 1 (8) | rules (20) | owner (24) |
type packedPiece uint64

const (
	bucketSize = 1 << 12
	// No piece crosses a multiple of this, counted from the start of its region.
	longestPiece = 1 << 8
	maxRulesID   = 1<<20 - 1
	maxOwnerID   = 1<<24 - 1
)

func (c packedPiece) start() uint64   { return uint64(c >> 52) }
func (c packedPiece) end() uint64     { return c.start() + uint64(c>>44)%longestPiece + 1 }
func (c packedPiece) rulesID() uint32 { return uint32(c>>24) & maxRulesID }

// bucket has the pieces of some addresses, in order.
type bucket struct {
	pieces []packedPiece
	// hidden says that some of them do not have markClaimed yet.
	hidden bool
}

// find returns an address's bucket, where that starts, and the index of its first piece that ends after the address.
func (r *region) find(address uint64) (b *bucket, base uint64, i int) {
	offset := (address - r.Start) % bucketSize
	b, base = &r.buckets[(address-r.Start)/bucketSize], address-offset
	n := len(b.pieces)
	if n == 0 || b.pieces[n-1].end() <= offset {
		return b, base, n
	}
	i, _ = slices.BinarySearch(b.pieces, packedPiece(offset<<52))
	if i > 0 && b.pieces[i-1].end() > offset {
		i--
	}
	return b, base, i
}

func (r *region) pack(c piece, base uint64) packedPiece {
	return packedPiece((c.start-base)<<52 | (c.end-c.start-1)<<44 | uint64(r.catalog.rulesID(c.rules))<<24 | uint64(c.owner))
}

func (r *region) unpack(c packedPiece, base uint64) piece {
	return piece{base + c.start(), base + c.end(), r.catalog.rules[c.rulesID()], ownerID(c & maxOwnerID)}
}

// pieceAt returns the piece at an address that is claimed.
func (r *region) pieceAt(address uint64) piece {
	b, base, i := r.find(address)
	return r.unpack(b.pieces[i], base)
}

// nextPiece returns the piece at an address, hidden or not. If there is none, it
// returns false, and a piece without rules that is as long as one there can be.
func (r *region) nextPiece(address uint64) (piece, bool) {
	b, base, i := r.find(address)
	end := min(r.End, address+longestPiece-(address-r.Start)%longestPiece)
	if i < len(b.pieces) {
		next := r.unpack(b.pieces[i], base)
		if next.start <= address {
			return next, true
		}
		end = min(end, next.start)
	}
	return piece{start: address, end: end}, false
}

// put stores a piece that lies within one from nextPiece. What it leaves of an old piece stays.
func (r *region) put(ours piece) {
	b, base, i := r.find(ours.start)
	if i == len(b.pieces) || base+b.pieces[i].start() >= ours.end {
		r.insert(b, i, r.pack(ours, base))
		return
	}
	old := r.unpack(b.pieces[i], base)
	b.pieces[i] = r.pack(ours, base)
	if old.end > ours.end {
		r.insert(b, i+1, r.pack(piece{ours.end, old.end, old.rules, old.owner}, base))
	}
	if old.start < ours.start {
		r.insert(b, i, r.pack(piece{old.start, ours.start, old.rules, old.owner}, base))
	}
}

func (r *region) insert(b *bucket, i int, c packedPiece) {
	r.catalog.memory.spend(pieceBytes)
	if n := len(b.pieces); n == cap(b.pieces) { // Doubling would leave a quarter of the memory unused.
		b.pieces = append(slices.Grow([]packedPiece(nil), n+n/8+32), b.pieces...)
	}
	b.pieces = slices.Insert(b.pieces, i, c)
	b.hidden = true
}

// reveal gives markClaimed to every piece.
func (r *region) reveal() {
	for i := range r.buckets {
		b, base := &r.buckets[i], r.Start+uint64(i)*bucketSize
		if !b.hidden {
			continue
		}
		b.hidden = false
		for _, c := range b.pieces {
			r.markClaimed(base+c.start(), base+c.end())
		}
	}
}

// pieces yields the claimed pieces, in order.
func (r *region) pieces() iter.Seq[piece] { return r.piecesUntil(func(*bucket) {}) }

// takePieces is pieces for the last use of them. It frees their memory as it goes.
func (r *region) takePieces() iter.Seq[piece] {
	return r.piecesUntil(func(b *bucket) { b.pieces = nil })
}

func (r *region) piecesUntil(done func(*bucket)) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		for i := range r.buckets {
			for _, c := range r.buckets[i].pieces {
				if !yield(r.unpack(c, r.Start+uint64(i)*bucketSize)) {
					return
				}
			}
			done(&r.buckets[i])
		}
	}
}

// catalog has the rules and the functions that packed pieces refer to by number.
type catalog struct {
	memory *budget

	rules    []*table.Rules // by ID; the first is nil
	ids      map[*table.Rules]uint32
	interned builder.Builder
	// recent spares interning the same rules of a flow again. It is small, since it keeps them alive.
	recent map[*table.Rules]uint32

	owners []owner
	frames map[functionFrames]*function
}

// ownerID names a function that has claimed code.
type ownerID uint32

// owner is a function as it is kept. Most have the same frames as many others.
type owner struct {
	frames *function // without its end
	end    uint64
}

type functionFrames struct {
	body, dispatch frame
	dispatchesBare bool
}

func newCatalog(memory *budget) *catalog {
	return &catalog{
		memory: memory, rules: []*table.Rules{nil}, ids: map[*table.Rules]uint32{nil: 0},
		recent: map[*table.Rules]uint32{}, frames: map[functionFrames]*function{},
		owners: []owner{{frames: &function{}}},
	}
}

// rulesID gives equal derived rules one ID. Stated ones keep their identity.
func (c *catalog) rulesID(rules *table.Rules) uint32 {
	const mostRecent = 4096
	id, ok := c.recent[rules]
	if ok {
		return id
	}
	kept := rules
	if rules != nil && rules != undecided && rules.Source == table.SourceAnalysis {
		kept = c.interned.Rules(c.interned.Intern(rules))
	}
	id, ok = c.ids[kept]
	if !ok && (kept == c.interned.Rules(0) || len(c.rules) > maxRulesID) {
		c.memory.exhaust()
	} else if !ok {
		id = uint32(len(c.rules))
		c.rules, c.ids[kept] = append(c.rules, kept), id
	}
	if len(c.recent) == mostRecent {
		clear(c.recent)
	}
	c.recent[rules] = id
	return id
}

// kept returns the catalog's own copy of some rules.
func (c *catalog) kept(rules *table.Rules) *table.Rules {
	id := c.rulesID(rules)
	return c.rules[id]
}

func (c *catalog) keptFrame(f frame) frame { return frame{c.kept(f.rules), f.sp} }

func (c *catalog) addOwner(fn *function) ownerID {
	if len(c.owners) > maxOwnerID {
		c.memory.exhaust()
		return 0
	}
	key := functionFrames{c.keptFrame(fn.body), c.keptFrame(fn.dispatch), fn.dispatchesBare}
	frames := c.frames[key]
	if frames == nil || len(fn.guests) > 0 {
		c.memory.spend(functionBytes + guestBytes*len(fn.guests))
		frames = &function{body: key.body, dispatch: key.dispatch, dispatchesBare: key.dispatchesBare}
		for _, g := range fn.guests {
			frames.guests = append(frames.guests, guest{g.Range, c.keptFrame(g.body)})
		}
		if len(fn.guests) == 0 {
			c.frames[key] = frames
		}
	}
	c.memory.spend(ownerBytes)
	c.owners = append(c.owners, owner{frames, fn.end})
	return ownerID(len(c.owners) - 1)
}

func (c *catalog) function(id ownerID) function {
	fn := *c.owners[id].frames
	fn.end = c.owners[id].end
	return fn
}
