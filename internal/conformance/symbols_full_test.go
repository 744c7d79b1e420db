//go:build conformance && conformance_full && linux && amd64

package conformance

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/format/pclntab/gotest"
)

func TestSymbolsOfOtherGoBuilds(t *testing.T) {
	old := filepath.Join(t.TempDir(), "go")
	run(t, "micromamba", "create", "-q", "-y", "-p", old, "--override-channels", "-c", "conda-forge", "go-nocgo=1.18.5")
	for name, build := range map[string]gotest.Build{
		"arm64":    {Env: "GOARCH=arm64"},
		"386":      {Env: "GOARCH=386"},
		"external": {Env: "CGO_ENABLED=1", Flags: []string{"-buildmode=pie", "-ldflags=-linkmode=external"}},
		"1.18":     {Go: filepath.Join(old, "bin", "go"), Flags: []string{"-ldflags=-compressdwarf=false"}}, // LLVM has dropped .zdebug
	} {
		t.Run(name, func(t *testing.T) {
			program := build.Program(t, "crash.go").Path
			all := sampleFunctions(t, program)
			// Stripping loses cgo's C, and Go's DWARF has no line for the start of some generated functions.
			var inGo []uint64
			for i, calls := range llvmSymbols(t, program, all) {
				if calls[0].Line != 0 && !strings.Contains(calls[len(calls)-1].FileName, "gcc_") && !strings.HasSuffix(calls[0].FileName, ".c") {
					inGo = append(inGo, all[i])
				}
			}
			checkGoSymbols(t, program, inGo)
		})
	}
}
