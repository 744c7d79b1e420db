// Package backtrace answers for a capture: it feeds the capture's modules and threads
// to a tracer. The server and the command line share it, and differ in their resolvers.
package backtrace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/capture"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/procfs"
	"github.com/unwindd/unwindd/internal/unwind"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// pid is what the tracer calls the captured process.
const pid = 0

// A Request is the work on one capture.
type Request struct {
	// Claim, unless it is nil, is told of the bytes that the answer gains as protobuf, and may refuse them.
	Claim func(bytes int) error

	tracer    *engine.Tracer
	symbolize bool
	maxBytes  int
	// binaries lets the walk of a live process use what its rehearsal has loaded.
	binaries map[moduleKey]*engine.Binary

	// The rest is of the last walk.
	modules   []module
	isOnStack map[*engine.Binary]bool
	unnamed   api.Unnamed
	response  *unwindv1.UnwindCaptureResponse
	size      int // of the response
	// subject is the thread that the signature is of.
	subject *unwindv1.Thread
	// deepFramesLeft is how many more frames the threads may walk past maxFrames.
	deepFramesLeft   int
	hasSoughtJITCode bool
}

type moduleKey struct {
	path, buildID string
	start         uint64
}

type module struct {
	*capture.Module
	binary *engine.Binary
}

// NewRequest checks the options. maxBytes bounds the answer, as protobuf.
func NewRequest(options *unwindv1.UnwindCaptureRequest, tracer *engine.Tracer, maxBytes int) (*Request, error) {
	r := &Request{tracer: tracer, symbolize: options.GetSymbolize() || options.GetSourceLines() > 0, maxBytes: maxBytes, binaries: map[moduleKey]*engine.Binary{}}
	tracer.WillName = r.symbolize
	if err := api.SetSourceLines(tracer, options.GetSourceLines()); err != nil {
		return nil, err
	}
	return r, api.Configure(tracer, options.GetMaxFrames(), cmp.Or(options.GetGuess(), unwindv1.Guess_GUESS_SCAN))
}

// Unwind answers for a capture.
func (r *Request) Unwind(ctx context.Context, c *capture.Capture) (*unwindv1.UnwindCaptureResponse, error) {
	if err := r.walk(ctx, c); err != nil {
		return nil, err
	}
	return r.finish()
}

// UnwindProcess answers for a live process. It stops that twice, each time
// briefly: a rehearsal on the running process loads the tables in between.
func (r *Request) UnwindProcess(ctx context.Context, p *procfs.Process) (*unwindv1.UnwindCaptureResponse, error) {
	for _, isRehearsal := range []bool{true, false} {
		err := capture.Freeze(p.PID, func(c *capture.Capture, release func()) error {
			if isRehearsal {
				release()
			}
			return r.walk(ctx, c)
		})
		if err != nil {
			return nil, err
		}
	}
	return r.finish()
}

func (r *Request) walk(ctx context.Context, c *capture.Capture) error {
	r.response = describeCrash(c)
	r.modules, r.hasSoughtJITCode = nil, false
	r.tracer.EndProcess(pid)
	r.tracer.Coverage = unwind.CoverageModules
	if c.IsCodeKnown {
		r.tracer.Coverage = unwind.CoverageAll
	}
	for _, code := range c.Code {
		r.tracer.Map(pid, c.FilelessMapping(code), nil)
	}
	for i := range c.Modules {
		if err := r.addModule(ctx, c, &c.Modules[i]); err != nil {
			return err
		}
	}
	if err := r.resolveModules(ctx); err != nil {
		return err
	}
	return r.tracer.Fetching(func() error { return r.walkThreads(ctx, c) })
}

func (r *Request) addModule(ctx context.Context, c *capture.Capture, m *capture.Module) error {
	if m.Path == "" && m.Interpreter {
		if err := r.nameInterpreter(ctx, c, m); err != nil {
			return err
		}
	}
	binary := r.binaryOf(c, m)
	r.modules = append(r.modules, module{m, binary})
	mapping := unwind.Mapping{
		Name: diskfile.BaseName(m.Path), Placement: unwind.ByLoadedImage, Loaded: c.Loaded(m),
		HasNoFrameChain: c.OS == capture.Windows && c.Arch == arch.X86_64,
	}
	if m.IsPacked {
		mapping.Placement, mapping.Bias = unwind.ByBias, *m.Bias
	}
	for _, code := range c.CodeOf(m) {
		mapping.Start, mapping.End = code.Start, code.End
		if m.IsCodeOnly {
			mapping.Placement, mapping.FileOffset = unwind.ByFileOffset, binary.Ref.ArchiveOffset+code.Start-m.Start
		}
		r.tracer.Map(pid, mapping, binary)
	}
	return ctx.Err()
}

func (r *Request) binaryOf(c *capture.Capture, m *capture.Module) *engine.Binary {
	key := moduleKey{m.Path, m.BuildID, m.Start}
	if r.binaries[key] == nil {
		r.binaries[key] = r.tracer.Add(c.Ref(m))
	}
	return r.binaries[key]
}

// resolveModules does not wait for a walk, since the answer says of every module whether it is missing. A binary
// may tell where its libraries are, so the program comes first, and then the others downwards, as Linux loads them.
func (r *Request) resolveModules(ctx context.Context) error {
	for _, isProgram := range []bool{true, false} {
		for _, m := range slices.Backward(r.modules) {
			if m.Main != isProgram {
				continue
			}
			if err := m.binary.Peek(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// nameInterpreter takes the path of the dynamic linker from the program's file.
func (r *Request) nameInterpreter(ctx context.Context, c *capture.Capture, interpreter *capture.Module) error {
	for i, m := range c.Modules {
		if m.Main && !m.Interpreter {
			program := r.binaryOf(c, &c.Modules[i])
			err := program.Peek(ctx)
			interpreter.Path = valid(program.Module.Interpreter)
			return err
		}
	}
	return nil
}

func (r *Request) count(bytes int) error {
	r.size += bytes
	if r.size > r.maxBytes {
		return fmt.Errorf("%w: its stacks pass %d bytes; lower maxFrames", api.ErrAnswerTooLarge, r.maxBytes)
	}
	if r.Claim == nil {
		return nil
	}
	return r.Claim(bytes)
}
