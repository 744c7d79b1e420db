package profile

import (
	"context"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/unwind"
)

// programCode is a process's first mapping of a file. That is its program, which is never unloaded.
type programCode struct {
	mapping unwind.Mapping
	binary  *engine.Binary
}

func (w *walker) addMapping(info *perfdata.Info, r *perfdata.Record) {
	p, from := w.processes.thread(r.PID, r.TID).process, r.Mapping
	if p.inheritedJIT.hasDump() {
		w.adoptJIT(info, p)
	}
	switch {
	case from.IsJITDump():
		w.adoptJIT(info, p)
		w.binaries.addDump(info, w.binaries.jitOf(info, p, nil), from)
	case !isJIT(info, from):
		m, b := w.binaries.mappedFile(info, r)
		w.tracer.Map(p.number, m, b)
		if p.jit.hasDump() {
			p.jit.laterFiles = append(p.jit.laterFiles, laterFile{table.Range{Start: m.Start, End: m.End}, r.Time})
		}
		if p.program == nil && from.Path != vdsoPath {
			p.program = &programCode{m, b}
			w.reclaimMovedCode(p)
		}
	case !w.keepMovedCode(p, from):
		w.adoptJIT(info, p)
		w.mapJIT(p, table.Range{Start: from.Start, End: from.End}, w.binaries.jitOf(info, p, from.Held))
	}
}

// Some programs copy their code into anonymous memory at the same addresses, to have it in huge pages.

// keepMovedCode reports whether anonymous memory holds a file's code, and maps it as that file's if so.
func (w *walker) keepMovedCode(p *process, m *perfdata.Mapping) bool {
	part := table.Range{Start: m.Start, End: m.End}
	if p.program != nil && w.mapAsProgram(p, part) {
		return true
	}
	// A library may have been unloaded, which is not recorded. But no JIT would then put reserved huge pages just there.
	if !strings.HasPrefix(m.Path, "/anon_hugepage") {
		return false
	}
	file, _ := w.tracer.Frame(p.number, m.Start, false) // A walk that needs the file reports the failure.
	b := engine.BinaryOf(file.Mapping)
	return b != nil && b.HasFile() && m.End <= file.Mapping.End
}

// reclaimMovedCode is for a process that ran before the recording. Its mappings come in the order of their addresses.
func (w *walker) reclaimMovedCode(p *process) {
	var anonymous []table.Range
	for part, m := range w.tracer.Code(p.number) {
		if p.jit != nil && engine.BinaryOf(m) == p.jit.binary {
			anonymous = append(anonymous, part)
		}
	}
	for _, part := range anonymous {
		w.mapAsProgram(p, part)
	}
}

func (w *walker) mapAsProgram(p *process, part table.Range) bool {
	m := p.program.mapping
	if m.Start <= part.Start && part.End <= m.End {
		return true
	}
	if part.End != m.Start && part.Start != m.End || !p.program.hasCodeAt(w.ctx, part) {
		return false
	}
	m.Start, m.End, m.FileOffset = part.Start, part.End, m.FileOffset+part.Start-m.Start
	w.tracer.Map(p.number, m, p.program.binary)
	return true
}

// hasCodeAt asks the file, for addresses that the recording has never shown it at.
func (c *programCode) hasCodeAt(ctx context.Context, part table.Range) bool {
	const page = 4096
	layout, _ := c.binary.Layout(ctx) // A walk that needs the file reports the failure.
	m := c.mapping
	m.Place(layout)
	return m.IsPlaced() && slices.ContainsFunc(layout.Segments, func(s table.Segment) bool {
		return s.Executable && s.Address&^(page-1) <= part.Start-m.Bias && part.End-m.Bias < s.Address+s.Size+page
	})
}

// mapJIT adds code that has no file. Its names go by address.
func (w *walker) mapJIT(p *process, part table.Range, j *jit) {
	w.tracer.Map(p.number, unwind.Mapping{Start: part.Start, End: part.End, Placement: unwind.ByBias}, j.binary)
}

// adoptJIT makes a forked process's code its own, since it may compile other functions there than its parent does.
// Most children call exec first, and never need that.
func (w *walker) adoptJIT(info *perfdata.Info, p *process) {
	if p.inheritedJIT == nil {
		return
	}
	own := w.binaries.jitOf(info, p, p.ownJITMap)
	own.parent, p.inheritedJIT = p.inheritedJIT, nil
	if own.hasDump() {
		w.binaries.offerRows(info, own)
	}
	var inherited []table.Range
	for part, m := range w.tracer.Code(p.number) {
		if engine.BinaryOf(m) == own.parent.binary {
			inherited = append(inherited, part)
		}
	}
	for _, part := range inherited {
		w.mapJIT(p, part, own)
	}
}
