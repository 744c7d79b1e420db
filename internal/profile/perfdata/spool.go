package perfdata

import (
	"bufio"
	"io"
	"os"
)

// Spool gives a File to a recording that was written as one, but comes through a pipe: its build IDs are at its end.
// It passes any other on. The caller must release the result.
func (in Input) Spool() (spooled Input, release func(), err error) {
	if in.File != nil {
		return in, func() {}, nil
	}
	stream := bufio.NewReaderSize(in.Stream, pipeHeaderSize)
	in.Stream = stream
	head, _ := stream.Peek(pipeHeaderSize) // Reading it tells what is wrong with a short one.
	if checkMagic(head) != nil || le.Uint64(head[len(magic):]) == pipeHeaderSize {
		return in, func() {}, nil
	}
	file, err := os.CreateTemp("", "unwindd-*")
	if err != nil {
		return in, nil, err
	}
	// It holds stack bytes, so Ctrl-C must not leave it behind. Windows refuses until it is closed.
	_ = os.Remove(file.Name())
	release = func() {
		file.Close()
		_ = os.Remove(file.Name())
	}
	size, err := io.Copy(file, stream)
	if err != nil {
		release()
		return in, nil, err
	}
	in.File, in.Stream = io.NewSectionReader(file, 0, size), nil
	return in, release, nil
}
