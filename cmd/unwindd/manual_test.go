//go:build unix

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	repository = "../.."
	// manualAddress is the server in the examples. The test puts its own in its place.
	manualAddress = "localhost:7420"
	debianLibc    = "/lib/x86_64-linux-gnu/libc.so.6"
)

// example is a block of shell commands, and the block after it that shows the
// output of the last one.
type example struct {
	commands           string
	outputKind, output string
}

var codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

func readExamples(t *testing.T, page string) []example {
	text, err := os.ReadFile(filepath.Join(repository, page))
	check(t, err)
	var examples []example
	for _, block := range codeBlock.FindAllStringSubmatch(string(text), -1) {
		switch kind, body := block[1], strings.TrimSpace(block[2]); {
		case kind == "sh":
			examples = append(examples, example{commands: body})
		case len(examples) > 0 && (kind == "json" || kind == "text"):
			last := &examples[len(examples)-1]
			last.outputKind, last.output = kind, body
		default:
			t.Fatalf("%s has a %q block, which this test cannot check", page, kind)
		}
	}
	if len(examples) == 0 {
		t.Fatalf("%s has no examples", page)
	}
	return examples
}

// TestManual follows the README and then the page on the command line, as a
// reader would, with the real make, go and unwindd.
func TestManual(t *testing.T) {
	if _, err := exec.LookPath("make"); err != nil {
		t.Skip("the manual starts with make, which is not installed")
	}
	examples := append(readExamples(t, "README.md"), readExamples(t, "docs/cli.md")...)
	if examples[0].commands != "make run" {
		t.Fatalf("the README starts with %q, want make run", examples[0].commands)
	}
	bin := t.TempDir()
	// The stand-in runs even where curl is installed, so that it keeps working.
	curls := map[string]string{"stand-in": "curl-stand-in"}
	if _, err := exec.LookPath("curl"); err == nil {
		curls["curl"] = "command curl -q --noproxy '*'"
	}
	for name, curl := range curls {
		t.Run(name, func(t *testing.T) {
			run := exec.Command("make", "run")
			run.Dir, run.Env = repository, append(os.Environ(), "BIN="+bin, "MAKEFLAGS=")
			s := startServing(t, run, t.TempDir())
			for _, e := range examples[1:] {
				e.run(t, bin, curl, s.address)
			}
		})
	}
}

func (e example) run(t *testing.T, bin, curl, address string) {
	if strings.Contains(strings.ReplaceAll(e.commands, manualAddress, ""), "7420") {
		t.Fatalf("spell the server as %s, or this would reach a real one:\n%s", manualAddress, e.commands)
	}
	if _, err := os.Stat(debianLibc); err != nil && strings.Contains(e.commands, debianLibc) {
		t.Logf("not run, since %s is absent:\n%s", debianLibc, e.commands)
		return
	}
	// make only says what it would do: `make test` would start this test again.
	prelude := `curl() { ` + curl + ` "$@" && echo; }; make() { command make -n "$@"; }` + "\n"
	sh := exec.Command("sh", "-ec", prelude+strings.ReplaceAll(e.commands, manualAddress, address))
	sh.Dir = repository
	sh.Env = append(os.Environ(), "UNWINDD_SERVER="+address, "GOBIN="+bin, "CGO_ENABLED=0", "PATH="+bin+":"+os.Getenv("PATH"))
	var stderr strings.Builder
	sh.Stderr = &stderr
	stdout, err := sh.Output()
	if err != nil {
		t.Fatalf("%s\n%v:\n%s", e.commands, err, &stderr)
	}

	got := strings.TrimSpace(string(stdout))
	switch e.outputKind {
	case "text":
		if !strings.HasSuffix("\n"+got, "\n"+e.output) {
			t.Errorf("%s\nprints:\n%s\nwhich does not end with:\n%s", e.commands, got, e.output)
		}
	case "json":
		var want, last any
		check(t, json.Unmarshal([]byte(e.output), &want))
		for answers := json.NewDecoder(strings.NewReader(got)); answers.More(); {
			check(t, answers.Decode(&last))
		}
		if diff := cmp.Diff(want, last, ignoreUnshownFields); diff != "" {
			t.Errorf("%s\nprints:\n%s\n(-shown +printed):\n%s", e.commands, got, diff)
		}
	}
}

// ignoreUnshownFields lets the manual abridge an answer.
var ignoreUnshownFields = cmp.FilterPath(func(p cmp.Path) bool {
	field, ok := p.Last().(cmp.MapIndex)
	if !ok {
		return false
	}
	shown, _ := field.Values()
	return !shown.IsValid()
}, cmp.Ignore())
