package symbols

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/ianlancetaylor/demangle"

	"github.com/unwindd/unwindd/decoder/table"
)

// pack writes the layout that the package comment draws.
func (b *builder) pack(ctx context.Context, base uint64, functions steps[function], details steps[detail]) (*Index, error) {
	functionList := make([]byte, functionSize)
	functionIDs := map[function]uint32{{}: 0}
	var rows rowWriter
	for address, r := range zip(functions, details, func(f function, d detail) row {
		id, known := functionIDs[f]
		if !known {
			id = uint32(len(functionIDs))
			functionIDs[f], functionList = id, le.AppendUint32(le.AppendUint64(functionList, f.start), f.name)
		}
		return row{id, d}
	}) {
		rows.add(address, r)
	}
	callList := make([]byte, 0, callSize*len(b.calls))
	isName := make([]bool, len(b.texts))
	for _, c := range b.calls {
		callList = le.AppendUint32(le.AppendUint32(le.AppendUint32(le.AppendUint32(callList, c.name), c.outer), c.file), c.line)
		isName[c.name] = true
	}
	for f := range functionIDs {
		isName[f.name] = true
	}
	textList, textLength, err := b.demangleAll(ctx, isName)
	if err != nil {
		return nil, err
	}
	size := headerSize + 8 + 6*4 + len(textList) + textLength + len(functionList) + len(callList) + len(rows.blocks) + len(rows.data)
	if uint64(size) > math.MaxUint32 {
		return nil, fmt.Errorf("%w: the symbols take %d bytes, and the limit is 4 GiB", table.ErrUnsupported, size)
	}
	out := le.AppendUint32(append(make([]byte, 0, size), magic...), Version)
	out = le.AppendUint64(le.AppendUint32(out, 0), base)
	list := func(entries []byte, size int) {
		out = append(le.AppendUint32(out, uint32(len(entries)/size)), entries...)
	}
	list(textList, textSize)
	out = le.AppendUint32(out, uint32(textLength))
	for _, text := range b.texts {
		out = append(out, text...)
	}
	list(functionList, functionSize)
	list(callList, callSize)
	list(rows.blocks, blockSize)
	list(rows.data, 1)
	le.PutUint32(out[headerSize-4:], crc32.Checksum(out[headerSize:], castagnoli))
	return Open(out)
}

// demangleAll adds the demangled names, and returns the list of texts and their length.
// It costs microseconds a name, many times what a lookup does, so it is done once here.
func (b *builder) demangleAll(ctx context.Context, isName []bool) (list []byte, length int, err error) {
	for id := 0; id < len(b.texts); id++ {
		text, demangled := b.texts[id], uint32(id)
		if id < len(isName) && isName[id] {
			if err := ctx.Err(); err != nil {
				return nil, 0, err
			}
			if readable := demangleName(text); readable != text && int64(len(readable)) <= b.room {
				demangled = b.text(readable)
			}
		}
		length += len(text)
		list = le.AppendUint32(le.AppendUint32(list, uint32(length)), demangled)
	}
	return list, length, nil
}

// demangleName returns a name that is not mangled as it is.
func demangleName(name string) string {
	const log2MaxLength = 14
	return demangle.Filter(name, demangle.MaxLength(log2MaxLength))
}

type rowWriter struct {
	blocks, data []byte
	count        int
	address      uint64
	last         row
}

func (w *rowWriter) add(address uint64, r row) {
	if w.count%rowsPerBlock == 0 {
		w.blocks = le.AppendUint32(le.AppendUint64(w.blocks, address), uint32(len(w.data)))
		w.address, w.last = address, row{}
	}
	w.data = binary.AppendUvarint(w.data, address-w.address)
	for _, difference := range [...]uint32{r.function - w.last.function, r.call - w.last.call, r.file - w.last.file, r.line - w.last.line} {
		w.data = binary.AppendUvarint(w.data, zigzag(difference))
	}
	w.count, w.address, w.last = w.count+1, address, r
}
