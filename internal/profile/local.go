package profile

import (
	"context"
	"runtime"
	"sync"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/unwind"
)

// localWalker walks in this process, on the stack bytes where they were read.
// It decodes only the binaries that walks reach.
type localWalker struct {
	ctx  context.Context
	sink *sink

	decoding sync.WaitGroup
	slots    chan struct{} // bounds the memory of decodes ahead of need

	// Reused from sample to sample.
	walker unwind.Walker
	state  unwind.Sample
	stack  stack
}

func newLocalWalker(ctx context.Context, out *sink) *localWalker {
	w := &localWalker{ctx: ctx, sink: out, slots: make(chan struct{}, min(runtime.GOMAXPROCS(0), 4))}
	w.walker.Guess, w.state.Memory = unwind.GuessFramePointer, make([]unwind.Region, 1)
	return w
}

func (w *localWalker) walk(samples []sample, _ []*image) error {
	for i := range samples {
		w.prefetch(&samples[i])
	}
	for i := range samples {
		s := &samples[i]
		if w.stack.sample = s; s.layout != nil {
			w.unwind(s)
		} else {
			w.stack.frames, w.stack.stop = s.recordedFrames(w.stack.frames[:0]), unwind.StopNone
		}
		w.sink.add(&w.stack)
	}
	if err := w.ctx.Err(); err != nil {
		return err
	}
	return w.sink.writer.Flush()
}

func (w *localWalker) close() error {
	w.decoding.Wait()
	return nil
}

// prefetch starts to decode the binary that a sample is in, on another core.
func (w *localWalker) prefetch(s *sample) {
	if s.layout == nil {
		return
	}
	const maxSearched = 128 // a JIT can have many thousands, and a miss only costs a wait later
	pc := s.Registers.At(s.layout.PC)
	for i := len(s.mappings) - 1; i >= max(0, len(s.mappings)-maxSearched); i-- {
		m := &s.mappings[i]
		if pc < m.Start || pc >= m.End {
			continue
		}
		if b := m.Owner.(*binary); !b.prefetched && b.kind != jitCode {
			b.prefetched = true
			w.decoding.Go(func() {
				w.slots <- struct{}{}
				b.decode(w.ctx)
				<-w.slots
			})
		}
		return
	}
}

func (w *localWalker) unwind(s *sample) {
	w.walker.Arch, w.state.PC = s.layout.Arch, s.Registers.At(s.layout.PC)
	w.state.Registers.Reset()
	for _, r := range s.layout.Registers {
		w.state.Registers.Set(r.Reg, s.Registers.At(r.Index))
	}
	w.state.Memory[0] = unwind.Region{Address: s.Registers.At(s.layout.SP), Data: s.Stack}
	for space := s.space(); ; {
		frames, outcome := w.walker.Walk(space, &w.state, w.stack.frames[:0])
		if w.stack.frames, w.stack.stop = frames, outcome.Stop; !w.loadTable(space, frames) {
			return
		}
	}
}

// loadTable supplies the first table that a walk lacked and could have had.
func (w *localWalker) loadTable(space *unwind.Space, frames []unwind.Frame) bool {
	for i := range frames {
		if m := frames[i].Mapping; m != nil && m.Table == nil && m.BuildID != "" {
			b := m.Owner.(*binary)
			if b.decode(w.ctx); b.table != nil {
				space.SetTable(m, b.table)
				return true
			}
		}
	}
	return false
}

// decode returns once the binary has a table or a lack.
func (b *binary) decode(ctx context.Context) {
	b.once.Do(func() {
		file, err := b.open()
		if b.lack = err; err != nil {
			return
		}
		defer file.Close()
		result, err := decoder.Decode(ctx, []*decoder.Binary{file.header}, decoder.Options{})
		if b.lack = err; err == nil {
			b.table = result.Table
		}
	})
}
