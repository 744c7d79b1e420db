// Package breakpad decodes the STACK records of a Breakpad symbol file.
// Addresses are relative to the module.
//
//	STACK CFI INIT address size register: expression…
//	STACK CFI address register: expression…
//	STACK WIN kind address size prologue epilogue parameters saved locals most-stack 0 uses-ebp
//	STACK WIN kind address size prologue epilogue parameters saved locals most-stack 1 program
//
// Writers leave things out, and the rows allow for that:
//
//   - A rule that is a DWARF expression. PLT stubs and realigned frames are known by their shape, and get no
//     rows.
//   - That _start and glibc's thread_start have no caller. They are known by name.
//   - That a register is undefined. A function that sets SP by itself, as longjmp does, has all others unknown.
//   - Epilogues and most prologues, on Windows and Apple's systems. Those rows are exact only at calls.
//   - Saved registers on Windows x64, in Breakpad's dump_syms. A file that names none has all others unknown.
//   - Leaves on 64-bit Windows. Code under a FUNC or PUBLIC with no record is one, unless a record is damaged.
package breakpad

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/format/framedata"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/objfile/symfile"
)

// Decode adds the rows of f, if it is a symbol file. STACK WIN outranks STACK CFI.
func Decode(ctx context.Context, f *objfile.File, _, out *builder.Builder) error {
	if f.Companion != objfile.Breakpad {
		return nil
	}
	s := f.Records()
	cfi := newCFI(f.Arch, f.Base, f.Size())
	win := framedata.Set{Source: table.SourceBreakpad, Base: f.Base, Executable: f.Executable, Where: symfile.Place}
	var named []table.Range // empty for a PUBLIC record
	var rootStarts []uint64
	damaged := false
	for s.Scan() && ctx.Err() == nil {
		switch isFunc := s.Take("FUNC"); {
		case isFunc || s.Take("PUBLIC"):
			code, name := readSymbol(s, isFunc)
			if f.Arch == arch.X86 || isWindows64(f) {
				named = append(named, code)
			}
			if f.OS == "linux" && (string(name) == "_start" || string(name) == "thread_start" && strings.HasPrefix(f.Name, "libc")) {
				rootStarts = append(rootStarts, code.Start)
			}
			if f.Arch != arch.X86 { // The index of symbols reports the damage.
				continue
			}
		case !s.Take("STACK"):
			// As when pasted from a page or a terminal. The rules before it would be taken to go on.
			if first := s.Field(); bytes.Contains(first, []byte("STACK")) {
				s.Failf("%.40q is not a kind of record", first)
				cfi.dropFunction()
			}
		case s.Take("CFI"):
			cfi.read(s)
		case f.Arch != arch.X86 || !s.Take("WIN"):
			s.Failf("STACK %.20q is not a record for %s", s.Field(), f.Arch)
		default:
			if r := readWin(s); s.Fault() == nil {
				win.Add(r)
			}
		}
		out.Warn(s.Fault())
		damaged = damaged || s.Fault() != nil
	}
	if err := errors.Join(s.Err(), ctx.Err()); err != nil {
		return err
	}
	cfi.endFunction()

	// Unlike a PDB's records, these do not say which of them start a function.
	byStart := func(a, b table.Range) int { return cmp.Compare(a.Start, b.Start) }
	slices.SortFunc(named, byStart)
	win.MarkEntries(func(start uint32) bool {
		_, isNamed := slices.BinarySearchFunc(named, table.Range{Start: uint64(start)}, byStart)
		return isNamed
	})
	err := win.AddTo(ctx, out)
	rows := &cfi.rows
	for _, start := range rootStarts[:min(len(rootStarts), 2)] {
		rows.Override(root(f, start, cfi))
	}
	forgotten := cfi.leaps
	if isWindows64(f) && !namesRegisters(rows) {
		forgotten = []table.Range{builder.Everywhere}
	}
	rows.Override(forgetRegisters(rows, forgotten))
	out.Fill(rows)
	// A file has no records at all if dump_syms found only the PDB. With the executable, its instructions show the leaves.
	if isWindows64(f) && len(cfi.declared) > 0 && !damaged && f.Executable == nil {
		out.Fill(leaves(f, named, cfi.declared))
	}
	return err
}

// readSymbol reads the rest of a FUNC or PUBLIC record. The name lasts until the next record.
func readSymbol(s *symfile.Scanner, hasSize bool) (code table.Range, name []byte) {
	s.Take("m")
	code.Start = s.Hex("address")
	code.End = code.Start
	if hasSize {
		code.End += s.Hex("size")
	}
	s.Field() // the size of its parameters
	return code, s.Rest()
}

// root returns the row of an ELF program's _start, or of glibc's thread_start. dump_syms leaves out that the
// return address is undefined, and what remains is the rules of a function's entry, which would take argc for one.
func root(f *objfile.File, entryPoint uint64, c *cfi) *builder.Builder {
	out := new(builder.Builder)
	i := slices.IndexFunc(c.declared, func(r table.Range) bool { return r.Start == entryPoint })
	if i < 0 {
		return out
	}
	code := table.Range{Start: f.Base + entryPoint, End: f.Base + c.declared[i].End}
	for row := range c.rows.Rows(code) {
		if row.Rules != c.rows.RulesAt(code.Start) {
			return out // A compiler made it, and its rules are those of the binary.
		}
	}
	out.Add(code.Start, code.End, out.Intern(&table.Rules{Source: table.SourceBreakpad}))
	return out
}

func readWin(s *symfile.Scanner) framedata.Record {
	field := func(what string) uint32 {
		n := s.Hex(what)
		if n > math.MaxUint32 {
			s.Failf("the %s, %#x, is more than 32 bits", what, n)
		}
		return uint32(n)
	}
	r := framedata.Record{Place: s.Line()}
	kind := field("type")
	r.Start, r.Size, r.HasPrologue = field("address"), field("size"), field("prologue's size") > 0
	s.Field() // the epilogue's size
	r.Params, r.Saved, r.Locals = field("parameters' size"), field("saved registers' size"), field("locals' size")
	s.Field() // the most that is pushed
	switch hasProgram := field("program flag") != 0; {
	case kind > uint32(framedata.Programmed):
		s.Failf("STACK WIN type %d", kind)
	case hasProgram:
		r.Kind, r.Program = framedata.Programmed, string(s.Rest())
	default:
		r.Kind, r.UsesBP = framedata.Kind(kind), field("base pointer flag") != 0
		if r.Kind == framedata.Programmed {
			r.Kind = framedata.FPO // as Breakpad reads it
		}
	}
	return r
}
