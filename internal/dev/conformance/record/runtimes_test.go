//go:build conformance && linux

package record

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/perftest"
)

// perf keeps its cache in the test's folder.
func perf(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := command(t, dir, append([]string{"perf", "--buildid-dir", filepath.Join(dir, "cache")}, args...)...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return string(out)
}

// timelineOf returns the stacks of perf.data by thread, in order of time.
func timelineOf(t *testing.T, dir string) map[uint32][][]string {
	run(t, dir, unwindd, "perf", "perf.data", "--format", "firefox", "-o", "timeline.json")
	content, err := os.ReadFile(filepath.Join(dir, "timeline.json"))
	must(t, err)
	var timeline perftest.Timeline
	must(t, json.Unmarshal(content, &timeline))
	stacks := map[uint32][][]string{}
	for _, thread := range timeline.Threads {
		for i := range thread.Samples.Time {
			stacks[thread.TID] = append(stacks[thread.TID], thread.Stack(i))
		}
	}
	return stacks
}

var injectedFrame = regexp.MustCompile(`(?m)^\s+[0-9a-f]+ (.*) \([^ ]*/jitted-\d+-\d+\.so\)$`)

// compareWithInject wants the JIT's frames of each sample to be in ours, in the same order.
func compareWithInject(t *testing.T, callGraph string, program ...string) {
	dir := folder(t)
	perf(t, dir, append([]string{"record", "-o", "perf.data", "-e", "cpu-clock", "-F", "499", "-k", "mono", "--call-graph", callGraph}, program...)...)
	ours := timelineOf(t, dir)
	perf(t, dir, "inject", "--jit", "-i", "perf.data", "-o", "injected.data")
	script := perf(t, dir, "script", "-i", "injected.data", "--no-inline", "-F", "tid,ip,sym,dso")
	named, same := 0, 0
	for sample := range strings.SplitSeq(strings.TrimSpace(script), "\n\n") {
		tid, err := strconv.ParseUint(strings.Fields(sample)[0], 10, 32)
		must(t, err)
		stack := ours[uint32(tid)][0]
		ours[uint32(tid)] = ours[uint32(tid)][1:]
		for _, frame := range injectedFrame.FindAllStringSubmatch(sample, -1) {
			named++
			if at := slices.Index(stack, frame[1]); at >= 0 {
				same, stack = same+1, stack[at+1:]
			}
		}
	}
	t.Logf("%d of perf's %d frames have the same name", same, named)
	if named < 200 || 100*same < 99*named {
		t.Fail()
	}
}

func TestNodeIsNamedAsByPerfInject(t *testing.T) {
	compareWithInject(t, "fp", "node", "--perf-prof", fixture.Path(t, "programs/fib.js"))
}

func TestNodeIsNamedWhileItIsRecorded(t *testing.T) {
	r := record(t, folder(t), "node", "--perf-prof", fixture.Path(t, "programs/fib.js"))
	inFib := map[int64]int64{} // by line
	for _, s := range r.Sample {
		if lines := s.Location[0].Line; len(lines) > 0 && strings.HasPrefix(lines[0].Function.Name, "JS:*fib ") {
			inFib[lines[0].Line] += s.Value[0]
		}
	}
	// Its entry is on line 1 and its work on line 2. So small a function may spend as long in either.
	if inFib[2] < 20 || slices.Max(slices.Collect(maps.Keys(inFib))) > 3 {
		t.Errorf("its samples are on the lines %v\n%s", inFib, r.summary)
	}
}

func TestAGoroutineIsFoundWhileItsStackGrows(t *testing.T) {
	dir := folder(t)
	run(t, fixture.Path(t, "programs/grow"), "go", "build", "-o", filepath.Join(dir, "grow"), "main.go")
	r := record(t, dir, "./grow")
	whole := regexp.MustCompile(`^runtime.goexit\S* main.main.gowrap1 main.worker (main.recurse )+runtime.morestack\S* runtime.newstack runtime.copystack`)
	var copying, found int64
	for _, s := range r.Sample {
		user, _ := namesOf(s)
		if !slices.Contains(user, "runtime.newstack") || !slices.Contains(user, "runtime.copystack") {
			continue
		}
		copying += s.Value[0]
		if stack := strings.Join(user, " "); whole.MatchString(stack) {
			found += s.Value[0]
		} else if user[0] != "[truncated]" && slices.Contains(user, "main.recurse") {
			t.Errorf("a stack is %.500s", stack)
		}
	}
	if copying < 50 || 100*found < 95*copying {
		t.Errorf("%d of %d samples lead to the goroutine\n%s", found, copying, r.summary)
	}
}

func TestAGoroutineIsFoundFromTheCCodeThatItCalls(t *testing.T) {
	dir := folder(t)
	run(t, fixture.Path(t, "programs/callsc"), "env", "CGO_ENABLED=1", "go", "build", "-o", filepath.Join(dir, "callsc"), "main.go")
	r := record(t, dir, "./callsc")
	// Those of the first moments are handed over before the kernel has any table.
	if inC, inMain := samplesIn(r.Profile, "spin"), samplesIn(r.Profile, "main.main"); inC < 300 || 10*inMain < 8*inC {
		t.Errorf("%d samples are in C, and %d under main\n%s", inC, inMain, r.summary)
	}
}

func TestARecordingWithThreadsHasEverySample(t *testing.T) {
	dir := buildChains(t, "gcc -O2")
	for _, flags := range [][]string{{"--threads"}, {"--threads", "-z"}} {
		must(t, os.RemoveAll(filepath.Join(dir, "perf.data")))
		perf(t, dir, slices.Concat([]string{"record", "-o", "perf.data", "-e", "cpu-clock", "-F", "999", "-m", "8M", "--call-graph", "dwarf"}, flags, []string{"./chains", "children"})...)
		summary := run(t, dir, unwindd, "perf", "perf.data", "-o", "out.pb.gz")
		r := recording{readProfile(t, filepath.Join(dir, "out.pb.gz")), summary}
		kindOf("children").check(t, r.Profile)
		if want := strings.Count(perf(t, dir, "script", "-i", "perf.data", "-G", "-F", "tid"), "\n"); r.count("user frames") != want {
			t.Errorf("%q: perf has %d samples\n%s", flags, want, summary)
		}
	}
}
