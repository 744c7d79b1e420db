package objfile

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"

	"github.com/unwindd/unwindd/decoder/table"
)

// readZdebug expands a section in GNU's old form, which Go's linker uses outside ELF:
//
//	| "ZLIB" | expanded size (8) | zlib stream |
func (f *File) readZdebug(name string, offset, size uint64) ([]byte, error) {
	const headerSize = 12
	data, err := f.readFile(name, offset, size)
	if len(data) < headerSize || string(data[:4]) != "ZLIB" {
		return data, err
	}
	limit := max(maxExpansion*f.size, expansionFloor)
	stream, err := zlib.NewReader(bytes.NewReader(data[headerSize:]))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(stream, limit+1))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %w", name, table.ErrCorrupt, err)
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s: %w: it expands to more than %d bytes", name, table.ErrUnsupported, limit)
	}
	return data, nil
}
