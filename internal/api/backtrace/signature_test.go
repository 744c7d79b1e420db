package backtrace

import (
	"strings"
	"testing"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

var stableNames = map[string]string{
	"store":                     "store",
	"store.part.0.cold":         "store",
	"store.llvm.1234":           "store",
	"memcpy@@GLIBC_2.14":        "memcpy",
	"a::f(int) [clone .isra.0]": "a::f",
	"std::vector<int> a::B<int>::c<d<e> >(void (*)(int)) const &": "a::B::c",
	"(anonymous namespace)::f[abi:cxx11]()":                       "f",
	"`anonymous namespace'::f(void)":                              "f",
	"f(int) const::{lambda(int)#2}::operator()(int) const":        "f::operator()",
	"f(int)::$_3::operator()(int) const":                          "f::operator()",
	"f::<lambda_5f3a>::operator()":                                "f::operator()",
	"a::operator<<(a&, int)":                                      "a::operator<<",
	"bool operator< <int>(B<int>, B<int>)":                        "operator<",
	"a::operator bool() const":                                    "a::operator bool",
	"operator new[](unsigned long)":                               "operator new[]",
	"operators::sum(int)":                                         "operators::sum",
	"non-virtual thunk to A::f()":                                 "A::f",
	"app::run::{{closure}}::h0123456789abcdef":                    "app::run",
	"app[3f2a]::run::{closure#1}":                                 "app::run",
	"<app::Till<T> as core::ops::drop::Drop>::drop":               "app::Till::drop",
	"<usize as core::slice::SliceIndex<[T]>>::index":              "core::slice::SliceIndex::index",
	"<app::Till>::ring":                                           "app::Till::ring",
	"main.(*Till[go.shape.int]).Ring.func1":                       "main.(*Till).Ring.func1",
	"-[Till ring:with:]":                                          "-[Till ring:with:]",
}

func TestNamesLoseWhatARebuildChanges(t *testing.T) {
	for name, want := range stableNames {
		if got := stableFunctionName(name); got != want {
			t.Errorf("%s becomes %q, want %q", name, got, want)
		}
	}
	for name, want := range map[string]string{
		"libc-2.31.so": "libc.so", "libssl.so.3": "libssl.so", "libstd-0123456789abcdef.so": "libstd.so", "KERNEL32.DLL": "kernel32.dll", "libc++.1.dylib": "libc++.dylib",
	} {
		if got := stableModuleName(name); got != want {
			t.Errorf("%s becomes %q, want %q", name, got, want)
		}
	}
}

// framesOf reads frames such as "app!inlined,outer". A "?" marks a guess, a "~" a frame size in doubt, and a "*" a signal frame.
func framesOf(text string) (frames []*unwindv1.Frame) {
	guesses := map[byte]unwindv1.Source{'?': unwindv1.Source_SOURCE_SCAN, '~': unwindv1.Source_SOURCE_FRAME_SIZE}
	starts := map[string]uint64{"app": 0x1000, "libc": 0x2000, "libgl": 0x3000}
	for word := range strings.FieldsSeq(text) {
		module, functions, isNamed := strings.Cut(strings.TrimRight(word, "?~*"), "!")
		f := &unwindv1.Frame{Pc: starts[module] + 0x10, Sp: new(uint64(0x7000_0000)), IsSignalFrame: new(strings.HasSuffix(word, "*"))}
		f.Source, f.Uncertain = guesses[word[len(word)-1]]
		for function := range strings.SplitSeq(functions, ",") {
			if isNamed {
				f.Symbols = append(f.Symbols, &unwindv1.Symbol{Function: function})
			}
		}
		frames = append(frames, f)
	}
	return frames
}

var modulesOfFrames = []*unwindv1.Module{
	{Name: "app", Start: 0x1000, End: 0x2000}, {Name: "libc.so.6", Start: 0x2000, End: 0x3000}, {Name: "libGL.so.1", Start: 0x3000, End: 0x4000},
}

func TestSignatures(t *testing.T) {
	for want, stacks := range map[string][]string{
		"SIGSEGV | a | b | c": {
			"app!a app!b app!c app!d", "app!a,b app!c", "app!a.part.0 app!a app!b.cold app!c", "app!a app!b app!a app!b app!c",
			"libc!__strlen_evex app!a app!b app!c", "libc app!a app!b libc!qsort app!c", "nowhere app!a app!b app!c",
			"app!std::vector<int>::at(int),a app!b app!c", "app!a app!b~ app!c~",
		},
		"SIGABRT | a | main": {
			"libc!raise libc!abort app!a app!main libc!__libc_start_main app!_start", "libc libc libc app!a app!main app!before",
			"app!__pthread_kill_implementation app!gsignal app!abort app!unlink_chunk app!_int_free app!__libc_free app!a app!main",
			"app!abort app!my_terminate app!std::terminate() app!__cxa_throw app!a app!main",
			"libc!abort app!dump app!on_crash libc* app!a app!main",
			"app!abort app!std::panicking::rust_panic app!core::panicking::panic_fmt app!core::result::unwrap_failed app!a app!main app!std::panicking::try",
		},
		"SIGSEGV | handler | a":   {"app!handler libc* libc!raise app!a"},
		"SIGSEGV | a":             {"app!a libc app!b?"},
		"SIGABRT | a? | b?":       {"libc libc? app!a? libc!free? app!b?"},
		"SIGSEGV | libgl.so | a":  {"libgl libgl app!a"},
		"SIGSEGV | app+0x10":      {"libc app app"},
		"SIGSEGV | libc.so+0x10":  {"libc libc"},
		"SIGSEGV | ?":             {"nowhere"},
		"no crash | a | b | main": {"libc!poll app!a app!b app!main"},
	} {
		signal, _, _ := strings.Cut(strings.TrimPrefix(want, "no crash"), " ")
		for _, stack := range stacks {
			resp := &unwindv1.UnwindCaptureResponse{Signal: signal, Modules: modulesOfFrames}
			if got := signature(resp, &unwindv1.Thread{Frames: framesOf(stack)}); got != want {
				t.Errorf("%s: got %q, want %q", stack, got, want)
			}
		}
	}
}

func TestAnOverflowHasOneSignatureWhereverTheStackEnds(t *testing.T) {
	signatureOf := func(top, round string, faultAddress uint64) string {
		thread := &unwindv1.Thread{Frames: framesOf(top), Folded: &unwindv1.FoldedStack{Runs: []*unwindv1.FrameRun{
			{Frames: framesOf(top), Count: 1}, {Frames: framesOf(round), Count: 500}, {Frames: framesOf("app!main"), Count: 1},
		}}}
		return signature(&unwindv1.UnwindCaptureResponse{Signal: "SIGSEGV", FaultAddress: &faultAddress, Modules: modulesOfFrames}, thread)
	}
	const belowSP = 0x7000_0000 - 8
	for _, got := range []string{signatureOf("app!leaf", "app!ping app!pong", belowSP), signatureOf("libc!malloc", "app!pong app!ping", belowSP)} {
		if got != "SIGSEGV | stack overflow | ping | pong" {
			t.Errorf("got %q", got)
		}
	}
	if got := signatureOf("app!leaf", "app!pong app!ping", 0x40); got != "SIGSEGV | leaf | pong | ping" {
		t.Errorf("a null pointer in a recursion has %q", got)
	}
}
