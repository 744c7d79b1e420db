// Package export writes a table in the forms that other unwinders read.
package export

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/unwind"
)

// The layout and the numbers below are those of docs/bpf.md. Programs are
// compiled against them, so a change needs a new version.
const (
	bpfMagic      = "UNWINDBP"
	bpfVersion    = 1
	bpfHeaderSize = 32
	bpfRowSize    = 16
)

const (
	cfaGap uint8 = iota
	cfaRoot
	cfaInexpressible
	cfaSP
	cfaFP
	cfaPLT
	// These are only for the recorder.
	cfaSignal
	cfaFPInOtherStack
)

const (
	valueUnknown uint8 = iota
	valueLive
	valueSaved
)

var (
	bpfMachines   = map[*arch.Arch]elf.Machine{arch.X86_64: elf.EM_X86_64, arch.ARM64: elf.EM_AARCH64}
	bpfCFAKinds   = map[unwind.ShortKind]uint8{unwind.ShortSP: cfaSP, unwind.ShortFP: cfaFP, unwind.ShortPLT: cfaPLT}
	bpfValueKinds = map[unwind.ShortKind]uint8{unwind.ShortLive: valueLive, unwind.ShortSaved: valueSaved}
)

// bpfRules is a row without its address. The zero value is a gap.
type bpfRules struct {
	cfaOffset          int32
	raOffset, fpOffset int16
	cfa, ra, fp        uint8
}

// BPF returns the fixed-width form of a table, for unwinders that run in the kernel.
func BPF(t *table.Table) ([]byte, error) {
	machine, ok := bpfMachines[t.Arch()]
	if !ok {
		return nil, fmt.Errorf("bpf tables are for x86_64 and arm64, and this binary is %s", t.Arch())
	}
	out, base, err := appendRows(make([]byte, bpfHeaderSize, bpfHeaderSize+bpfRowSize*t.Boundaries()), t)
	if err != nil {
		return nil, err
	}
	copy(out, bpfMagic)
	binary.LittleEndian.PutUint16(out[8:], bpfVersion)
	binary.LittleEndian.PutUint16(out[10:], uint16(machine))
	binary.LittleEndian.PutUint32(out[12:], bpfRowSize)
	binary.LittleEndian.PutUint64(out[16:], uint64(len(out)-bpfHeaderSize)/bpfRowSize)
	binary.LittleEndian.PutUint64(out[24:], base)
	return out, nil
}

// RecorderRules are a row without its address, for our own walker.
type RecorderRules [bpfRowSize - 4]byte

// ForRecorder converts rules as BPF does. Two more kinds, which the published layout lacks, cross signal frames and stack switches.
func ForRecorder(t *table.Table, r *table.Rules) RecorderRules {
	var out RecorderRules
	recorderRules(t, r).appendTo(out[:0])
	return out
}

func appendRows(out []byte, t *table.Table) (_ []byte, base uint64, err error) {
	rules := t.NumberedRules()
	converted := make([]bpfRules, len(rules))
	for number := 1; number < len(rules); number++ {
		converted[number] = publishedRules(t, &rules[number])
	}
	var last bpfRules
	start := len(out)
	for b := range t.AllBoundaries() {
		next := converted[b.Number]
		if next == last {
			continue
		}
		if len(out) == start {
			base = b.Address
		}
		if b.Address-base > math.MaxUint32 {
			return nil, 0, fmt.Errorf("a bpf table spans at most 4 GiB, and this binary has rows at %#x and %#x", base, b.Address)
		}
		out, last = next.appendTo(binary.LittleEndian.AppendUint32(out, uint32(b.Address-base))), next
	}
	return out, base, nil
}

func publishedRules(t *table.Table, r *table.Rules) bpfRules {
	if t.Scope(r) >= table.AtCalls { // Only the server's walk can check such a row against the stack.
		return bpfRules{cfa: cfaInexpressible}
	}
	return convertToBPF(unwind.Shorten(r, t.Arch()))
}

func recorderRules(t *table.Table, r *table.Rules) bpfRules {
	switch {
	case r.Flags&table.Signal != 0:
		return convertSignalFrame(r, t.Arch())
	case r.Flags&table.StackSwitch != 0 && t.Scope(r) < table.AtCalls:
		return convertStackSwitch(r, t.Arch())
	}
	return publishedRules(t, r)
}

func convertToBPF(short unwind.Short) bpfRules {
	switch short.CFA {
	case unwind.ShortNone:
		return bpfRules{cfa: cfaInexpressible}
	case unwind.ShortRoot:
		return bpfRules{cfa: cfaRoot}
	}
	rules := bpfRules{
		cfa: bpfCFAKinds[short.CFA], cfaOffset: short.CFAOffset,
		ra: bpfValueKinds[short.RA], raOffset: short.RAOffset,
		fp: bpfValueKinds[short.FP],
	}
	if rules.fp == valueSaved {
		rules.fpOffset = short.FPOffset
	}
	return rules
}

// convertSignalFrame takes the rules of a trampoline that finds every register at an offset from SP,
// and the link register after FP, as Linux saves them.
func convertSignalFrame(r *table.Rules, a *arch.Arch) bpfRules {
	sp, hasSP := r.Reg(a.SP)
	if !hasSP {
		sp = r.CFA
	}
	fp, _ := r.Reg(a.FP)
	link, _ := r.Reg(a.Link)
	isSaved := func(rule table.Rule) bool { return rule == table.SavedAt(a.SP, int64(int16(rule.Offset))) }
	hasLink := a.Link == arch.None || link == table.SavedAt(a.SP, fp.Offset+int64(a.WordSize))
	if !r.Source.HasTrampolines() || !isSaved(sp) || !isSaved(r.RA) || !isSaved(fp) || !hasLink {
		return bpfRules{cfa: cfaInexpressible}
	}
	return bpfRules{cfa: cfaSignal, cfaOffset: int32(sp.Offset), raOffset: int16(r.RA.Offset), fpOffset: int16(fp.Offset)}
}

// convertStackSwitch takes the rules of a function that has left FP in its caller's stack, as Go's systemstack does.
func convertStackSwitch(r *table.Rules, a *arch.Arch) bpfRules {
	plain := *r
	plain.Flags &^= table.StackSwitch
	rules := convertToBPF(unwind.Shorten(&plain, a))
	if rules.cfa != cfaFP {
		return bpfRules{cfa: cfaInexpressible}
	}
	rules.cfa = cfaFPInOtherStack
	return rules
}

func (r bpfRules) appendTo(out []byte) []byte {
	out = binary.LittleEndian.AppendUint32(out, uint32(r.cfaOffset))
	out = binary.LittleEndian.AppendUint16(out, uint16(r.raOffset))
	out = binary.LittleEndian.AppendUint16(out, uint16(r.fpOffset))
	return append(out, r.cfa, r.ra, r.fp, 0)
}
