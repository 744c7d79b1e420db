package perfdata

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/klauspost/compress/zstd"

	"github.com/unwindd/unwindd/internal/cursor"
)

const (
	// A file's batches span this many chunks, which lets their user look ahead.
	batchChunks = 8 << 20 / chunkSize
	// Past these limits, half of the records are delivered without waiting for a round to end.
	maxChunks  = 512 << 20 / chunkSize
	maxRecords = 1 << 19
	// maxWindow is what zstd's highest level uses.
	maxWindow = 128 << 20
)

// Input is a recording.
type Input struct {
	// File is the whole recording if it can be read at any offset. Otherwise Stream is set.
	File   *io.SectionReader
	Stream io.Reader
	// Parts are the files data.N of a recording made with --threads, whose File is data.
	Parts []*io.SectionReader
	// Progress, if set, is told now and then how many bytes have been read.
	Progress func(int64)
}

// Handler receives the next records, in time order. It may keep their strings
// and Mappings, and nothing else.
type Handler func(*Info, []*Record) error

type reader struct {
	Input
	handler Handler
	failure error // the handler's

	info   Info
	ids    map[uint64]*Event
	events events

	pool       pool
	outer      splitter
	compressed []byte // what is left of the present compressed record
	outerErr   error  // met while feeding the decompressor
	queue      queue
	weigher    weigher
	heldChunks int // after the last batch
	// isInOrder says that the records need no rounds, and that their batches are merged with others before they are weighed.
	isInOrder bool
}

// Read passes a recording's records to handler; those of a stream as they come.
// Once the header is read, a fault in the input is not an error: the records
// before it are delivered, and Info.Damage describes it.
func Read(in Input, handler Handler) (*Info, error) {
	in, release, err := in.Spool()
	if err != nil {
		return nil, err
	}
	defer release()
	stream := in.Stream
	if in.File != nil {
		stream = io.NewSectionReader(in.File, 0, in.File.Size())
	}
	head, err := io.ReadAll(io.LimitReader(stream, pipeHeaderSize))
	if err := cmp.Or(err, checkMagic(head)); err != nil {
		return nil, err
	}
	r := &reader{Input: in, handler: handler, info: Info{BuildIDs: map[string]string{}}, ids: map[uint64]*Event{}}
	r.info.IsLastAtItsPath = lastFileCheck(in)
	r.outer = splitter{from: stream, pool: &r.pool, chunk: r.pool.get(), offset: pipeHeaderSize}
	if le.Uint64(head[len(magic):]) != pipeHeaderSize {
		data, err := r.readFileHeader(in.File)
		if err != nil {
			return nil, err
		}
		r.outer.from, r.outer.offset = io.NewSectionReader(in.File, int64(data.offset), int64(data.size)), data.offset
	}
	if len(in.Parts) > 0 {
		return &r.info, r.readWithParts()
	}
	if in.File != nil {
		r.outer.ahead = startReadAhead(r.outer.from, &r.pool)
		defer r.outer.ahead.stop()
	}
	r.readToEnd()
	return &r.info, r.failure
}

func (r *reader) readToEnd() {
	if err := r.readRecords(); !errors.Is(err, io.EOF) {
		r.info.Damage = cmp.Or(r.info.Damage, err)
	}
	r.deliver(math.MaxUint64)
}

// readRecords returns io.EOF if all went well.
func (r *reader) readRecords() error {
	if err := r.readUntilCompressed(); err != nil {
		return err
	}
	// Without goroutines the decoder asks for no input until its output is used
	// up, which keeps the records inside in step with the ends of rounds outside.
	decoder, err := zstd.NewReader(compressedStream{r}, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	inner := splitter{from: decoder, pool: &r.pool, chunk: r.pool.get()}
	for err == nil {
		err = r.readOne(&inner)
	}
	// Perf never ends its zstd frame, so the outer records say whether all is there.
	if r.outerErr != nil && (errors.Is(err, io.EOF) || !errors.Is(r.outerErr, io.EOF)) {
		return r.outerErr
	}
	return fmt.Errorf("in the compressed data: %w", err)
}

func (r *reader) readUntilCompressed() error {
	for len(r.compressed) == 0 {
		if err := r.readOne(&r.outer); err != nil {
			return err
		}
	}
	return nil
}

// compressedStream joins the compressed records, and handles the others on the way.
type compressedStream struct{ *reader }

func (s compressedStream) Read(p []byte) (int, error) {
	if s.outerErr == nil {
		s.outerErr = s.readUntilCompressed()
	}
	n := copy(p, s.compressed)
	s.compressed = s.compressed[n:]
	return n, s.outerErr
}

func (r *reader) readOne(from *splitter) error {
	raw, err := from.next()
	if err != nil {
		return err
	}
	c := cursor.New("its body", raw.body, false)
	switch {
	case raw.kind < recordAttr:
		r.parseKernelRecord(&c, raw, from.chunk)
	case from == &r.outer:
		err = r.parseOwnRecord(&c, raw)
	}
	if c.Err() != nil {
		return fmt.Errorf("the record of type %d at offset %#x is damaged: %w", raw.kind, raw.offset, c.Err())
	}
	if r.isInOrder && r.pool.inUse > partChunks {
		r.deliver(math.MaxUint64)
	}
	if r.pool.inUse > maxChunks || len(r.queue.records) > maxRecords {
		r.deliver(r.queue.middleTime())
	}
	return cmp.Or(r.failure, err)
}

func (r *reader) parseKernelRecord(c *cursor.Cursor, raw rawRecord, in *chunk) {
	var record Record
	r.info.Lost += r.events.parse(c, raw, &record)
	if record.Kind == 0 || c.Err() != nil {
		return
	}
	if record.Kind == Sample {
		record.chunk = in
		in.users++
	}
	r.queue.add(&record)
}

func (r *reader) parseOwnRecord(c *cursor.Cursor, raw rawRecord) error {
	switch raw.kind {
	case recordAttr:
		size := c.At(4)
		r.addEvent(c.Bytes(uint64(size.U32())), c)
	case recordTracingData:
		return r.outer.skip(uint64(c.U32()))
	case recordAuxtrace:
		return r.outer.skip(c.U64())
	case recordBuildID:
		r.info.addBuildID(c, raw.misc)
	case recordFeature:
		r.parseFeature(c, c.U64())
	case recordEventUpdate:
		const updateName = 2
		if what, e := c.U64(), r.ids[c.U64()]; what == updateName && e != nil {
			e.Name = c.CString()
		}
	case recordCompressed:
		r.compressed = raw.body
	case recordCompressed2:
		r.compressed = c.Bytes(c.U64())
	case recordRoundEnd:
		if r.queue.endRound(); r.File == nil || r.pool.inUse >= r.heldChunks+batchChunks {
			r.deliver(r.queue.settled)
		}
	}
	return nil
}

func (r *reader) deliver(limit uint64) {
	if batch := r.queue.upTo(limit); len(batch) > 0 && r.failure == nil {
		if !r.isInOrder {
			r.weigher.weigh(batch, r.ids)
		}
		r.failure = r.handler(&r.info, batch)
		r.queue.drop(limit, &r.pool)
	}
	r.heldChunks = min(r.pool.inUse, batchChunks)
	if r.Progress != nil {
		r.Progress(int64(r.outer.offset))
	}
}
