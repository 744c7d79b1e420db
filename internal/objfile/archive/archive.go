// Package archive takes the binaries out of packages, archives and boot images. It goes by content, not by name.
//
// An archive is read once, in order. The members that are binaries, archives or compressed are copied
// to one temporary file, and the last two kinds are opened only when their archive has ended.
// So one decompressor is in use at a time, and nothing is handed out before its checksum has been seen.
// A member's name is only a label: no file is ever made or opened under it.
//
// A bad header costs the members from there on. A wrong checksum in a compressed stream costs all of its
// members, since any could have changed.
package archive

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/objfile/unpack"
)

const (
	// MaxMembers bounds the members that are kept or reported. Other files do not count.
	MaxMembers = 1 << 15
	// MaxDepth bounds the layers of archives and compression around a binary.
	MaxDepth = 12

	maxNameBytes = 512
	// headSize is how much of a member tells whether it is wanted.
	headSize = 4096
)

// Options bound an extraction. The zero value has only the default ratio.
type Options struct {
	// Disk takes the temporary file.
	Disk scratch.Disk
	// MaxBytes bounds both what is expanded and what is kept, unless it is 0.
	MaxBytes int64
	// Ratio bounds them as a multiple of the bytes sent, beyond unpack.Allowance.
	Ratio int64
	// ClaimMemory, unless it is nil, is called before each step that can take unpack.MaxWindow of memory.
	ClaimMemory func() error
}

// A Member is a binary in an archive, or a part of the archive that cannot be read.
type Member struct {
	// Name joins with slashes the member's name and those of the archives around it,
	// without that of the outermost. It is valid UTF-8.
	Name string
	// Content is expanded. It is nil if Err is set.
	Content *io.SectionReader
	// Err wraps table.ErrCorrupt or table.ErrUnsupported.
	Err error
}

// BaseName returns the last element of the member's name.
func (m Member) BaseName() string { return diskfile.BaseName(m.Name) }

// Contents are what an archive holds. They can be read until Close.
type Contents struct {
	Members []Member // in the order of the archive
	// Others counts the files that are no binaries.
	Others int

	spool *os.File
}

// Empty returns the refusal of an archive that has no members.
func (c *Contents) Empty() error {
	return fmt.Errorf("%w: the archive holds no binaries, and %d other files", objfile.ErrNotBinary, c.Others)
}

// Close removes the temporary file.
func (c *Contents) Close() {
	_ = c.spool.Close() // Its content is no longer wanted.
}

// IsNext reports whether a stream that has not been read yet is an archive.
func IsNext(content *unpack.Reader) bool {
	head, _ := content.Peek(headSize) // The next read repeats the error.
	return objfile.ArchiveKind(head) != ""
}

// Read extracts an archive as it arrives, and closes content. sent returns the bytes that
// have come so far, before any decompression. Damage is no error, but a Member.
func Read(ctx context.Context, content *unpack.Reader, sent func() int64, opts Options) (*Contents, error) {
	return extract(ctx, sent, opts, func(x *extractor) { x.openAll(x.readStream(piece{}, content)) })
}

// Open extracts a file, and returns nil if that is no archive. Members may read from the file itself.
func Open(ctx context.Context, file io.ReaderAt, size int64, opts Options) (*Contents, error) {
	content, err := unpack.NewPlainReader(io.NewSectionReader(file, 0, size), 0)
	if err != nil {
		return nil, nil // Whoever opens it as a binary meets the same fault.
	}
	isArchive := IsNext(content)
	content.Close()
	if !isArchive {
		return nil, nil
	}
	whole := piece{content: io.NewSectionReader(file, 0, size)}
	return extract(ctx, whole.content.Size, opts, func(x *extractor) { x.open(whole) })
}

func extract(ctx context.Context, sent func() int64, opts Options, start func(*extractor)) (*Contents, error) {
	spool, err := diskfile.Temporary(opts.Disk.Dir)
	if err != nil {
		return nil, fmt.Errorf("making a temporary file: %w", err)
	}
	opts.Ratio, opts.MaxBytes = cmp.Or(opts.Ratio, unpack.DefaultRatio), cmp.Or(opts.MaxBytes, math.MaxInt64)
	x := &extractor{ctx: ctx, opts: opts, sent: sent, Contents: Contents{spool: spool}, member: bufio.NewReaderSize(nil, headSize)}
	isDone := false
	defer func() {
		if !isDone {
			x.Close()
		}
	}()
	start(x)
	if x.failure != nil {
		return nil, x.failure
	}
	isDone = true
	return &x.Contents, nil
}

// A piece is a file that is still to be opened, or one that could not be read.
type piece struct {
	name    string
	depth   int
	content *io.SectionReader
	err     error
}

// child returns the piece for a member of p. One without a name, such as a package's payload, goes by p's.
func (p piece) child(name string) piece {
	name = strings.TrimLeft(strings.TrimPrefix(name, "./"), "/")
	if p.name != "" && name != "" {
		name = p.name + "/" + name
	}
	name = cmp.Or(name, p.name)
	if len(name) > maxNameBytes {
		name = "…" + name[len(name)-maxNameBytes:]
	}
	return piece{name: strings.ToValidUTF8(strings.Clone(name), "\uFFFD"), depth: p.depth + 1}
}

// failed returns p as a piece that cannot be read.
func (p piece) failed(err error) piece {
	switch {
	case isFault(err):
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		err = fmt.Errorf("%w: the file is %w; %s", table.ErrCorrupt, unpack.ErrTruncated, objfile.CurlHint)
	default:
		err = fmt.Errorf("%w: %.300s", table.ErrCorrupt, err.Error())
	}
	p.content, p.err = nil, err
	return p
}

func isFault(err error) bool {
	return errors.Is(err, table.ErrCorrupt) || errors.Is(err, table.ErrUnsupported)
}

type extractor struct {
	Contents
	ctx  context.Context
	opts Options
	sent func() int64

	member *bufio.Reader // reused
	buffer []byte
	// failure ends the whole extraction. It is noted where it arises, because
	// the libraries report it as they do damage, which costs only a member.
	failure        error
	expanded, kept int64
	pieces         int
}

// fail notes err, unless it is nil or there has been a failure, and returns the first failure.
func (x *extractor) fail(err error) error {
	x.failure = cmp.Or(x.failure, err, x.ctx.Err())
	return x.failure
}

func (x *extractor) checkSize(size int64) error {
	switch {
	case size > x.opts.MaxBytes:
		return x.fail(fmt.Errorf("the archive is %w: the limit is %d bytes, after decompression", unpack.ErrTooLarge, x.opts.MaxBytes))
	case (size-unpack.Allowance)/x.opts.Ratio > x.sent():
		return x.fail(fmt.Errorf("the archive is %w: its %d bytes expand to more than %d times as many plus %d MiB; unpack it first",
			unpack.ErrTooLarge, x.sent(), x.opts.Ratio, unpack.Allowance>>20))
	}
	return x.fail(nil)
}

func (x *extractor) countExpanded(size int64) error {
	x.expanded += size
	return x.checkSize(x.expanded)
}

func (x *extractor) claimMemory() error {
	if x.opts.ClaimMemory == nil {
		return nil
	}
	return x.fail(x.opts.ClaimMemory())
}

// add appends a piece to those of an archive.
func (x *extractor) add(pieces []piece, p piece) []piece {
	x.pieces++
	if x.pieces > MaxMembers {
		_ = x.fail(fmt.Errorf("the archive is %w: over %d of its members are binaries, archives, compressed or damaged; send it in parts", unpack.ErrTooLarge, MaxMembers))
	}
	return append(pieces, p)
}

func (x *extractor) openAll(pieces []piece) {
	for _, p := range pieces {
		if x.fail(nil) != nil {
			return
		}
		x.open(p)
	}
}

// open adds a piece to the members, or else what it holds.
func (x *extractor) open(p piece) {
	if p.err != nil {
		x.Members = append(x.Members, Member{Name: p.name, Err: p.err})
		return
	}
	head := make([]byte, min(headSize, p.content.Size()))
	if _, err := p.content.ReadAt(head, 0); err != nil && len(head) > 0 {
		x.open(p.failed(err))
		return
	}
	kind := objfile.ArchiveKind(head)
	switch {
	case kind == "" && objfile.Compression(head) == "":
		if mayBeBinary(head) && !objfile.IsByproduct(p.content, p.content.Size()) {
			x.Members = append(x.Members, Member{Name: p.name, Content: p.content})
		} else {
			x.Others++
		}
	case p.depth >= MaxDepth:
		x.open(p.failed(fmt.Errorf("%w: it is inside %d layers of archives and compression", table.ErrUnsupported, MaxDepth)))
	case kind == objfile.Zip:
		x.openAll(x.readZip(p))
	case kind == objfile.Deb:
		x.openAll(x.add(nil, debPayload(p)))
	case kind == objfile.RPM:
		x.openAll(x.add(nil, x.rpmPayload(p)))
	case kind == objfile.BootImage:
		x.openAll(x.add(nil, kernelPayload(p, head)))
	default:
		x.openAll(x.expand(p, head))
	}
}

func mayBeBinary(head []byte) bool {
	_, err := objfile.Open(bytes.NewReader(head), int64(len(head)))
	return !errors.Is(err, objfile.ErrNotBinary)
}

// keep appends a member to pieces, having copied it to the spool, unless its first bytes show that it is of no use.
func (x *extractor) keep(pieces []piece, p piece, content io.Reader) []piece {
	x.member.Reset(content)
	defer x.member.Reset(nil)
	head, err := x.member.Peek(headSize)
	if err != nil && err != io.EOF { //nolint:errorlint // A wrapped one is a file that is cut short.
		return x.add(pieces, p.failed(err))
	}
	if objfile.ArchiveKind(head) == "" && objfile.Compression(head) == "" && !mayBeBinary(head) {
		x.Others++
		return pieces
	}
	if x.buffer == nil {
		x.buffer = make([]byte, 256<<10)
	}
	start := x.kept
	_, err = io.CopyBuffer(spoolWriter{x}, struct{ io.Reader }{x.member}, x.buffer) // The struct hides WriteTo, whose writes are small.
	if err != nil {
		return x.add(pieces, p.failed(err))
	}
	p.content = io.NewSectionReader(x.spool, start, x.kept-start)
	return x.add(pieces, p)
}

type spoolWriter struct{ *extractor }

func (w spoolWriter) Write(p []byte) (int, error) {
	if err := w.checkSize(w.kept + int64(len(p))); err != nil {
		return 0, err
	}
	if w.opts.Disk.CheckRoom != nil {
		if err := w.opts.Disk.CheckRoom(int64(len(p))); err != nil {
			return 0, w.fail(err)
		}
	}
	n, err := w.spool.Write(p)
	w.kept += int64(n)
	if err != nil {
		return n, w.fail(fmt.Errorf("writing a temporary file: %w", diskfile.WithoutPath(err)))
	}
	return n, nil
}
