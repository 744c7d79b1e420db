package profile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/unwind"
)

// maxStackCopy is the most that perf can copy: a record has 64 KiB.
const maxStackCopy = 65528

// Summary says how the walks stopped, and what to do about it.
type Summary struct {
	binaries *binaries
	tally    *tally // nil for a format without names
	info     *perfdata.Info

	samples, frames int
	stops           [unwind.StopUncertainEnd + 1]int
	// These are of events that copy no stack: those that perf has walked to no known end, and those with only a PC.
	byFramePointer, withoutChain int
	// These lacked memory that a larger copy would not have, or had no caller to find.
	atSwitch, beyondCopy int
	guessed              int
	stackSize            uint32                    // the largest copy that proved too small
	stoppedIn            map[*engine.Binary]int    // for lack of a rule
	processOf            map[*engine.Binary]string // of the last such sample
	// withoutTable counts the samples that met a binary without a table.
	withoutTable map[*engine.Binary]*sampleCount

	// The rest is of a live recording.
	walkedInKernel int
	remapped       int // their walks in the kernel were by mappings that had just been replaced
	misstated      int // or by a row that had not yet been found wrong
	cutForRoom     int
	warnings       []Warning
}

// sampleCount counts each sample once, however many of its frames ask.
type sampleCount struct{ samples, lastSample int }

func newSummary(bs *binaries, counted *tally) *Summary {
	return &Summary{
		binaries: bs, tally: counted,
		stoppedIn: map[*engine.Binary]int{}, processOf: map[*engine.Binary]string{}, withoutTable: map[*engine.Binary]*sampleCount{},
	}
}

// Warning is something that the profile lacks.
type Warning struct{ Subject, Text string }

func (s *Summary) add(st *stack) {
	s.samples, s.frames = s.samples+1, s.frames+len(st.frames)
	isUnwound := st.Event.HasUserStacks()
	switch {
	case !isUnwound && st.isCut() && st.UserChain.Len() > 0:
		s.byFramePointer++
	case !isUnwound && st.isCut():
		s.withoutChain++
	case st.hasSwitchedStacks:
		s.atSwitch++
	case st.isBeyondCopy:
		s.beyondCopy++
	case st.isRemapped:
		s.remapped++
	case st.isMisstated:
		s.misstated++
	case st.isCutForRoom:
		s.cutForRoom++
	default:
		s.stops[st.stop]++
	}
	var last *unwind.Mapping
	for i := range st.frames {
		last = st.frames[i].Mapping
		if last != nil && last.Table == nil {
			s.countWithoutTable(engine.BinaryOf(last))
		}
	}
	if st.isUncertain() {
		s.guessed++
	}
	switch {
	case st.hasSwitchedStacks:
	case st.stop == unwind.StopMissingMemory:
		s.stackSize = max(s.stackSize, st.Event.StackSize)
	case st.stop == unwind.StopNoRule && last != nil:
		s.stoppedIn[engine.BinaryOf(last)]++
		s.processOf[engine.BinaryOf(last)] = st.process
	}
}

func (s *Summary) countWithoutTable(b *engine.Binary) {
	count := s.withoutTable[b]
	if count == nil {
		count = new(sampleCount)
		s.withoutTable[b] = count
	}
	if count.lastSample != s.samples {
		count.samples, count.lastSample = count.samples+1, s.samples
	}
}

// Warnings lists what was lost or missing. An empty Subject is the recording.
func (s *Summary) Warnings() (warnings []Warning) {
	warnings = slices.Clone(s.warnings)
	if s.info.Damage != nil {
		warnings = append(warnings, Warning{"", fmt.Sprintf(
			"%v; the %d samples that could be read were used: copy it again, or record again and stop perf with Ctrl-C", s.info.Damage, s.samples)})
	}
	if s.info.Lost > 0 {
		warnings = append(warnings, Warning{"", fmt.Sprintf(
			"perf could not keep up, and lost %d records: record with a larger buffer (-m 16M) or a lower rate (-F)", s.info.Lost)})
	}
	for _, b := range s.binaries.withKernel() {
		if text := s.warningAbout(b); text != "" {
			warnings = append(warnings, Warning{pathOf(b), text})
		}
	}
	if s.lacksPythonFrames() {
		warnings = append(warnings, Warning{"Python", "only the interpreter's functions are shown: " + pythonRuntime.forNames})
	}
	return warnings
}

// lacksPythonFrames reports whether CPython was sampled without the trampolines that name its functions.
func (s *Summary) lacksPythonFrames() bool {
	if s.tally == nil {
		return false
	}
	has := func(prefix string) bool {
		return slices.ContainsFunc(s.tally.locations, func(l location) bool {
			return len(l.calls) > 0 && strings.HasPrefix(l.calls[len(l.calls)-1].symbol, prefix)
		})
	}
	return has("_PyEval_EvalFrameDefault") && !has("py::")
}

func (s *Summary) warningAbout(b *engine.Binary) string {
	warning := b.Module.Warning
	if b.Ref.WrongID != "" && !b.HasUnwind() {
		warning = "the stacks do not fit the build that perf found there, so it may have been replaced during the recording: record again with --buildid-mmap"
	} else if warning != "" && b.HasFile() && b.BuildID() == "" && !s.info.IsLive {
		warning += "; perf records build IDs with --buildid-mmap"
	}
	switch {
	case warning != "" && !b.HasFile():
	case warning != "" && s.withoutTable[b] != nil:
		return fmt.Sprintf("not unwound in %d samples: %s", s.withoutTable[b].samples, warning)
	case b.Symbols != nil && len(b.Symbols.Warnings) > 0:
		return "names are lacking: " + b.Symbols.Warnings[0]
	}
	return warning
}

// String has a line for each way in which walks ended.
func (s *Summary) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d samples, %d user frames\n", s.samples, s.frames)
	line := func(count int, what string) {
		if count > 0 {
			fmt.Fprintf(&text, "%8d %5.1f%%  %s\n", count, 100*float64(count)/float64(s.samples), what)
		}
	}
	line(s.stops[unwind.StopRoot], "reached the outermost frame")
	line(s.stops[unwind.StopUncertainEnd], "came to an end through a guess, and may lack frames")
	line(s.stops[unwind.StopMissingMemory], "ran out of copied stack"+s.copyAdvice())
	line(s.atSwitch, "stopped where the code had switched stacks, as Go's runtime does"+s.rootAdvice("also reads the goroutine's"))
	line(s.beyondCopy, "needed memory that no copy has, as past an untouched page or in a coroutine's caller"+s.rootAdvice("reads past such pages"))
	line(s.byFramePointer, "end where perf's walk by frame pointers did: 'unwindd record' needs none")
	line(s.withoutChain, "are of events recorded without stacks: use 'unwindd record', or perf with --call-graph dwarf")
	line(s.cutForRoom, "were cut because the recorder fell behind: lower the rate with -F")
	line(s.remapped, "were cut because a library had just been replaced")
	line(s.misstated, "were cut at unwind information that had not yet been found wrong")
	line(s.stops[unwind.StopMissingBinary], "stopped at a missing binary: see the warnings")
	line(s.stops[unwind.StopNoRule], "stopped at code without unwind information"+s.ruleAdvice())
	line(s.stops[unwind.StopUnmapped], "stopped at an address in no mapping, as during exec or after lost records")
	line(s.stops[unwind.StopMissingRegister], "needed a register that was not known"+s.registerAdvice())
	line(s.stops[unwind.StopBadFrame], "stopped at an impossible frame: check the binaries with 'unwindd verify'")
	line(s.stops[unwind.StopMaxFrames], fmt.Sprintf("were cut at %d frames", cmp.Or(s.binaries.tracer.MaxFrames, unwind.DefaultMaxFrames)))
	line(s.stops[unwind.StopNone], "had no user stack, as in a kernel thread or in the middle of exec or exit")
	line(s.guessed, "of all have frames guessed from the frame pointer")
	line(s.walkedInKernel, "of all were walked in the kernel, with no copy of the stack")
	return text.String()
}

// Brief is the summary in a few words.
func (s *Summary) Brief() string {
	whole := s.stops[unwind.StopRoot] + s.stops[unwind.StopNone]
	return fmt.Sprintf("%d samples, %d of them cut short or uncertain", s.samples, s.samples-whole)
}

func (s *Summary) registerAdvice() string {
	if s.info.IsLive {
		return ""
	}
	return ": record without --user-regs"
}

func (s *Summary) copyAdvice() string {
	switch {
	case s.info.IsLive && s.stackSize > maxStackCopy:
		return ""
	case s.info.IsLive:
		return ": run as root to walk them in the kernel"
	}
	// Nothing tells how much deeper the stacks go, so no lesser size is sure to do.
	if s.stackSize >= maxStackCopy {
		return ", though perf copied all that it can: 'unwindd record' as root has no such limit"
	}
	return fmt.Sprintf(": 'unwindd record' as root has no such limit, and perf's is --call-graph dwarf,%d", maxStackCopy)
}

// rootAdvice says what the walk in the kernel does better, unless that was used.
func (s *Summary) rootAdvice(gain string) string {
	if s.info.IsLive && s.info.Events[0].StackSize > maxStackCopy {
		return ""
	}
	return ": 'unwindd record' as root " + gain
}

func (s *Summary) ruleAdvice() string {
	if len(s.stoppedIn) == 0 {
		return ""
	}
	worst := slices.MaxFunc(slices.Collect(maps.Keys(s.stoppedIn)), func(a, b *engine.Binary) int {
		return cmp.Or(cmp.Compare(s.stoppedIn[a], s.stoppedIn[b]), strings.Compare(a.Ref.Path, b.Ref.Path))
	})
	if !worst.HasFile() {
		return ", most often a JIT's: " + runtimeOf(s.processOf[worst]).forStacks
	}
	return ", most often in " + api.Printable(pathOf(worst)) + ": 'unwindd verify' lists the gaps"
}
