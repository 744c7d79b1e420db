package manual

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// The pages spell the default port in these two ways. A test puts its own in its place.
const (
	shownServer = "localhost:7420"
	shownListen = "--listen :7420"
	freePort    = "127.0.0.1:0"
)

// realCurl leaves out the settings in ~/.curlrc.
const realCurl = "command curl -q"

// prelude keeps the reader's own settings and any real server out of the commands.
const prelude = `
curl() { $MANUAL_CURL "$@"; }
gdb() { command gdb -nx "$@"; }
perf() { command perf --buildid-dir "$PERF_BUILDID_DIR" "$@"; }
make() { command make -n "$@"; } # "make test" would start this test again
unwindd() {
	case $1 in
	perf | stack) command unwindd "$@" ;; # with no server named, these use none
	*) UNWINDD_SERVER=${UNWINDD_SERVER:-$MANUAL_SERVER} command unwindd "$@" ;;
	esac
}
`

// A Reader has installed the program.
type Reader struct {
	bin, curl string
}

// NewReader builds the program. The pages' curl will be the given command.
func NewReader(t *testing.T, curl string) *Reader {
	t.Helper()
	r := &Reader{t.TempDir(), curl}
	build := exec.Command("go", "build", "-o", r.bin, "./cmd/unwindd")
	build.Dir, build.Env = Root(t), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return r
}

// FollowGuides follows each guide with the unwindd in a folder. It uses the real curl, and gcc, gdb, openssl and perf.
func FollowGuides(t *testing.T, bin string) {
	t.Helper()
	guides := slices.DeleteFunc(Pages(t), func(p Page) bool { return !p.IsGuide() })
	if len(guides) == 0 {
		t.Fatal("no page is a guide")
	}
	reader := &Reader{bin, realCurl}
	for _, page := range guides {
		t.Run(page.Name, func(t *testing.T) { reader.Follow(t, page) })
	}
}

// Follow runs a page's commands in order, with an empty server, and compares
// their output. In the README and the guides, it lets no block go unchecked.
func (r *Reader) Follow(t *testing.T, page Page) {
	t.Helper()
	examples, unchecked := page.examples()
	isReadme := page.Name == "README.md"
	if len(examples) == 0 {
		t.Fatalf("%s has no commands", page.Name)
	}
	if len(unchecked) > 0 && (isReadme || page.IsGuide()) {
		t.Errorf("%s has blocks that are neither commands nor their output: %q", page.Name, unchecked)
	}
	term := r.openTerminal(t, isReadme)
	if !slices.ContainsFunc(examples, example.startsServer) {
		term.serve(t, "unwindd serve")
	}
	for _, e := range examples {
		if strings.Contains(strings.NewReplacer(shownServer, "", shownListen, "").Replace(e.commands), "7420") {
			t.Fatalf("write %s or %s, or this would use the real port:\n%s", shownServer, shownListen, e.commands)
		}
		if e.startsServer() {
			term.serve(t, e.commands)
			continue
		}
		printed := term.run(t, e.commands)
		if err := e.compare(printed); err != nil {
			t.Errorf("%s\nprints:\n%.4000s\n%v", e.commands, printed, err)
		}
	}
}

func (e example) startsServer() bool {
	return e.commands == "make run" || strings.HasPrefix(e.commands, "unwindd serve")
}

// terminal runs commands in one folder, and keeps their variables.
type terminal struct {
	dir    string
	env    []string
	server string // HOST:PORT
}

// openTerminal starts in the repository or, for commands that write files, in a
// folder that shares its testdata.
func (r *Reader) openTerminal(t *testing.T, inRepository bool) *terminal {
	t.Helper()
	dir, scratch := Root(t), t.TempDir()
	if !inRepository {
		dir = t.TempDir()
		if err := os.Symlink(filepath.Join(Root(t), "testdata"), filepath.Join(dir, "testdata")); err != nil {
			t.Fatal(err)
		}
	}
	variables := filepath.Join(scratch, "variables")
	if err := os.WriteFile(variables, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "UNWINDD_") })
	return &terminal{dir: dir, env: append(env,
		"MANUAL_CURL="+r.curl, "MANUAL_VARIABLES="+variables,
		"PATH="+r.bin+string(filepath.ListSeparator)+os.Getenv("PATH"), "BIN="+r.bin, "GOBIN="+r.bin, "CGO_ENABLED=0", "MAKEFLAGS=",
		"UNWINDD_LISTEN="+freePort, "UNWINDD_DATA="+filepath.Join(scratch, "data"), "no_proxy=*",
		"DEBUGINFOD_URLS=", "DEBUGINFOD_CACHE_PATH="+filepath.Join(scratch, "debuginfod"), "PERF_BUILDID_DIR="+filepath.Join(scratch, "perf"),
	)}
}

// run returns the commands' standard output.
func (term *terminal) run(t *testing.T, commands string) string {
	t.Helper()
	sh := exec.Command("sh", "-aec", strings.Join([]string{
		`. "$MANUAL_VARIABLES"`, "MANUAL_SERVER=" + term.server, prelude,
		strings.ReplaceAll(commands, shownServer, term.server), `export -p >"$MANUAL_VARIABLES"`,
	}, "\n"))
	var stderr strings.Builder
	sh.Dir, sh.Env, sh.Stderr = term.dir, term.env, &stderr
	stdout, err := sh.Output()
	if err != nil {
		t.Fatalf("%s\n%v:\n%s", commands, err, &stderr)
	}
	return string(stdout)
}

var serving = regexp.MustCompile(`msg="serving.* address=(\S+)`)

// serve leaves a command running until the test ends, and waits for its address.
func (term *terminal) serve(t *testing.T, command string) {
	t.Helper()
	sh := exec.Command("sh", "-c", "exec "+strings.ReplaceAll(command, shownListen, "--listen "+freePort))
	sh.Dir, sh.Env = term.dir, term.env
	log, err := sh.StderrPipe()
	if err == nil {
		err = sh.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = sh.Process.Signal(syscall.SIGTERM) // make passes this one on
		_, _ = io.Copy(t.Output(), log)
		_ = sh.Wait()
	})
	for lines := bufio.NewScanner(log); lines.Scan(); {
		t.Log(lines.Text())
		if match := serving.FindStringSubmatch(lines.Text()); match != nil {
			term.server = match[1]
			return
		}
	}
	t.Fatalf("%s ended without serving", command)
}
