package symbols

import (
	"cmp"
	"fmt"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/format/dwarfcfi"
	"github.com/unwindd/unwindd/internal/objfile"
)

// A build keeps in its scratch space all that grows with the files. These bound the rest.
const (
	// maxWorkers bounds the goroutines that parse units or demangle names.
	maxWorkers = 8
	// expanders is how many sections are read at once. One of them is most of the work.
	expanders = 2
	// maxPartsOfFunction bounds the lines or calls of one function, in the formats
	// that are read a function at a time.
	maxPartsOfFunction = 1 << 17
	// maxHeapIndex is the size past which a finished index is a mapped file. Lookups
	// in such an index are slower, as they copy their names.
	maxHeapIndex = 128 << 20
	// maxHeapAnswer is the same for the answer to a Question, and answering is the heap that making one takes.
	maxHeapAnswer, answering = 1 << 20, 16 << 20
)

// Memory returns an upper estimate of the live heap that Build needs for these files,
// the finished index included. It reads only their headers.
func Memory(files []*objfile.File, opts Options) int64 {
	const (
		// The lists that are too small for a file, a function's parts and a line of a symbol file.
		mostWorking, leastWorking, workingPerByte = 64 << 20, 2 << 20, 64
	)
	var size, reading int64
	for _, f := range files {
		size += f.ExpandedSize()
		// The files, and the sources in each, are read one after another.
		reading = max(reading, expanders*f.DecompressorMemory(), f.MiniDebugInfoMemory(), f.FunctionsMemory(), dwarfcfi.FunctionsMemory(f))
	}
	working := scratch.Allowance + min(leastWorking+workingPerByte*size, mostWorking)
	if opts.Questions != nil {
		working += answering + reading
	}
	return working + max(reading, heapIndexLimit(files, opts))
}

// heapIndexLimit is the size up to which the index of these files is on the heap.
func heapIndexLimit(files []*objfile.File, opts Options) int64 {
	const least, perByte = 4 << 20, 2
	limit := int64(least)
	for _, f := range files {
		limit += perByte * f.ExpandedSize()
	}
	return min(limit, opts.heapLimit())
}

func (o Options) heapLimit() int64 { return min(cmp.Or(o.MaxHeapIndex, maxHeapIndex), maxHeapIndex) }

func tooManyParts(where string, start uint64) error {
	return fmt.Errorf("%s: %w: the function at %#x has over %d lines or inlined calls", where, table.ErrUnsupported, start, maxPartsOfFunction)
}
