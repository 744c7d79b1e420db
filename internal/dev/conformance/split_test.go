//go:build conformance && linux && amd64

package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/resolve/local"
	"github.com/unwindd/unwindd/internal/symbol"
)

func TestSymbolsOfSplitDWARF(t *testing.T) {
	for _, c := range []struct{ name, compiler, packer string }{
		{"gcc 4", "g++ -gdwarf-4 -gsplit-dwarf", "dwp"},
		{"gcc 5", "g++ -gdwarf-5 -gsplit-dwarf -ffunction-sections", "llvm-dwp-19"},
		{"clang 4", "clang++-19 -gdwarf-4 -gsplit-dwarf -ffunction-sections", "llvm-dwp-19"},
		{"clang 5", "clang++-19 -gdwarf-5 -gsplit-dwarf -gz", "llvm-dwp-19"},
		{"clang 5 in objects", "clang++-19 -gdwarf-5 -gdwarf64 -gsplit-dwarf=single", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dir, words := t.TempDir(), strings.Fields(c.compiler+" -O2 -g")
			program := filepath.Join(dir, "program")
			var objects, splitFiles []string
			// The large unit comes last, so that none of its tables starts at offset 0.
			for _, source := range []string{"calls.cc", "split/more.cc", "corpus.cc"} {
				stem := filepath.Join(dir, strings.TrimSuffix(filepath.Base(source), ".cc"))
				run(t, words[0], append(words[1:], "-c", fixture.Path(t, "symbols/"+source), "-o", stem+".o")...)
				objects, splitFiles = append(objects, stem+".o"), append(splitFiles, stem+".dwo")
			}
			run(t, words[0], append(objects, "-Wl,--gc-sections", "-o", program)...)
			addresses := sampleFunctions(t, program)
			want := llvmSymbols(t, program, addresses)
			checkSymbols(t, localSymbols(t, program), addresses, want)
			if c.packer == "" {
				return
			}
			run(t, c.packer, append(splitFiles, "-o", program+".dwp")...)
			for _, path := range splitFiles {
				if err := os.Remove(path); err != nil {
					t.Fatal(err)
				}
			}
			checkSymbols(t, localSymbols(t, program), addresses, want)
		})
	}
}

func TestAUnitCompiledAfterTheProgramIsNotItsOwn(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	source, object, program := filepath.Join(dir, "a.c"), filepath.Join(dir, "a.o"), filepath.Join(dir, "program")
	compile := func(blankLines int) {
		text := "volatile int x;\nstatic void inner(void) { x++; }\nint main(void) {\n" + strings.Repeat("\n", blankLines) + "inner();\n}\n"
		if err := os.WriteFile(source, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		run(t, "clang-19", "-O2", "-g", "-gsplit-dwarf", "-c", source, "-o", object)
	}
	compile(0)
	run(t, "clang-19", object, "-o", program)
	localSymbols(t, program)

	compile(5)
	later := time.Now().Add(time.Minute) // A file system may keep only whole seconds.
	if err := os.Chtimes(filepath.Join(dir, "a.dwo"), later, later); err != nil {
		t.Fatal(err)
	}
	var finder local.Finder
	defer finder.Close()
	builds, err := finder.Open(t.Context(), program)
	if err != nil {
		t.Fatal(err)
	}
	found, err := builds[0].Module().Symbols(t.Context(), nil)
	if err != nil || len(found.Missing) != 1 {
		t.Errorf("the unit is not missing: %v, %+v", err, found)
	}
}

type lookupFunc func([]symbol.Symbol, uint64) []symbol.Symbol

func (f lookupFunc) Lookup(dst []symbol.Symbol, address uint64) []symbol.Symbol {
	return f(dst, address)
}

// localSymbols finds a program's other files as the commands do.
func localSymbols(t *testing.T, path string) lookupFunc {
	var finder local.Finder
	defer finder.Close()
	builds, err := finder.Open(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	found, err := builds[0].Module().Symbols(t.Context(), nil)
	if err != nil || len(found.Warnings)+len(found.Missing) > 0 {
		t.Fatalf("%s: %v, %+v", path, err, found)
	}
	return found.Lookup
}
