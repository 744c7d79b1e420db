//go:build linux && amd64

package trace

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

// Options narrow a recording.
type Options struct {
	// Start names a function of the program, to be recorded from its first call
	// until it is left. Without it the whole process is, dynamic loader included.
	Start string
	// Quick steps an instruction only the first time that it runs, unless it calls or
	// returns. It is for x86-64 programs with one thread, and no signals or longjmp.
	Quick bool
	// Skip names a function of the program whose calls a quick recording leaves out.
	Skip string
	// Depth is the most callers that a sample has, or 0 for all. It needs a Start.
	Depth int
}

// A sample's stack reaches from the red zone to a little past the outermost caller. The
// former is largest on ppc64le, and on s390x a callee saves its registers in the latter.
const (
	belowSP     = 288
	aboveCaller = 160
	stackLimit  = 64 << 10
)

// environment leaves lazy binding on, and keeps the tester's settings out.
var environment = []string{"LC_ALL=C"}

// errFinished is how a stepper says that the program has exited with status 0.
var errFinished = errors.New("the program has finished")

// stepper controls a program. Each method returns once it has stopped again.
type stepper interface {
	// step runs next, the instruction at from.pc. innermost may be nil.
	step(from state, next instruction, innermost *Caller) (state, error)
	// deliver hands from.signal over, and stops on entry to its handler.
	deliver(from state) (state, error)
	runTo(address uint64) (state, error)
	kill()
}

// Record runs a program, which must succeed, and takes a sample at each distinct PC.
func Record(ctx context.Context, opts Options, program string, args ...string) (*Trace, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	file, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	c := cpus[file.Machine]
	if c == nil {
		return nil, fmt.Errorf("%s: cannot step %v", program, file.Machine)
	}
	r := recorder{
		cpu: c, depth: opts.Depth, seen: map[uint64]instruction{}, sampled: map[uint64]bool{},
		shadow: shadow{returns: map[place]activation{}},
		trace:  Trace{Arch: c.name, Registers: c.registers, Saved: c.saved, Whole: opts.Start == ""},
	}
	launch := launchEmulated
	if c.qemu == nil {
		launch = launchNative
	}
	unpin, err := pin()
	if err != nil {
		return nil, fmt.Errorf("choosing a CPU: %w", err)
	}
	defer unpin()
	if r.stepper, r.memory, r.now, err = launch(ctx, c, path, args); err != nil {
		return nil, fmt.Errorf("starting %s: %w", program, err)
	}
	defer r.memory.file.Close()
	defer r.stepper.kill()
	if opts.Start != "" {
		if err := r.skipTo(path, file, opts.Start); err != nil {
			return nil, fmt.Errorf("running %s to %s: %w", program, opts.Start, err)
		}
	}
	if opts.Skip != "" {
		if r.skipped, err = r.memory.symbol(path, file, opts.Skip); err != nil {
			return nil, fmt.Errorf("%s: %w", program, err)
		}
	}
	advance := r.advance
	if n, ok := r.stepper.(*native); ok && opts.Quick {
		b := &breakpoints{n, map[uint64]byte{}}
		r.stepper = b
		advance = func() error { return r.advanceQuickly(b) }
	}
	for r.trace.Whole || r.shadow.top() != nil {
		if err := advance(); errors.Is(err, errFinished) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s, step %d at %#x: %w", program, r.trace.Steps, r.now.pc, errors.Join(err, ctx.Err()))
		}
	}
	return &r.trace, nil
}

type recorder struct {
	cpu     *cpu
	stepper stepper
	memory  *memory
	now     state
	shadow  shadow
	seen    map[uint64]instruction
	sampled map[uint64]bool
	depth   int
	skipped uint64 // the address of Options.Skip
	trace   Trace
}

func (r *recorder) skipTo(path string, file *elf.File, symbol string) error {
	address, err := r.memory.symbol(path, file, symbol)
	if err != nil {
		return err
	}
	if r.now, err = r.stepper.runTo(r.cpu.codeAddress(address)); err != nil {
		return err
	}
	r.shadow.push(r.callerOnEntry(r.now))
	return nil
}

// advance runs one instruction, or delivers one signal.
func (r *recorder) advance() error {
	before := r.now
	if before.signal != 0 {
		return r.enterHandler()
	}
	if !r.sampled[before.pc] && !r.shadow.escaping {
		if err := r.sample(); err != nil {
			return err
		}
	}
	next, ok := r.seen[before.pc]
	if !ok {
		next = r.cpu.classify(r.memory.read(before.pc, longestInstruction), before.thumb)
		r.seen[before.pc] = next
	}
	after, err := r.stepper.step(before, next, r.shadow.top())
	if err != nil {
		return err
	}
	r.now = after
	r.trace.Steps++
	if after.signal != 0 && after.pc == before.pc {
		return nil // the signal came first
	}
	// On arm any branch may have a condition, and fall through.
	taken := r.cpu.name != "arm" || after.pc != before.pc+next.size
	if next.kind == call {
		if caller := r.callerOnEntry(after); taken || caller.PC == after.pc {
			r.shadow.push(caller)
			return nil
		}
	}
	r.shadow.arrive(after.pc, after.sp, next.kind == indirectJump && taken)
	return nil
}

// enterHandler adds two frames: the interrupted one, and the trampoline to which
// the handler will return.
func (r *recorder) enterHandler() error {
	interrupted := r.now
	entry, err := r.stepper.deliver(interrupted)
	if err != nil {
		return err
	}
	r.now = entry
	r.shadow.push(&Caller{PC: interrupted.pc, SP: interrupted.sp, Saved: r.saved(interrupted), Interrupted: true})
	r.shadow.push(r.callerOnEntry(entry))
	return nil
}

// callerOnEntry reads the caller of a function that has yet to run an instruction.
func (r *recorder) callerOnEntry(s state) *Caller {
	if r.cpu.link != "" {
		return &Caller{PC: r.cpu.codeAddress(r.cpu.register(s, r.cpu.link)), SP: s.sp, Saved: r.saved(s)}
	}
	word := uint64(r.cpu.word)
	return &Caller{PC: r.cpu.number(r.memory.read(s.sp, word)), SP: s.sp + word, Saved: r.saved(s)}
}

func (r *recorder) saved(s state) []uint64 {
	values := make([]uint64, len(r.cpu.saved))
	for i, name := range r.cpu.saved {
		values[i] = r.cpu.register(s, name)
	}
	return values
}

func (r *recorder) sample() error {
	callers := r.shadow.callers
	if r.depth > 0 {
		callers = callers[max(0, len(callers)-r.depth):]
	}
	s := Sample{PC: r.now.pc, Registers: r.now.registers, StackAddress: r.now.sp - belowSP, Callers: slices.Clone(callers)}
	slices.Reverse(s.Callers)
	end, err := r.now.sp, r.noteMapping(s.PC)
	for _, c := range s.Callers {
		end, err = max(end, c.SP), errors.Join(err, r.noteMapping(c.PC))
	}
	s.Stack = r.memory.read(s.StackAddress, min(end+aboveCaller-s.StackAddress, stackLimit))
	// Most instructions leave the stack as it is, and sharing it saves gigabytes.
	if n := len(r.trace.Samples); n > 0 && bytes.Equal(s.Stack, r.trace.Samples[n-1].Stack) {
		s.Stack = r.trace.Samples[n-1].Stack
	}
	r.trace.Samples = append(r.trace.Samples, s)
	r.sampled[s.PC] = true
	return err
}

func (r *recorder) noteMapping(pc uint64) error {
	holdsPC := func(m Mapping) bool { return m.Start <= pc && pc < m.End }
	if slices.ContainsFunc(r.trace.Mappings, holdsPC) {
		return nil
	}
	m, err := r.memory.find(holdsPC)
	if err != nil {
		return fmt.Errorf("the mapping of %#x: %w", pc, err)
	}
	r.trace.Mappings = append(r.trace.Mappings, m)
	return nil
}
