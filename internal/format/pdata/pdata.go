// Package pdata decodes the exception tables of 64-bit Windows images. The
// exception directory, usually the section .pdata, is an array of entries:
//
//	x64    | start | end | unwind info |                     x64.go, x64epilog.go
//	ARM64  | start | record, or the same packed in a word |  arm64.go, arm64codes.go, arm64packed.go
//
// Each field has 4 bytes, and addresses are relative to the image's base. Both
// forms list a prolog's steps from the last to the first, so a row comes from
// undoing the steps that have been taken (frame.go).
//
// The specifications are Microsoft's "x64 exception handling" and "ARM64
// exception handling".
//
// Code between entries is a leaf, unless it calls or changes SP or the link register. Machine, trap and context
// frames are signal frames; no other tool checks our layout of a trap frame. A frame that holds SVE registers
// has rows only if it has a frame pointer.
package pdata

import (
	"cmp"
	"context"
	"debug/pe"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

// Entries can share codes and code, so work is limited by the size of the file.
// A unit is a code read or undone, or a byte of instructions.
const (
	workPerByte = 16
	workAtLeast = 1 << 20
)

// decoder is what the two architectures share.
type decoder struct {
	file    *objfile.File
	image   *objfile.Loaded
	code    []table.Range
	out     *builder.Builder
	lift    lift.Lifter
	work    int64         // what is left
	covered []table.Range // by entries, sound or not; empty if the length is not known
	scratch table.Rules
}

// Decode adds the rows of f's exception table, if it has one, and of the leaf functions between its entries.
func Decode(ctx context.Context, f *objfile.File, _, out *builder.Builder) error {
	directory := f.PEDirectory(pe.IMAGE_DIRECTORY_ENTRY_EXCEPTION)
	if f.PE == nil || !f.HasCode || f.Arch == arch.X86 {
		return nil
	}
	d := &decoder{
		file: f, image: f.Loaded(), code: f.Code(), out: out, lift: lift.For(f.Arch).NewLifter(),
		work: workAtLeast + workPerByte*f.Size(),
	}
	var err error
	if size := directory.End - directory.Start; size > 0 {
		entries := d.image.At(directory.Start, size)
		if whole := entries; whole.Bytes(size) == nil {
			out.Warn(fmt.Errorf("the exception directory: %w", whole.Err()))
		}
		if f.Arch == arch.ARM64 {
			err = d.decodeARM64(ctx, entries)
		} else {
			err = d.decodeX64(ctx, entries)
		}
	}
	if err == nil {
		err = d.addLeaves(ctx)
	}
	return cmp.Or(d.image.Err(), err)
}

// stop returns the reason, if there is one, to decode no further entry.
func (d *decoder) stop(ctx context.Context) error {
	if d.work < 0 {
		return fmt.Errorf(".pdata: %w: its entries share too much, so the last of them have no rows", table.ErrUnsupported)
	}
	return ctx.Err()
}

func (d *decoder) address(rva uint32) uint64 { return d.file.Base + uint64(rva) }

func (d *decoder) at(rva uint32) cursor.Cursor { return d.image.At(d.address(rva), ^uint64(0)) }

// cover notes an entry's range, and fails the entry unless that is code.
func (d *decoder) cover(entry *cursor.Cursor, r table.Range) {
	i, _ := slices.BinarySearchFunc(d.code, r.Start+1, func(code table.Range, at uint64) int { return cmp.Compare(code.End, at) })
	if r.End < r.Start || i == len(d.code) || r.Start < d.code[i].Start || r.End > d.code[i].End {
		entry.Failf("the range %#x-%#x is not code", r.Start, r.End)
		r.End = r.Start
	}
	d.covered = append(d.covered, r)
}

// intern returns no rules for a frame whose caller cannot be found.
func (d *decoder) intern(f *frame) builder.RulesID {
	if !f.rules(d.file.Arch, &d.scratch) {
		return 0
	}
	return d.out.Intern(&d.scratch)
}

// addLeaves applies the rule that a function with no entry leaves SP and the
// return address alone. Assembly code often breaks it, so a stretch that
// does is left to the instruction analysis.
func (d *decoder) addLeaves(ctx context.Context) error {
	a := d.file.Arch
	entry := newFrame(a)
	leaf := d.intern(&entry)
	slices.SortFunc(d.covered, func(x, y table.Range) int { return cmp.Compare(x.Start, y.Start) })
	covered := d.covered
	for _, code := range d.code {
		at, afterDamage := code.Start, false
		add := func(end uint64) {
			if at < end && !afterDamage && d.isLeaf(at, end) {
				d.out.Add(at, end, leaf)
			}
		}
		for ; len(covered) > 0 && covered[0].Start < code.End; covered = covered[1:] {
			add(covered[0].Start)
			at, afterDamage = max(at, covered[0].End), covered[0].Start == covered[0].End
		}
		add(code.End)
		if err := d.stop(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) isLeaf(start, end uint64) bool {
	a := d.file.Arch
	step := lift.For(a).Align
	code := d.instructions(start, end)
	for at := uint64(0); at < uint64(len(code)); {
		if code[at] == 0xcc && step == 1 { // padding, which is most of what there is
			at++
			continue
		}
		in := d.lift(code[at:], start+at)
		if in == nil {
			at += step
			continue
		}
		if in.Flow == lift.Call || slices.ContainsFunc(in.Ops, func(op lift.Op) bool {
			written := arch.Reg(op.Dst)
			return op.Kind != lift.Store && op.Dst < lift.Temp && (written == a.Link || written == a.SP && in.Flow != lift.Return)
		}) {
			return false
		}
		at += uint64(in.Len)
	}
	return uint64(len(code)) == end-start
}

// instructions returns as much of a range as the file has.
func (d *decoder) instructions(start, end uint64) []byte {
	c := d.image.At(start, end-start)
	d.work -= int64(c.Left())
	return c.Bytes(uint64(c.Left()))
}
