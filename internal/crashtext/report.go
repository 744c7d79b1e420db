// Package crashtext reads what debuggers and crash reports print. It finds the frames of a
// pasted report and writes it again with their names, which its caller looks up in between.
//
// A text may hold several reports, of several kinds, among other lines. Frames are found
// anywhere in a line, so a log's prefix needs no pattern. Each kind has a file of its own.
package crashtext

import (
	"context"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/symbol"
)

// A Binary is what a report says of a file. It is zero for a frame that names none.
type Binary struct {
	BuildID string // in lower-case hex
	Path    string // perhaps only a name
	Arch    *arch.Arch
	// IsKernel marks the kernel itself, whose Path is only the usual name.
	IsKernel bool
}

// Kind says how a frame's address relates to the instruction that is to be named.
type Kind int

const (
	// Exact is an address in that instruction.
	Exact Kind = iota
	// InCall is a return address that the report's writer has already moved into its call.
	InCall
	// Return is the address after a call.
	Return
	// ReturnOrSignal is Return, unless the frame is a signal's trampoline or was interrupted. The report does not tell.
	ReturnOrSignal
)

// A Frame is a place in a binary.
type Frame struct {
	Binary Binary
	// Address is in the binary, unless it counts from the image's base or from a function.
	Address  uint64
	IsOffset bool
	Function string
	Kind     Kind
	// IsUnmoved says that the binary was loaded at the addresses that it was linked at, so its base is not 0.
	IsUnmoved bool
	// StartsStack is set for the innermost frame, in reports whose frames can be checked against the code.
	StartsStack bool

	// These show whether a file or a function is the right one. Each is 0 if the report lacks it.

	// FunctionSize reaches from Function to the next symbol.
	FunctionSize uint64
	// PC is the address in the process, for a frame that has a Function.
	PC uint64
	// FunctionStart is in the binary.
	FunctionStart uint64

	// The caller sets these before Write.

	// Calls are those in progress, innermost first. Their text must be safe to print.
	Calls []symbol.Symbol
	// Distance is that of the frame's address from the start of the outermost call's function.
	Distance uint64
}

// hasLines reports whether a frame's names say more than a symbol table does.
func (f *Frame) hasLines() bool { return len(f.Calls) > 0 && f.Calls[0].File != "" }

// A Report is a text and the frames in it.
type Report struct {
	Frames []*Frame
	// IsOnlyAddresses says that the text has nothing but addresses without a binary.
	IsOnlyAddresses bool
	Warnings        []string

	text  string // as it was given
	plain string // without colour codes
	edits []edit // in order, and apart
}

// A parser holds what the lines so far mean for those to come.
type parser struct {
	*Report
	count   func() error
	err     error
	newline string // the last line end that was seen

	sanitizer numbering
	tombstone *arch.Arch
	glibcEnd  int // of the line of the last frame without a number
	kernel    oops
	apple     appleReport
	// The text before these offsets is part of an .ips file, and of any JSON value.
	ipsEnd, jsonEnd int
}

// Parse finds the frames in a text. It calls count for each thing that it keeps, and stops at its error.
func Parse(ctx context.Context, text string, count func() error) (*Report, error) {
	p := &parser{Report: &Report{text: text, plain: WithoutColour(text)}, count: count, newline: "\n"}
	hasIPS := strings.Contains(p.plain, `"imageOffset"`)
	err := p.eachLine(ctx, func(l line) {
		if hasIPS {
			p.readIPS(l)
		}
		if l.start >= p.ipsEnd && len(l.text) <= maxLineBytes {
			p.readLine(l)
		}
	})
	if err != nil {
		return nil, err
	}
	p.apple.finish()
	p.kernel.finish(p.Frames)
	if hasIPS && p.ipsEnd == 0 {
		p.Warnings = append(p.Warnings, "the text looks like an .ips file, but its JSON is damaged or cut short before the end of usedImages")
	}
	if len(p.edits) > 0 || hasIPS {
		return p.Report, nil
	}
	// Within a report, a number by itself is more likely data than code.
	p.IsOnlyAddresses = true
	if err := p.eachLine(ctx, p.readAddresses); err != nil {
		return nil, err
	}
	p.IsOnlyAddresses = p.IsOnlyAddresses && len(p.Frames) > 0
	return p.Report, nil
}

func (p *parser) eachLine(ctx context.Context, read func(line)) error {
	for l := range linesOf(p.plain) {
		if l.end != "" {
			p.newline = l.end
		}
		read(l)
		if p.err != nil {
			return p.err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// readLine offers a line to each kind of report, until one takes it.
func (p *parser) readLine(l line) {
	for _, read := range [...]func(*parser, line) bool{
		(*parser).readTombstone, (*parser).readOops, (*parser).readGlibc, (*parser).readSanitizer, (*parser).readApple,
	} {
		if read(p, l) {
			return
		}
	}
}

// hasRoom counts one more thing that is kept.
func (p *parser) hasRoom() bool {
	if p.err == nil {
		p.err = p.count()
	}
	return p.err == nil
}

func (p *parser) addFrame(f *Frame) {
	if p.hasRoom() {
		p.Frames = append(p.Frames, f)
	}
}
