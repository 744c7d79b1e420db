//go:build conformance && linux

package packaging

import (
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/conformance/manual"
	"github.com/unwindd/unwindd/internal/dev/fixture"
)

const host = "linux/" + runtime.GOARCH

func (r release) checkVersion(t *testing.T, program string) {
	t.Helper()
	want := fmt.Sprintf("unwindd version %s (commit %.12s, %s, %s)", releaseTag, r.commit, runtime.Version(), host)
	if got := run(t, t.TempDir(), program, "--version"); got != want {
		t.Errorf("--version prints %q, want %q", got, want)
	}
}

// dist makes archives in a new clone, checks their sums, and returns their folder.
func (r release) dist(t *testing.T, platforms ...string) string {
	clone := r.clone(t)
	run(t, clone, "make", "dist", "PLATFORMS="+strings.Join(platforms, " "))
	if changes := run(t, clone, "git", "status", "--porcelain"); changes != "" {
		t.Errorf("make dist leaves files that git does not ignore:\n%s", changes)
	}
	dir := filepath.Join(clone, "dist")
	run(t, dir, "sha256sum", "--check", "--strict", "SHA256SUMS")
	return dir
}

// unpack uses the system's tools, and returns the program once it has checked what it was built for.
func unpack(t *testing.T, dist, platform string) string {
	goos, goarch, _ := strings.Cut(platform, "/")
	dir, folder, program := t.TempDir(), "unwindd-"+goos+"-"+goarch, "unwindd"
	mentions(t, read(t, dist, "SHA256SUMS"), "  "+folder+".")
	if goos == "windows" {
		run(t, dir, "unzip", "-q", filepath.Join(dist, folder+".zip"))
		program += ".exe"
	} else {
		run(t, dir, "tar", "-xzf", filepath.Join(dist, folder+".tar.gz"))
	}
	mentions(t, read(t, dir, folder, "README.md"), "# unwindd")
	mentions(t, read(t, dir, folder, "docs/install.md"), "make dist")
	mentions(t, read(t, dir, folder, "proto/unwind/v1/unwind.proto"), "service UnwindService")
	if _, err := os.Stat(filepath.Join(dir, folder, "unwindd.service")); (err == nil) != (goos == "linux") {
		t.Errorf("%s: the unit is for Linux, and only for Linux: %v", platform, err)
	}
	program = filepath.Join(dir, folder, program)
	info, err := buildinfo.ReadFile(program)
	must(t, err)
	mentions(t, info.String(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0", "-trimpath=true", releaseTag)
	return program
}

func TestArchives(t *testing.T) {
	r := newRelease(t)
	dist := r.dist(t, host, "windows/amd64")
	unpack(t, dist, "windows/amd64")
	program := unpack(t, dist, host)

	t.Run("the program serves", func(t *testing.T) {
		r.checkVersion(t, program)
		uploadAndStep(t, serveElsewhere(t, program), "")
	})
	t.Run("the guides", func(t *testing.T) { manual.FollowGuides(t, filepath.Dir(program)) })
	t.Run("it is static", func(t *testing.T) {
		file, err := elf.Open(program)
		must(t, err)
		defer file.Close()
		if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
			t.Error("it needs a dynamic loader")
		}
	})
	t.Run("another clone gives the same bytes", func(t *testing.T) {
		again := read(t, r.dist(t, host, "windows/amd64"), "SHA256SUMS")
		mentions(t, read(t, dist, "SHA256SUMS"), again)
	})
	t.Run("completion", func(t *testing.T) { checkCompletion(t, filepath.Dir(program)) })
	t.Run("the units", func(t *testing.T) {
		checkUnit(t, filepath.Dir(program))
		checkRecordersUnit(t, filepath.Dir(program))
	})
}

func TestAnUnknownPlatformIsNamed(t *testing.T) {
	out, err := try(repository, "make", "dist", "DIST="+t.TempDir(), "PLATFORMS=Linux/AMD64,macos/arm64")
	if err == nil {
		t.Error("make dist succeeds")
	}
	mentions(t, out, `unknown platform "macos/arm64"`, "darwin/arm64")
}

func TestFromSource(t *testing.T) {
	r := newRelease(t)
	clone, bin := r.clone(t), t.TempDir()
	// GOFLAGS has Go's own default, which a machine's settings may have turned off.
	run(t, clone, "env", "GOBIN="+bin, "GOFLAGS=-buildvcs=auto", "go", "install", "./cmd/unwindd")
	program := filepath.Join(bin, "unwindd")

	t.Run("another module imports client", func(t *testing.T) {
		const module = "github.com/unwindd/unwindd"
		dir := t.TempDir()
		write(t, filepath.Join(dir, "main.go"), read(t, "testdata/importer.go"))
		run(t, dir, "go", "mod", "init", "example.com/importer")
		run(t, dir, "go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+clone)
		run(t, dir, "go", "build", "-mod=mod")
		got := run(t, dir, "./importer", serveElsewhere(t, program), fixture.Path(t, "elf/push.so"))
		if want := pushID + " returns to 0x401234"; got != want {
			t.Errorf("it prints %q, want %q", got, want)
		}
	})
	t.Run("the installed program needs no clone", func(t *testing.T) {
		must(t, os.RemoveAll(clone))
		r.checkVersion(t, program)
		manual.FollowGuides(t, bin)
	})
}
