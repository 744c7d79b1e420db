//go:build conformance

package page

import (
	"encoding/hex"
	"fmt"
	"slices"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/capturetest"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/server"
)

// writeDump makes a minidump whose frame pointers lead through these addresses.
func (b *browser) writeDump(modules []capturetest.Module, pc uint64, callers ...uint64) (path string) {
	const rsp, rbp, rip, stackAt = 4, 5, 16, 0x7000
	var stack []byte
	for _, caller := range callers {
		stack = append(stack, capturetest.Words(stackAt+16+uint64(len(stack)), caller)...)
	}
	return b.write("crash.dmp", capturetest.Minidump{
		Processor: capturetest.AMD64, Platform: capturetest.Linux, Modules: modules,
		Threads: []capturetest.Thread{{Registers: []uint64{rsp: stackAt, rbp: stackAt, rip: pc}, StackAddress: stackAt, Stack: stack}},
	}.Bytes())
}

func (b *browser) module(path, id string, base uint64) capturetest.Module {
	m := capturetest.Module{Path: path, Base: base, Size: 0x20000}
	if id != "" {
		raw, err := hex.DecodeString(id)
		b.must(err)
		m.CodeView = "LEpB" + string(raw)
	}
	return m
}

func TestAllMissingFilesAreSeenWithThoseOfTheStackFirst(t *testing.T) {
	b, _ := visit(t, server.Options{})
	var modules []capturetest.Module
	for i := range uint64(12) {
		modules = append(modules, b.module(fmt.Sprintf("lib%d", i), fmt.Sprintf("%040x", i+1), (i+1)<<20))
	}
	b.drop("h1", b.writeDump(modules, modules[9].Base+0x1000, modules[4].Base+0x1000, modules[11].Base+0x1000))
	b.see("#missing h2", "Missing files: 12")
	want := []string{"lib9", "lib4", "lib11", "lib0", "lib1", "lib2", "lib3", "lib5", "lib6", "lib7", "lib8", "lib10"}
	if got := b.texts("#missing td bdi"); !slices.Equal(got, want) {
		t.Errorf("the missing files are %q", got)
	}
	b.check(`[...document.querySelectorAll("#missing, #missing *")].every(e => e.checkVisibility() && (getComputedStyle(e).overflowY == "visible" || e.scrollHeight <= e.clientHeight || e.matches("input")))`)
}

func TestAFileThatDoesNotHelpIsToldWhy(t *testing.T) {
	b, _ := visit(t, server.Options{})
	const otherID = "ffeeddccbbaa99887766554433221100ffeeddcc"
	modules := []capturetest.Module{b.module("/bin/app", callsID, 1<<20), b.module("/lib/libold.so", "", 2<<20)}
	b.drop("h1", b.writeDump(modules, 1<<20+0x22a, 2<<20+0x1000))
	b.see("#missing", "an upload cannot be matched to it")
	for _, c := range []struct{ path, reason string }{
		{b.write("app", fixture.Library(t, otherID, 1)), "app is another build: its ID is " + otherID + ", and the one that ran has " + callsID},
		{b.copyAs("libold.so", "elf/push.so"), "libold.so cannot be matched, because no build ID was recorded"},
		{fixture.Path(t, "elf/mixed"), "mixed cannot help"},
		{fixture.Path(t, "symbols/calls.debug"), "has the right build ID, but is not enough. Still missing is the binary."},
	} {
		b.drop("#missing .drop", c.path)
		b.see("#unhelpful", c.reason)
		b.check(isInView("#unhelpful"))
	}
	b.drop("#missing .drop", fixture.Path(t, "symbols/calls.stripped.so"))
	b.see(".stack", "eh_frame")
	b.check(`!document.querySelector("#unhelpful")`)

	shown := smallProfile()
	shown.Mapping[0].File, shown.Mapping[0].BuildID = "/bin/busy", "c0ffee00c0ffee00"
	b.drop("h1", b.writePprof(shown, "cpu"), b.write("busy", fixture.Library(t, "c0ffee01c0ffee01", 1)))
	b.see("#unhelpful", "busy is another build")
}

func TestAStackIsNamedAfterItsDebugFileIsAddedElsewhere(t *testing.T) {
	showUnnamed := func(t *testing.T) (*browser, string) {
		b, url := visit(t, server.Options{})
		b.drop("h1", b.writeDump([]capturetest.Module{b.module("calls.so", callsID, 1<<20)}, 1<<20+0x22a), fixture.Path(t, "symbols/calls.stripped.so"))
		b.see(".stack", "no name")
		b.check(`!document.querySelector("#unhelpful")`)
		return b, url
	}
	t.Run("on a frame's page", func(t *testing.T) {
		b, _ := showUnnamed(t)
		b.drop("#missing .drop", fixture.Path(t, "symbols/calls.stripped.so"))
		b.see("#unhelpful", "is not enough. Still missing is its debug file")
		b.click(".stack a")
		b.see(".calls", "without a name")
		b.drop("h1", fixture.Path(t, "symbols/calls.debug"))
		b.see("h1", "shop::Till::ring")
		b.back()
		b.see(".stack", "innermost")
	})
	t.Run("in another tab", func(t *testing.T) {
		b, url := showUnnamed(t)
		first := call[string](b, "GET", "/window", object{})
		call[any](b, "POST", "/window", object{"handle": call[struct{ Handle string }](b, "POST", "/window/new", object{"type": "tab"}).Handle})
		b.open(url)
		b.choose(".drop input", fixture.Path(t, "symbols/calls.debug"))
		b.see(".files", "calls.debug")
		call[any](b, "POST", "/window", object{"handle": first})
		b.see(".stack", "innermost")
	})
}
