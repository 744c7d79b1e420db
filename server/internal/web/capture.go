package web

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/api"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

const (
	// maxStackLines bounds the frames and inlined calls of all threads together.
	maxStackLines = 5000
	openThreads   = 8
)

type capturePage struct {
	Name, Command string
	Result        *unwindv1.UnwindCaptureResponse // nil until a file is sent

	Access, System, CPU string
	Annotations         excerpt[namedValue]

	Threads        []thread
	ThreadsLeftOut int
	// LacksBinaryOnStack puts the missing files before the stacks, which are then not to be trusted.
	LacksBinaryOnStack           bool
	Missing                      missing
	ModulesOnStack, OtherModules excerpt[module]
	Warnings                     excerpt[string]

	Sources sourceTally

	lines int // of stacks, so far
}

type namedValue struct{ Name, Value string }

type module struct {
	*unwindv1.Module
	Details string
}

type thread struct {
	*unwindv1.Thread
	Shown                              []stackFrame
	FrameCount, FramesLeftOut, Guesses int
	IsOpen, IsComplete                 bool
	Ending, EndingDetail               string
	RegisterValues                     []namedValue
}

type stackFrame struct {
	*unwindv1.Frame
	Depth            int
	Calls            excerpt[call]
	FoundBy          string
	IsGuess          bool
	Place            string // "libc.so.6+0x76c15"
	IsLinked         bool
	AddressOfItsRule uint64
	// Notes stand for the frames between this one and the next that is shown.
	Notes []string
}

func (f *stackFrame) addNote(text string) { f.Notes = append(f.Notes, text) }

// IsInlined reports whether a frame's i'th call has no frame of its own.
func (f stackFrame) IsInlined(i int) bool { return i < len(f.GetSymbols())-1 }

var endings = map[unwindv1.Stop]string{
	unwindv1.Stop_STOP_ROOT:             "The outermost frame was reached",
	unwindv1.Stop_STOP_MISSING_MEMORY:   "Stopped at memory that the capture lacks",
	unwindv1.Stop_STOP_MISSING_REGISTER: "Stopped at a register whose value is unknown",
	unwindv1.Stop_STOP_MISSING_BINARY:   "Stopped at a missing binary",
	unwindv1.Stop_STOP_UNMAPPED:         "Stopped at a PC that is in no binary",
	unwindv1.Stop_STOP_NO_RULE:          "Stopped at code that has no row",
	unwindv1.Stop_STOP_BAD_FRAME:        "Stopped at a frame that cannot be right",
	unwindv1.Stop_STOP_MAX_FRAMES:       "Stopped at the limit on frames",
	unwindv1.Stop_STOP_UNCERTAIN_END:    "Ended, perhaps wrongly",
}

// A Capture is a dropped core file or minidump, unwound.
type Capture struct {
	Result *unwindv1.UnwindCaptureResponse
	// WhyNoSource is empty if source lines were asked for.
	WhyNoSource string
}

// Capture shows the file that the parameter name names or, if c is nil, asks for a file.
func (s *Site) Capture(w http.ResponseWriter, r *http.Request, c *Capture) (err error) {
	page := capturePage{Name: cmp.Or(r.URL.Query().Get("name"), "core")}
	if c == nil {
		page.setCommand(s.curl(r))
		return render(w, http.StatusOK, captureTemplate, page)
	}
	result := c.Result
	page.Result = result
	page.Access, page.System, page.CPU = api.AccessText(result.GetAccess()), api.SystemText(result.GetSystem()), api.CPUText(result.GetSystem())
	var annotations []namedValue
	for _, key := range slices.Sorted(maps.Keys(result.GetAnnotations())) {
		annotations = append(annotations, namedValue{key, result.GetAnnotations()[key]})
	}
	var onStack, others []module
	var used []usedFile
	isStored := map[*unwindv1.Module]bool{}
	for _, m := range result.GetModules() {
		used = append(used, usedFile{m.GetPath(), m.GetBuildId()})
		if !m.GetOnStack() {
			others = append(others, module{m, api.ModuleText(m)})
			continue
		}
		onStack = append(onStack, module{m, api.ModuleText(m)})
		_, err := s.Store.Describe(r.Context(), m.GetBuildId()) // The vDSO has rows without being stored.
		isStored[m] = err == nil
		page.LacksBinaryOnStack = page.LacksBinaryOnStack || !m.GetHasUnwind()
	}
	for i, t := range result.GetThreads() {
		page.lines++
		if page.lines >= maxStackLines {
			page.ThreadsLeftOut = len(result.GetThreads()) - i
			break
		}
		page.addThread(t, isStored)
	}
	page.Annotations, page.Warnings = firstOf(annotations, maxModules), excerptOf(result.GetWarnings())
	page.ModulesOnStack, page.OtherModules = firstOf(onStack, maxModules), firstOf(others, maxModules)
	page.Missing, err = s.listMissing(r, missingFiles(result, isStored), used)
	if err != nil {
		return err
	}
	page.Sources.WhyNone = c.WhyNoSource
	page.setCommand(s.curl(r))
	return render(w, http.StatusOK, captureTemplate, page)
}

func (page *capturePage) setCommand(c curl) {
	options := "symbolize=true"
	if page.Sources.Shown > 0 {
		options = fmt.Sprintf("sourceLines=%d", SourceLines)
	}
	// The redirection is the shell's, because curl reads patterns in a file's name.
	page.Command = c.command("/v1/captures?"+options+"&format=text", "-X", "POST", "-T", "-") + " < " + shellWord(text(page.Name))
}

func (page *capturePage) addThread(t *unwindv1.Thread, isStored map[*unwindv1.Module]bool) {
	shown := thread{Thread: t, IsOpen: len(page.Threads) < openThreads, FrameCount: max(len(t.GetFrames()), int(t.GetFolded().GetFrameCount()))}
	next := 0
	for _, run := range api.RunsOf(t) {
		if leftOut := int(run.GetDepth()) - next; leftOut > 0 && shown.FramesLeftOut == 0 {
			shown.Shown[len(shown.Shown)-1].addNote(fmt.Sprintf("%d frames are left out", leftOut))
		}
		for i, f := range run.GetFrames() {
			if page.lines >= maxStackLines {
				shown.FramesLeftOut++
				continue
			}
			m := api.ModuleAt(page.Result.GetModules(), f.GetPc())
			described := describeFrame(f, m, api.FollowsCall(run.GetFrames(), i))
			described.Calls = page.Sources.describeCalls(f.GetSymbols())
			described.Depth, described.IsLinked = int(run.GetDepth())+i, isStored[m] && f.Address != nil
			if described.IsGuess {
				shown.Guesses += int(run.GetCount())
			}
			if run.GetCount() > 1 && i == len(run.GetFrames())-1 {
				described.addNote(api.RecursionText(run))
			}
			shown.Shown = append(shown.Shown, described)
			page.lines += max(len(described.Calls.Items), 1)
		}
		next = api.EndOf(run)
	}
	stop, detail := api.StopOf(t, next)
	shown.IsComplete, shown.Ending, shown.EndingDetail = stop == unwindv1.Stop_STOP_ROOT, endings[stop], detail
	system := page.Result.GetSystem()
	for _, name := range api.RegisterNames(t, system) {
		shown.RegisterValues = append(shown.RegisterValues, namedValue{name, api.RegisterText(t.GetRegisters()[name], system)})
	}
	page.Threads = append(page.Threads, shown)
}

func describeFrame(f *unwindv1.Frame, m *unwindv1.Module, followsCall bool) stackFrame {
	source := table.Source(f.GetSource())
	out := stackFrame{
		Frame: f, FoundBy: source.String(), IsGuess: source.IsGuess(),
		Place: hex(f.GetPc()), AddressOfItsRule: f.GetAddress(),
	}
	switch name := text(cmp.Or(f.GetName(), m.GetName())); {
	case f.Address != nil:
		out.Place = name + "+" + hex(f.GetAddress())
	case m != nil:
		out.Place = name + "+" + hex(f.GetPc()-m.GetStart())
	}
	if followsCall {
		out.AddressOfItsRule--
	}
	return out
}

var vdsoName = regexp.MustCompile(`^(?:\[vdso\]|linux-(?:vdso(?:32|64)?|gate)\.so(?:\.1)?)$`)

// missingFiles puts first the binaries that the stacks meet, in that order, and then what would only add names.
func missingFiles(result *unwindv1.UnwindCaptureResponse, isStored map[*unwindv1.Module]bool) []missingFile {
	var binaries, forNames, others []missingFile
	isModule := map[string]bool{}
	for _, m := range inOrderOfStacks(result) {
		isModule[m.GetBuildId()] = true
		file := missingFile{Path: cmp.Or(m.GetPath(), m.GetName(), "at "+hex(m.GetStart())), BuildID: m.GetBuildId(), Need: needsBinary, IsOnStack: m.GetOnStack()}
		if file.BuildID == "" {
			file.Need = "nothing: an upload cannot be matched to it. Name the file to unwindd stack instead"
		}
		isVDSO := vdsoName.MatchString(m.GetName())
		if isVDSO && file.BuildID != "" {
			file.Need = "the vDSO, from the debug package of the kernel that ran"
		}
		switch {
		case isVDSO && !file.IsOnStack: // Every process has it, and no machine as a file.
		case !m.GetHasUnwind() && file.IsOnStack:
			binaries = append(binaries, file)
		case !m.GetHasUnwind():
			file.IsIdle = true
			others = append(others, file)
		case !m.GetHasSymbols() && isStored[m]:
			file.Need = needsDebugFile
			forNames = append(forNames, file)
		}
	}
	for _, id := range result.GetMissingBuildIds() {
		if !isModule[id] {
			forNames = append(forNames, missingFile{BuildID: id, Need: api.SupplementKind(id), IsOnStack: true})
		}
	}
	return slices.Concat(binaries, forNames, others)
}

// inOrderOfStacks returns the modules by their first frames, and then those that have none.
func inOrderOfStacks(result *unwindv1.UnwindCaptureResponse) (modules []*unwindv1.Module) {
	isListed := map[*unwindv1.Module]bool{nil: true}
	list := func(m *unwindv1.Module) {
		if !isListed[m] {
			isListed[m] = true
			modules = append(modules, m)
		}
	}
	for _, t := range result.GetThreads() {
		for _, run := range api.RunsOf(t) {
			for _, f := range run.GetFrames() {
				list(api.ModuleAt(result.GetModules(), f.GetPc()))
			}
		}
	}
	for _, m := range result.GetModules() {
		list(m)
	}
	return modules
}
