package symbols

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"sync/atomic"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
)

// packer numbers anew the texts, functions and calls that rows lead to. The rest
// lost to a better source.
type packer struct {
	*builder
	newTexts, newCalls []uint32 // by the builder's numbers; 0 until needed
	newFunctions       *scratch.Map[function, uint32]

	kept                   []keptText // in their new order
	functionList, callList []byte
}

type keptText struct {
	id        uint32 // the builder's
	demangled uint32 // the builder's number of it, or 0 if that is this text
	isName    bool
}

func (p *packer) keepText(id uint32) uint32 {
	if id != 0 && p.newTexts[id] == 0 {
		p.newTexts[id] = uint32(len(p.kept))
		p.kept = scratch.Append(p.space, p.kept, keptText{id: id})
	}
	return p.newTexts[id]
}

func (p *packer) keepName(id uint32) uint32 {
	kept := p.keepText(id)
	p.kept[kept].isName = true
	return kept
}

func (p *packer) keepFunction(f function) uint32 {
	id, known := p.newFunctions.Find(f)
	if !known {
		id = uint32(p.newFunctions.Len())
		p.newFunctions.Set(f, id)
		p.functionList = scratch.Grow(p.space, p.functionList, functionSize)
		p.functionList = le.AppendUint32(le.AppendUint64(p.functionList, f.start), p.keepName(f.name))
	}
	return id
}

func (p *packer) keepCall(id uint32) uint32 {
	if id != 0 && p.newCalls[id] == 0 {
		c := p.calls[id]
		fields := [...]uint32{p.keepName(c.name), p.keepCall(c.outer), p.keepText(c.file), c.line}
		p.newCalls[id] = uint32(len(p.callList) / callSize)
		for _, field := range fields {
			p.callList = le.AppendUint32(p.callList, field)
		}
	}
	return p.newCalls[id]
}

// pack writes the layout that the package comment draws.
func (b *builder) pack(ctx context.Context, base uint64, functions steps[function], details steps[detail]) (*Index, error) {
	p := packer{
		builder: b, newFunctions: scratch.NewMap[function, uint32](b.space),
		newTexts: scratch.Make[uint32](b.space, len(b.ends), len(b.ends)),
		newCalls: scratch.Make[uint32](b.space, len(b.calls), len(b.calls)),
		callList: scratch.Make[byte](b.space, callSize, callSize*len(b.calls)),
		kept:     []keptText{{}}, functionList: make([]byte, functionSize),
	}
	p.newFunctions.Set(function{}, 0)
	rows := rowWriter{space: b.space}
	var lastFunction function
	var functionID uint32
	for address, r := range zip(functions, details, func(f function, d detail) row {
		if f != lastFunction {
			lastFunction, functionID = f, p.keepFunction(f)
		}
		return row{functionID, detail{p.keepCall(d.call), p.keepText(d.file), d.line}}
	}) {
		rows.add(address, r)
	}
	names := b.findableNames(functions)
	nameList := scratch.Make[byte](b.space, 0, functionSize*len(names))
	for _, n := range names {
		nameList = le.AppendUint32(le.AppendUint64(nameList, n.start), p.keepName(n.name))
	}
	if err := p.demangleNames(ctx); err != nil {
		return nil, err
	}
	textList, textLength := p.listTexts()
	size := headerSize + 8 + 7*4 + len(textList) + textLength + len(p.functionList) + len(nameList) + len(p.callList) + len(rows.blocks) + len(rows.data)
	if uint64(size) > math.MaxUint32 {
		return nil, fmt.Errorf("%w: the symbols take %d bytes, and the limit is 4 GiB", table.ErrUnsupported, size)
	}
	return load(b.opts.Disk, int64(size), b.heapIndexLimit, func(packed []byte) error {
		out := packed[:copy(packed, magic)]
		out = le.AppendUint64(le.AppendUint32(out, 0), base)
		list := func(entries []byte, size int) {
			out = append(le.AppendUint32(out, uint32(len(entries)/size)), entries...)
		}
		list(textList, textSize)
		out = le.AppendUint32(out, uint32(textLength))
		for _, text := range p.kept {
			out = append(out, b.textOf(text.id)...)
		}
		list(p.functionList, functionSize)
		list(nameList, functionSize)
		list(p.callList, callSize)
		list(rows.blocks, blockSize)
		list(rows.data, 1)
		le.PutUint32(out[headerSize-4:], crc32.Checksum(out[headerSize:], castagnoli))
		return nil
	})
}

// demangleNames does once, here, what takes many times as long as a lookup.
func (p *packer) demangleNames(ctx context.Context) error {
	const batch = 256
	if p.opts.LeaveMangled {
		return nil
	}
	var taken atomic.Int64
	return inParallel(p.space, min(capacity.Cores(), maxWorkers, 1+len(p.kept)/batch), func(int) error {
		for ctx.Err() == nil && !p.isFull() {
			end := int(taken.Add(batch))
			if end-batch >= len(p.kept) {
				break
			}
			for i := end - batch; i < min(end, len(p.kept)) && ctx.Err() == nil; i++ {
				if text := &p.kept[i]; text.isName {
					text.demangled = p.text(Demangle(p.textOf(text.id)))
				}
			}
		}
		return ctx.Err()
	})
}

// listTexts keeps the demangled names too, and returns the list of texts and their length.
func (p *packer) listTexts() (list []byte, length int) {
	p.newTexts = scratch.Grow(p.space, p.newTexts, len(p.ends)-len(p.newTexts))[:len(p.ends)]
	list = scratch.Make[byte](p.space, 0, 2*textSize*len(p.kept))
	for i := 0; i < len(p.kept); i++ {
		text, demangled := p.kept[i], uint32(i)
		if text.demangled != 0 {
			demangled = p.keepText(text.demangled)
		}
		length += len(p.textOf(text.id))
		list = le.AppendUint32(le.AppendUint32(list, uint32(length)), demangled)
	}
	return list, length
}

type rowWriter struct {
	space        *scratch.Space
	blocks, data []byte
	count        int
	address      uint64
	last         row
}

func (w *rowWriter) add(address uint64, r row) {
	const longestRow = binary.MaxVarintLen64 + 4*binary.MaxVarintLen32
	if w.count%rowsPerBlock == 0 {
		w.blocks = scratch.Grow(w.space, w.blocks, blockSize)
		w.data = scratch.Grow(w.space, w.data, rowsPerBlock*longestRow)
		w.blocks = le.AppendUint32(le.AppendUint64(w.blocks, address), uint32(len(w.data)))
		w.address, w.last = address, row{}
	}
	w.data = binary.AppendUvarint(w.data, address-w.address)
	for _, difference := range [...]uint32{r.function - w.last.function, r.call - w.last.call, r.file - w.last.file, r.line - w.last.line} {
		w.data = binary.AppendUvarint(w.data, zigzag(difference))
	}
	w.count, w.address, w.last = w.count+1, address, r
}
