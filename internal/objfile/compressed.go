package objfile

import (
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/unwindd/unwindd/decoder/table"
)

// A file's compressed sections together may grow to this many times its size,
// or to the floor. Real ones grow about fivefold.
const (
	maxExpansion   = 100
	expansionFloor = 16 << 20
)

// expanding returns the read function of a section that claims to expand to size
// bytes. The claim is granted as the file is opened, so that the order in which
// sections are read does not matter. open returns a decompressor that reads from r.
func (f *File) expanding(name string, size uint64, r *watchedReader, open func() (io.Reader, error)) func() ([]byte, error) {
	limit := uint64(max(maxExpansion*f.size, expansionFloor))
	if size > limit-f.expandedBytes {
		return func() ([]byte, error) {
			return nil, fmt.Errorf("%s: %w: with the other compressed sections, it expands to more than %d bytes", name, table.ErrUnsupported, limit)
		}
	}
	f.expandedBytes += size
	return func() (data []byte, err error) {
		section, err := open()
		if err == nil {
			data, err = io.ReadAll(io.LimitReader(section, int64(size)+1))
		}
		if err != nil {
			return nil, blameFile(name, r, err)
		}
		if uint64(len(data)) > size {
			return nil, fmt.Errorf("%s: %w: it expands to more than the %d bytes that it claims", name, table.ErrCorrupt, size)
		}
		return data, nil
	}
}

// zdebug returns the read function of a section in GNU's old form, which Go's
// linker still uses outside ELF. One that would not shrink has no header.
//
//	| "ZLIB" | expanded size (8, big-endian) | zlib stream |
func (f *File) zdebug(name string, e extent) (func() ([]byte, error), error) {
	const headerSize = 12
	head, err := f.readFile(name, e.offset, min(e.size, headerSize))
	if len(head) < headerSize || string(head[:4]) != "ZLIB" {
		return func() ([]byte, error) { return f.readFile(name, e.offset, e.size) }, err
	}
	r := &watchedReader{ReaderAt: f.r}
	return f.expanding(name, binary.BigEndian.Uint64(head[4:]), r, func() (io.Reader, error) {
		return zlib.NewReader(io.NewSectionReader(r, int64(e.offset+headerSize), int64(e.size-headerSize)))
	}), nil
}
