package backtrace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/unwind"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// A signature is the signal and the names of the program's own innermost calls. It has no
// address or line, which every build moves, and an inlined call counts like any other.
// The system's calls are left out, since they differ from one machine to the next.

const callsInSignature = 3

// A call is one function in a frame.
type call struct {
	function, module string // either may be ""
	offset           uint64 // in the module
	count            int    // of its frame in a recursion, or else 1
	isUncertain      bool
	isSignalFrame    bool
}

func (c call) isOwn() bool {
	return (c.function != "" || c.module != "") && !c.isSignalFrame && !isSystemModule(c.module) && !isSystemFunction(c.function)
}

func (c call) String() string {
	name := cmp.Or(c.function, c.module, "?")
	if c.isUncertain {
		return name + "?"
	}
	return name
}

// signature takes an answer whose frames have their symbols.
func signature(resp *unwindv1.UnwindCaptureResponse, thread *unwindv1.Thread) string {
	calls := callsOf(thread, resp.GetModules())
	// A handler that ends the process is the same for every crash, so the code that it interrupted counts.
	wasHandled := false
	for i := len(calls) - 1; i >= 0 && wasRaised(resp) && !wasHandled; i-- {
		if calls[i].isSignalFrame {
			calls, wasHandled = calls[i+1:], true
		}
	}
	var names []string
	if isOverflow(resp, thread, wasHandled) {
		names = recurringNames(calls)
	}
	if names == nil {
		names = innermostNames(withoutAbort(calls))
	}
	return strings.Join(append([]string{cmp.Or(resp.GetSignal(), "no crash")}, names...), " | ")
}

// callsOf lists a thread's calls, innermost first, with a recursion given once.
func callsOf(thread *unwindv1.Thread, modules []*unwindv1.Module) (calls []call) {
	isGuessed := false
	for _, run := range api.RunsOf(thread) {
		for _, f := range run.GetFrames() {
			// Whether a frame's size is in doubt depends on stale words in the stack, which must not split a group of crashes.
			isGuessed = isGuessed || table.Source(f.GetSource()).IsGuess() && f.GetSource() != unwindv1.Source_SOURCE_FRAME_SIZE
			c := call{count: int(run.GetCount()), isUncertain: isGuessed, isSignalFrame: f.GetIsSignalFrame()}
			if m := api.ModuleAt(modules, f.GetPc()); m != nil {
				c.module, c.offset = stableModuleName(m.GetName()), f.GetPc()-m.GetStart()
			}
			if len(f.GetSymbols()) == 0 {
				calls = append(calls, c)
			}
			for _, s := range f.GetSymbols() {
				c.function = stableFunctionName(s.GetFunction())
				calls = append(calls, c)
			}
		}
	}
	return calls
}

// wasRaised reports whether the process sent itself the signal.
func wasRaised(resp *unwindv1.UnwindCaptureResponse) bool {
	return resp.GetSignal() == "SIGABRT" || resp.GetSignalCode() == "SIGABRT" || resp.GetSignalCode() == "SI_TKILL"
}

// isOverflow reports whether a recursion has used up the stack. Any call may have been the one that did not fit.
func isOverflow(resp *unwindv1.UnwindCaptureResponse, thread *unwindv1.Thread, wasHandled bool) bool {
	const largestFrame = 256 << 10
	switch {
	case thread.GetFolded() == nil && len(thread.GetFrames()) <= unwind.DefaultMaxFrames:
		return false
	case resp.GetSignal() == "EXCEPTION_STACK_OVERFLOW":
		return true
	case resp.FaultAddress != nil:
		return resp.GetFaultAddress()-thread.GetFrames()[0].GetSp()+largestFrame < 2*largestFrame
	}
	isVeryDeep := max(int(thread.GetFolded().GetFrameCount()), len(thread.GetFrames())) > unwind.DefaultMaxFrames
	return isVeryDeep && (wasHandled || resp.GetSignal() == "SIGSEGV")
}

// recurringNames returns the functions that make up much of the stack, in the order
// of the alphabet, since the stack may end in any of them. It returns nil if there are none.
func recurringNames(calls []call) []string {
	counts, most := map[string]int{}, 0
	for _, c := range calls {
		if c.isOwn() {
			counts[c.String()] += c.count
			most = max(most, counts[c.String()])
		}
	}
	const smallestShare = 10
	maps.DeleteFunc(counts, func(_ string, count int) bool { return count < max(fewestRounds, most/smallestShare) })
	if len(counts) == 0 {
		return nil
	}
	names := slices.Sorted(maps.Keys(counts))
	return append([]string{"stack overflow"}, names[:min(len(names), callsInSignature)]...)
}

// withoutAbort drops the outermost call that only ends the process or reports why, and all that it has called.
func withoutAbort(calls []call) []call {
	first := 0
	for i, c := range calls[:max(0, len(calls)-1)] {
		if c.isSignalFrame || c.isUncertain { // A guess may be a stale address from an earlier call.
			break
		}
		if isAborting(c.function) {
			first = i + 1
		}
	}
	return calls[first:]
}

// innermostNames uses guessed frames only if no other is the program's own.
func innermostNames(calls []call) (names []string) {
	own := slices.DeleteFunc(slices.Clone(calls), func(c call) bool { return !c.isOwn() })
	if len(own) == 0 {
		own = calls[:min(len(calls), 1)]
	}
	hasFunction := false
	for _, c := range own {
		if len(names) == callsInSignature || c.isUncertain != own[0].isUncertain {
			break
		}
		// A compiler may split a function, and a recursion may be of any depth.
		if !slices.Contains(names, c.String()) {
			names = append(names, c.String())
		}
		hasFunction = hasFunction || c.function != ""
		if isEntry(c.function) {
			break
		}
	}
	if !hasFunction && len(own) > 0 && own[0].module != "" { // Without a name, only the address tells crashes apart.
		first := own[0]
		first.module += fmt.Sprintf("+%#x", first.offset)
		names[0] = first.String()
	}
	return names
}
