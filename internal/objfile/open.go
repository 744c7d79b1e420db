package objfile

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/unwindd/unwindd/decoder/table"
)

// ErrNotBinary marks a file that is in no container format that we read.
var ErrNotBinary = errors.New("not a binary")

// Open reads the headers of the binaries in a file.
func Open(r io.ReaderAt, size int64) ([]*File, error) {
	f := &File{r: r, size: size}
	head, err := f.readFile("the header", 0, uint64(min(size, 512)))
	if err != nil {
		return nil, err
	}
	if f.isPE(head) {
		if err := f.openPE(); err != nil {
			return nil, err
		}
		return []*File{f}, nil
	}
	if isMachO(head) {
		return f.openMachO(head)
	}
	if !bytes.HasPrefix(head, []byte(elf.ELFMAG)) {
		return nil, fmt.Errorf("%w: %s; send an ELF executable, shared library or debug file", ErrNotBinary, describe(head))
	}
	if err := f.openELF(head); err != nil {
		return nil, err
	}
	return []*File{f}, nil
}

// describe says what a file is without quoting it.
func describe(head []byte) string {
	switch {
	case len(head) == 0:
		return "the file is empty"
	case bytes.HasPrefix(head, []byte("#!")):
		return "the file is a script"
	case bytes.HasPrefix(head, []byte("!<arch>\n")):
		return "the file is a static library or a Debian package"
	}
	switch kind, _, _ := strings.Cut(http.DetectContentType(head), ";"); kind {
	case "application/octet-stream":
		return "the file's format is not known"
	default:
		return "the file looks like " + kind
	}
}

// blameFile marks a parser's error as the file's fault, unless reading failed.
func blameFile(what string, r *watchedReader, err error) error {
	switch {
	case r.failure != nil:
		return fmt.Errorf("reading %s: %w", what, r.failure)
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%s: %w: the file is truncated", what, table.ErrCorrupt)
	}
	return fmt.Errorf("%s: %w: %w", what, table.ErrCorrupt, err)
}

// watchedReader tells a failing disk from a damaged file, which the standard
// library's parsers report alike.
type watchedReader struct {
	io.ReaderAt
	failure error
}

func (w *watchedReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := w.ReaderAt.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}
