package engine

import (
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/unwind"
)

// FollowChain returns the frames of PCs that the kernel has found by frame pointers, innermost first. They last until the next walk.
// Code that keeps no frame record hides its caller, so the frame that follows it counts as a guess.
// The stop is StopNone unless the rows show that the stack is whole.
func (t *Tracer) FollowChain(pid uint32, pcs []uint64) ([]unwind.Frame, unwind.Stop, error) {
	t.space, t.isBlocked, t.frames = t.spaceOf(pid), false, t.frames[:0]
	next, stop := unwind.Frame{Source: table.SourceSample}, unwind.StopNone
	for _, pc := range pcs {
		at := pc
		if next.IsReturnAddress {
			at--
		}
		next.PC, next.Mapping = pc, t.space.At(at)
		if next.Mapping == nil && next.IsReturnAddress { // The register held something else.
			break
		}
		if next.Mapping != nil && next.Mapping.Table == nil {
			t.prepare(next.Mapping)
		}
		t.frames = append(t.frames, next)
		keepsRecord, isRoot := next.Mapping.FrameAt(at)
		if isRoot {
			stop = unwind.StopRoot
			break
		}
		next.IsReturnAddress, next.Source = true, table.SourceFramePointer
		next.IsUncertain = next.IsUncertain || !keepsRecord
	}
	if stop == unwind.StopRoot && next.IsUncertain {
		stop = unwind.StopUncertainEnd
	}
	return t.frames, stop, t.takeFailure()
}
