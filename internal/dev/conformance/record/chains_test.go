//go:build conformance && linux

package record

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/dev/fixture"
)

// A kind is an argument of testdata/programs/chains.c, with the chains of that program's own functions that it runs.
type kind struct {
	argument string
	chains   []string
	// hasSignals says that the handler may interrupt any of them.
	hasSignals bool
	// fitsInKernel says that the kernel can walk them by itself, and fitsInCopy that they take under 64 KiB.
	fitsInKernel, fitsInCopy bool
}

func times(count int, function string) string { return strings.Repeat(function+" ", count) }

var kinds = []kind{
	{argument: "depth=700", chains: []string{"main " + times(700, "f_recurse") + "f_spin"}, fitsInKernel: true, fitsInCopy: true},
	{argument: "depth=5000", chains: []string{"main " + times(5000, "f_recurse") + "f_spin"}},
	{argument: "large", chains: []string{"main " + times(40, "f_large") + "f_spin"}, fitsInKernel: true},
	{argument: "thread", chains: []string{"main", "f_thread " + times(10, "f_large") + "f_spin"}, fitsInKernel: true},
	{argument: "realigned=3", chains: []string{"main f_realigned " + times(3, "f_recurse") + "f_spin"}, fitsInCopy: true},
	{argument: "realigned=2500", chains: []string{"main f_realigned " + times(2500, "f_recurse") + "f_spin"}},
	{argument: "signals", chains: []string{"main f_interrupted " + times(3, "f_recurse") + "f_spin"}, hasSignals: true, fitsInKernel: true, fitsInCopy: true},
	{argument: "altstack", chains: []string{"main f_interrupted " + times(3, "f_recurse") + "f_spin"}, hasSignals: true, fitsInKernel: true},
	{argument: "plugins", chains: []string{"main f_plugins f_plugin_a f_after_a f_spin", "main f_plugins f_plugin_b f_after_b f_spin"}, fitsInCopy: true},
	{argument: "children", chains: []string{"main f_children f_forked f_spin", "main f_spin"}, fitsInKernel: true, fitsInCopy: true},
	{argument: "jit", chains: []string{"main f_compile_and_run f_jitted f_spin"}, fitsInCopy: true},
}

func kindOf(argument string) kind {
	return kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.argument == argument })]
}

// rate is the highest at which a whole run's copies fit in the ring, since a busy machine may starve the recorder for that long.
func (k kind) rate() string {
	switch k.argument {
	case "large":
		return "400"
	case "depth=5000":
		return "900"
	}
	return "1500"
}

const handlerChain = "f_handler f_in_handler"

// ownChain returns the frames of a stack that are in chains.c, outermost first.
func ownChain(user []string) string {
	own := slices.DeleteFunc(slices.Clone(user), func(name string) bool { return name != "main" && !strings.HasPrefix(name, "f_") })
	return strings.Join(own, " ")
}

// allows reports whether a thread can be at a chain: on its way to one of the kind's, or interrupted there.
func (k kind) allows(chain string) bool {
	isStartOf := func(part, whole string) bool { return part == "" || strings.HasPrefix(whole+" ", part+" ") }
	if at := strings.Index(chain, "f_handler"); at >= 0 && k.hasSignals && isStartOf(chain[at:], handlerChain) {
		chain = strings.TrimSpace(chain[:at])
		if chain == "" {
			return false
		}
	}
	return slices.ContainsFunc(k.chains, func(whole string) bool { return isStartOf(chain, whole) })
}

// check wants no wrong stack, hardly a short one, and samples at the end of each chain.
func (k kind) check(t *testing.T, p *pprof.Profile) {
	t.Helper()
	if len(p.Sample) == 0 {
		t.Errorf("%s has no samples", k.argument)
	}
	var total, short int64
	atEnd := map[string]int64{}
	for _, s := range p.Sample {
		user, _ := namesOf(s)
		chain := ownChain(user)
		total += s.Value[0]
		atEnd[chain] += s.Value[0]
		isInnerPart := func(whole string) bool { return strings.Contains(whole+" "+handlerChain, chain) }
		switch {
		case k.allows(chain):
		case !strings.HasPrefix(chain, "main") && !strings.HasPrefix(chain, "f_thread") && slices.ContainsFunc(k.chains, isInnerPart):
			short += s.Value[0]
		default:
			t.Errorf("%d samples have a wrong stack of %d frames: %.600s", s.Value[0], len(user), strings.Join(user, " "))
		}
	}
	if 200*short > total {
		t.Errorf("%d of %d stacks are short", short, total)
	}
	for _, chain := range k.chains {
		if strings.HasSuffix(chain, "f_spin") && 8*atEnd[chain] < total {
			t.Errorf("only %d of %d samples are at %.100s", atEnd[chain], total, chain)
		}
	}
	if k.hasSignals && samplesIn(p, "f_in_handler") == 0 {
		t.Error("no sample is in the signal handler")
	}
}

const withoutCFI = " -fno-asynchronous-unwind-tables -fno-unwind-tables"

func TestKnownChains(t *testing.T) {
	for name, compiler := range map[string]string{
		"gcc":         "gcc -O2 -fomit-frame-pointer",
		"clang":       "clang-19 -O2 -fomit-frame-pointer -fuse-ld=lld -w",
		"without CFI": "gcc -O2 -fomit-frame-pointer" + withoutCFI,
	} {
		dir := buildChains(t, compiler)
		for _, k := range kinds {
			t.Run(name+"/"+k.argument, func(t *testing.T) {
				r := record(t, dir, "-F", k.rate(), "./chains", k.argument)
				k.check(t, r.Profile)
				if t.Failed() {
					t.Log(r.summary)
				}
			})
		}
	}
}

// The stack spans 800 KB, of which a fifth was touched. The ring holds 35 whole copies, and this takes about 100 samples.
func TestAStarvedRecorderCutsNoStack(t *testing.T) {
	cmd := recorder(t, buildChains(t, "gcc -O2"), "-F", "400", "sh", "-c", "echo $$; exec ./chains read ms=250 large read")
	input, err := cmd.StdinPipe()
	must(t, err)
	printed := startLogged(t, cmd)
	waitFor(t, "the program", func() bool { return strings.HasSuffix(printed(), "\n") })
	program, err := strconv.Atoi(strings.TrimSpace(printed()))
	must(t, err)

	must(t, cmd.Process.Signal(syscall.SIGSTOP))
	_, err = io.WriteString(input, "\n")
	must(t, err)
	waitFor(t, "the program to spin", func() bool { return cpuTicks(program) >= 15 })
	must(t, cmd.Process.Signal(syscall.SIGCONT))
	// The program lives on, so that its file can be opened.
	waitFor(t, "the recorder to catch up", func() bool { return hasOpen(cmd.Process.Pid, filepath.Join(cmd.Dir, "chains")) })
	must(t, input.Close())
	must(t, cmd.Wait())
	kindOf("large").check(t, readProfile(t, cmd.Args[3]))
}

// On a busy machine a short run may end before its tables are loaded, so this one goes on until the kernel has taken over.
func TestTheKernelWalksByItself(t *testing.T) {
	dir := buildChains(t, "gcc -O2 -fomit-frame-pointer"+withoutCFI)
	for _, k := range kinds {
		if !k.fitsInKernel {
			continue
		}
		t.Run(k.argument, func(t *testing.T) {
			for _, duration := range []string{"ms=600", "ms=2000", "ms=8000"} {
				r := record(t, dir, "./chains", duration, k.argument)
				k.check(t, r.Profile)
				if 2*r.count("walked in the kernel") > r.count("samples,") {
					return
				}
				t.Log(r.summary)
			}
			t.Error("most stacks were copied")
		})
	}
}

func TestWithoutPrivilege(t *testing.T) {
	dir := buildChains(t, "gcc -O2 -fomit-frame-pointer")
	for _, k := range kinds {
		if !k.fitsInCopy {
			continue
		}
		t.Run(k.argument, func(t *testing.T) {
			r := finish(t, asUser(recorder(t, dir, "./chains", k.argument), nobody))
			k.check(t, r.Profile)
			if first, _, _ := strings.Cut(r.summary, "\n"); !strings.Contains(first, "eBPF needs root") || strings.Count(r.summary, "eBPF") != 1 {
				t.Errorf("it does not say so in one line:\n%s", r.summary)
			}
		})
	}
	r := finish(t, asUser(recorder(t, dir, "-F", "99", "./chains", "ms=2000", "large"), nobody))
	// A copy ends at its limit, or sooner at a page of these large frames that was never touched.
	if r.count("ran out of copied stack: run as root")+r.count("as root reads past such pages") < 100 {
		t.Errorf("the cut stacks are not told of:\n%s", r.summary)
	}
}

func TestA32BitProcess(t *testing.T) {
	dir := buildChains(t, "gcc -O2")
	run(t, dir, "i686-linux-gnu-gcc", "-O2", "-static", "-w", fixture.Path(t, "programs/chains.c"), "-o", "chains")
	for _, argument := range []string{"depth=700", "signals"} {
		kindOf(argument).check(t, record(t, dir, "./chains", argument).Profile)
	}
}

func TestKernelFramesAreOnTop(t *testing.T) {
	r := record(t, folder(t), "dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=10000")
	var inRead int64
	for _, s := range r.Sample {
		user, kernel := namesOf(s)
		if slices.Contains(kernel, "ksys_read") || slices.Contains(kernel, "vfs_read") {
			if slices.Contains(user, "__libc_start_main") && strings.Contains(user[len(user)-1], "read") {
				inRead += s.Value[0]
			}
		}
	}
	if 2*int(inRead) < r.count("samples,") {
		t.Errorf("%d samples go from main through read into the kernel:\n%s", inRead, r.summary)
	}
}

// A system call without arguments has one function for 32-bit and 64-bit processes.
func TestASystemCallHasItsOwnName(t *testing.T) {
	dir := folder(t)
	const source = `#include <unistd.h>
int main(void) { for (int i = 0; i < 5000000; i++) getppid(); }`
	must(t, os.WriteFile(filepath.Join(dir, "ask.c"), []byte(source), 0o644))
	for compiler, want := range map[string]string{"gcc": "__x64_sys_getppid", "i686-linux-gnu-gcc": "_sys_getppid"} {
		run(t, dir, compiler, "-static", "ask.c", "-o", "ask")
		r := record(t, dir, "-F", "2000", "./ask")
		if !slices.ContainsFunc(r.Function, func(f *pprof.Function) bool { return strings.HasSuffix(f.Name, want) }) {
			t.Errorf("%s: no function is %s\n%s", compiler, want, r.summary)
		}
	}
}

func TestGoIsFollowedAcrossItsStacks(t *testing.T) {
	dir := folder(t)
	run(t, dir, "go", "build", fixture.Path(t, "programs/garbage.go"))
	r := record(t, dir, "./garbage")
	var switched, whole int64
	for _, s := range r.Sample {
		user, _ := namesOf(s)
		if slices.Contains(user, "runtime.systemstack.abi0") || slices.Contains(user, "runtime.nanotime1.abi0") {
			switched += s.Value[0]
			if user[0] == "runtime.goexit.abi0" {
				whole += s.Value[0]
			}
		}
	}
	// The rest are from before the table was loaded, or are of the scheduler, which has no goroutine.
	if switched < 100 || 2*whole < switched {
		t.Errorf("%d of %d such stacks reach their goroutine's start:\n%s", whole, switched, r.summary)
	}
}

func TestASampleInSigreturnIsWhole(t *testing.T) {
	r := record(t, buildChains(t, "gcc -O2"), "-F", "2000", "./chains", "ms=1000", "raise")
	if 100*r.count("reached the outermost frame") < 99*r.count("samples,") || samplesIn(r.Profile, "__restore_rt") == 0 {
		t.Error(r.summary)
	}
}

// The first program is nothing but an exec. The second has a function at its addresses, which never runs.
func TestAnExecGivesNoFrameInTheNewProgram(t *testing.T) {
	dir := folder(t)
	const first = `#include <unistd.h>
int main(void) { return execl("./second", "second", (char *)0); }`
	const second = `__asm__(".text; .type never, @function; never: .fill 1000000, 1, 0x90; ret; .size never, . - never");
int main(void) { return 0; }`
	for name, source := range map[string]string{"first": first, "second": second} {
		must(t, os.WriteFile(filepath.Join(dir, name+".c"), []byte(source), 0o644))
		run(t, dir, "gcc", "-static", name+".c", "-o", name)
	}
	const script = "for i in $(seq 3000); do ./first; done"
	args := recorder(t, dir, "-F", "2000", "sh", "-c", script).Args
	withoutBPF := []string{"setpriv", "--bounding-set", "-bpf,-sys_admin"}
	for _, words := range [][]string{args, append(withoutBPF, args...)} {
		r := finish(t, command(t, dir, words...))
		if wrong := samplesIn(r.Profile, "never"); wrong > 0 || r.count("had no user stack") == 0 {
			t.Errorf("%d samples are in a function that never ran:\n%s", wrong, r.summary)
		}
	}
}

// The parent runs for half a period between its forks.
func TestAParentKeepsItsWeight(t *testing.T) {
	var major, minor int
	_, err := fmt.Sscanf(run(t, ".", "uname", "-r"), "%d.%d", &major, &minor)
	must(t, err)
	if major < 6 || major == 6 && minor < 12 {
		t.Skip("this kernel swaps a parent's clock with its child's")
	}
	// The swap needs both on one CPU.
	cpu := regexp.MustCompile(`list: (\d+)`).FindStringSubmatch(run(t, ".", "taskset", "-cp", strconv.Itoa(os.Getpid())))[1]
	r := record(t, buildChains(t, "gcc -O2"), "-F", "99", "taskset", "-c", cpu, "./chains", "ms=2000", "parent")
	if count := samplesIn(r.Profile, "f_parent"); count < 180 {
		t.Errorf("two seconds gave %d samples:\n%s", count, r.summary)
	}
}

// The kernel has the table for half a second before the wrong row is first reached, and is told within another second.
func TestAWrongRowOfAVeryLargeProgramIsWithdrawn(t *testing.T) {
	dir := folder(t)
	run(t, dir, "gcc", "-O2", fixture.Path(t, "programs/misstated.c"), "-o", "misstated")
	r := record(t, dir, "./misstated")
	counts := map[string]int64{}
	for _, s := range r.Sample {
		user, _ := namesOf(s)
		counts[ownChain(user)] += s.Value[0]
	}
	cut := int64(r.count("had not yet been found wrong"))
	if counts["f_misstated"] != cut || counts["main f_misstated"] <= cut {
		t.Errorf("the stacks are %v\n%s", counts, r.summary)
	}
}
