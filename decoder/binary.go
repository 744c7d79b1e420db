// Package decoder turns binaries into unwind tables. Open reads what a file is,
// and Decode merges the rows of every format in the files of one build.
package decoder

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/objfile"
)

var (
	// ErrNotBinary marks a file in no format that the decoder reads.
	ErrNotBinary = objfile.ErrNotBinary
	// ErrConflict marks two files that have one ID but are not of one build.
	ErrConflict = errors.New("different code under one build ID")
)

// Binary is one binary in a file. It reads from the file until it is dropped.
type Binary struct {
	BuildID string
	// ContentID says that the file carries no ID, so BuildID is a hash of its
	// head, tail and length.
	ContentID bool
	// PartialID says that BuildID is only an alias of the build ID: the Breakpad
	// ID, in the symbol file of an ELF binary that has no INFO CODE_ID.
	PartialID bool
	Aliases   []string
	Name      string // what the file calls itself, if anything
	OS        string // "windows", "darwin" or, for any ELF file, "linux"
	Arch      *arch.Arch
	Kind      string // "executable", which includes libraries, "debug", "pdb" or "breakpad"

	HasCode, HasSymbols, HasDebugInfo bool

	file        *objfile.File
	contentHash string
}

// Open reads the headers of the binaries in a file. If the file is at fault,
// the error wraps ErrNotBinary, table.ErrCorrupt or table.ErrUnsupported.
func Open(r io.ReaderAt, size int64) ([]*Binary, error) {
	files, err := objfile.Open(r, size)
	if err != nil {
		return nil, err
	}
	var binaries []*Binary
	for _, f := range files {
		if err := refuseUnknownORC(f); err != nil {
			return nil, err
		}
		hash, err := buildid.FromContent(f.Contents(), f.Size())
		if err != nil {
			return nil, err
		}
		b := &Binary{
			BuildID: f.BuildID, Aliases: slices.Clone(f.Aliases), Name: f.Name, OS: f.OS, Arch: f.Arch,
			Kind: cmp.Or(string(f.Companion), "debug"), PartialID: f.PartialID,
			HasCode: f.HasCode, HasSymbols: f.HasSymbols, HasDebugInfo: f.HasDebugInfo,
			file: f, contentHash: hash,
		}
		if f.HasCode {
			b.Kind = "executable"
		}
		if b.ContentID = f.BuildID == ""; b.ContentID {
			b.BuildID = hash
		} else {
			b.Aliases = append(b.Aliases, hash)
		}
		binaries = append(binaries, b)
	}
	return binaries, nil
}

// Compatible returns an error that wraps ErrConflict if a and b cannot be files of one build.
func Compatible(a, b *Binary) error {
	difference, err := objfile.Difference(a.file, b.file)
	if difference != "" {
		return fmt.Errorf("%w: %s", ErrConflict, difference)
	}
	return err
}
