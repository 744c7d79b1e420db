//go:build conformance && linux

package record

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/dev/fixture"
)

// unwindd is the program, in a folder that every user may read.
var unwindd string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "record")
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	unwindd = filepath.Join(dir, "unwindd")
	if out, buildErr := exec.Command("go", "build", "-o", unwindd, "../../../../cmd/unwindd").CombinedOutput(); err != nil || buildErr != nil {
		fmt.Fprintln(os.Stderr, err, buildErr, string(out))
		os.Exit(1)
	}
	status := m.Run()
	os.RemoveAll(dir)
	os.Exit(status)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folder returns a new one that every user may write to.
func folder(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.Chmod(filepath.Dir(dir), 0o755))
	must(t, os.Chmod(dir, 0o777))
	return dir
}

func command(t *testing.T, dir string, words ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C", "DEBUGINFOD_URLS=", "UNWINDD_SERVER=")
	return cmd
}

// run returns all that a tool prints. A tool that is missing or fails ends the test.
func run(t *testing.T, dir string, words ...string) string {
	t.Helper()
	return output(t, command(t, dir, words...))
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v (.ci/packages.txt lists what to install)\n%s", cmd, err, out)
	}
	return string(out)
}

func asUser(cmd *exec.Cmd, id uint32) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	return cmd
}

const nobody = 65534

// buildChains returns a folder with the program chains and its plugins.
func buildChains(t *testing.T, compiler string) string {
	dir := folder(t)
	compile := append(strings.Fields(compiler), fixture.Path(t, "programs/chains.c"))
	run(t, dir, append(compile, "-o", "chains")...)
	run(t, dir, append(compile, "-shared", "-fPIC", "-DPLUGIN=f_plugin_a", "-DROOM=200", "-o", "a.so")...)
	run(t, dir, append(compile, "-shared", "-fPIC", "-DPLUGIN=f_plugin_b", "-DROOM=600", "-o", "b.so")...)
	return dir
}

// A recording is a profile, and what was printed about it.
type recording struct {
	*pprof.Profile
	summary string
}

// record runs unwindd record in a folder.
func record(t *testing.T, dir string, args ...string) recording {
	t.Helper()
	return finish(t, recorder(t, dir, args...))
}

func recorder(t *testing.T, dir string, args ...string) *exec.Cmd {
	return command(t, dir, append([]string{unwindd, "record", "-o", filepath.Join(folder(t), "out.pb.gz")}, args...)...)
}

// finish runs a recorder.
func finish(t *testing.T, cmd *exec.Cmd) recording {
	t.Helper()
	summary := output(t, cmd)
	return recording{readProfile(t, cmd.Args[slices.Index(cmd.Args, "-o")+1]), summary}
}

func readProfile(t *testing.T, path string) *pprof.Profile {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return parseProfile(t, content)
}

func parseProfile(t *testing.T, content []byte) *pprof.Profile {
	t.Helper()
	p, err := pprof.Parse(bytes.NewReader(content))
	must(t, err)
	return p
}

// count returns the number at the start of the summary's line that has some words, or 0.
func (r recording) count(words string) int {
	match := regexp.MustCompile(`(?m)^ *(\d+) .*` + words).FindStringSubmatch(r.summary)
	if match == nil {
		return 0
	}
	count, _ := strconv.Atoi(match[1])
	return count
}

// namesOf returns the functions of a sample, outermost first. A frame without a name is "?".
func namesOf(s *pprof.Sample) (user, kernel []string) {
	for _, l := range slices.Backward(s.Location) {
		names := &user
		if l.Mapping != nil && l.Mapping.File == "[kernel.kallsyms]" {
			names = &kernel
		}
		if len(l.Line) == 0 {
			*names = append(*names, "?")
		}
		for _, line := range slices.Backward(l.Line) {
			*names = append(*names, line.Function.Name)
		}
	}
	return user, kernel
}

// samplesIn counts those that have a function.
func samplesIn(p *pprof.Profile, function string) (count int64) {
	for _, s := range p.Sample {
		user, kernel := namesOf(s)
		if slices.Contains(user, function) || slices.Contains(kernel, function) {
			count += s.Value[0]
		}
	}
	return count
}

func hasOpen(pid int, path string) bool {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(links, func(link string) bool {
		target, _ := os.Readlink(link)
		return target == path
	})
}

// waitFor fails the test if a condition does not come to hold.
func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for", what)
		}
	}
}

// startLogged starts a command, and returns a function that reads what it has printed so far.
func startLogged(t *testing.T, cmd *exec.Cmd) (printed func() string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	return func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
}
