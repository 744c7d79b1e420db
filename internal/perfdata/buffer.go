package perfdata

import (
	"errors"
	"fmt"
	"io"
)

// chunkSize is far above a record's 64 KiB, so few are cut by a chunk's end and moved.
const chunkSize = 512 << 10

// chunk is a stretch of the input. Samples point into it until they are delivered.
type chunk struct {
	data  [chunkSize]byte
	users int
}

// pool reuses chunks, so memory follows the records in hand and not the recording's length.
type pool struct {
	free  []*chunk
	inUse int
}

func (p *pool) get() *chunk {
	p.inUse++
	if len(p.free) == 0 {
		return &chunk{users: 1}
	}
	c := p.free[len(p.free)-1]
	c.users, p.free = 1, p.free[:len(p.free)-1]
	return c
}

func (p *pool) release(c *chunk) {
	if c.users--; c.users == 0 {
		p.free = append(p.free, c)
		p.inUse--
	}
}

// splitter cuts a stream into records.
type splitter struct {
	from       io.Reader
	pool       *pool
	chunk      *chunk
	start, end int    // of what is read and not yet taken
	offset     uint64 // of start, in the stream
}

// rawRecord's body lies in its splitter's present chunk.
type rawRecord struct {
	kind   uint32
	misc   uint16
	body   []byte
	offset uint64
}

// next returns io.EOF only at the end of a record.
func (s *splitter) next() (rawRecord, error) {
	if err := s.need(recordHeaderSize); err != nil {
		return rawRecord{}, err
	}
	size := int(le.Uint16(s.chunk.data[s.start+6:]))
	if size < recordHeaderSize {
		return rawRecord{}, fmt.Errorf("the record at offset %#x is damaged: its size is %d", s.offset, size)
	}
	if err := s.need(size); err != nil {
		return rawRecord{}, err
	}
	data := s.chunk.data[s.start : s.start+size]
	record := rawRecord{le.Uint32(data), le.Uint16(data[4:]), data[recordHeaderSize:], s.offset}
	s.advance(size)
	return record, nil
}

func (s *splitter) advance(n int) { s.start, s.offset = s.start+n, s.offset+uint64(n) }

// need waits for no more than size bytes, so a live pipe is handled as it comes.
func (s *splitter) need(size int) error {
	if s.end-s.start >= size {
		return nil
	}
	if s.start+size > chunkSize {
		old := s.chunk
		s.chunk = s.pool.get()
		s.start, s.end = 0, copy(s.chunk.data[:], old.data[s.start:s.end])
		s.pool.release(old)
	}
	n, err := io.ReadAtLeast(s.from, s.chunk.data[s.end:], size-(s.end-s.start))
	s.end += n
	switch {
	case !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return err
	case s.start == s.end:
		return io.EOF
	}
	return fmt.Errorf("%w: it ends within the record at offset %#x", ErrTruncated, s.offset)
}

// skip passes over the data that follows some records without being part of them.
func (s *splitter) skip(size uint64) error {
	for size > 0 {
		if err := s.need(1); errors.Is(err, io.EOF) {
			return fmt.Errorf("%w: it ends within trace data", ErrTruncated)
		} else if err != nil {
			return err
		}
		n := min(size, uint64(s.end-s.start))
		s.advance(int(n))
		size -= n
	}
	return nil
}
