package bench

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

func breakpadTool(b *testing.B, name string) string {
	return filepath.Join(fixture.NPM(b, "minidump@0.26.0"), "bin", "linux-x64", name)
}

// crashThroughLLVM returns a program, and Crashpad's dump of it with frames in it, in libc and in libLLVM.
func crashThroughLLVM(b *testing.B, libc string) (program, dump string) {
	dir := b.TempDir()
	program = filepath.Join(dir, "crash")
	runIn(b, ".", "gcc", "-O2", "-gdwarf-4", "-Wl,--wrap=qsort,-rpath,"+filepath.Dir(libc), "-o", program,
		"../../../testdata/captures/reported.c", "testdata/throughllvm.c", libLLVM(b))
	runIn(b, dir, program, installed(b, "/usr/lib/chromium/chrome_crashpad_handler", "chromium"), "--database="+dir)
	return program, installed(b, filepath.Join(dir, "*", "*.dmp"), "a Crashpad that can trace its parent")
}

// editedCopy writes a library to a folder under its own name.
func editedCopy(b *testing.B, path, dir string, edit func(file *elf.File, data []byte)) string {
	data, err := os.ReadFile(path)
	must(b, err)
	file, err := elf.NewFile(bytes.NewReader(data))
	must(b, err)
	edit(file, data)
	copied := filepath.Join(dir, filepath.Base(path))
	must(b, os.WriteFile(copied, data, 0o644))
	return copied
}

// changeBuildID keeps unwindd from reading the installed debug file besides the symbol file.
func changeBuildID(file *elf.File, data []byte) {
	const noteHeaderSize = 16
	data[file.Section(".note.gnu.build-id").Offset+noteHeaderSize]++
}

// retypeEHFrame is for dump_syms, which finds the section only if it has the type that GNU's linker gives it.
func retypeEHFrame(file *elf.File, data []byte) {
	const tableOffset, entrySize, typeOffset = 0x28, 64, 4
	entry := int(file.ByteOrder.Uint64(data[tableOffset:])) + entrySize*slices.Index(file.Sections, file.Section(".eh_frame"))
	file.ByteOrder.PutUint32(data[entry+typeOffset:], uint32(elf.SHT_PROGBITS))
}

// dumpSymbols puts a symbol file where minidump_stackwalk looks for it.
func dumpSymbols(b *testing.B, folder string, args ...string) (path string) {
	text, err := exec.CommandContext(b.Context(), breakpadTool(b, "dump_syms"), append([]string{"-d"}, args...)...).Output()
	must(b, err)
	module := strings.Fields(string(text[:bytes.IndexByte(text, '\n')]))
	path = filepath.Join(folder, module[4], module[3], module[4]+".sym")
	must(b, os.MkdirAll(filepath.Dir(path), 0o755))
	must(b, os.WriteFile(path, text, 0o644))
	return path
}

// Both sides have only the dump and the symbol files. Cold is a whole process with nothing
// cached, and warm a request to a server that has seen them. The peer has no warm state.
func BenchmarkMinidump(b *testing.B) {
	libc := editedCopy(b, "/lib/x86_64-linux-gnu/libc.so.6", b.TempDir(), changeBuildID)
	crashed, dump := crashThroughLLVM(b, libc)
	program, folder, empty := buildProgram(b), b.TempDir(), b.TempDir()
	files := []string{
		dumpSymbols(b, folder, crashed),
		dumpSymbols(b, folder, libc, filepath.Dir(libcDebugFile(b))),
		dumpSymbols(b, folder, editedCopy(b, libLLVM(b), b.TempDir(), retypeEHFrame)),
	}
	check := func(b *testing.B, report string, err error) {
		must(b, err)
		for _, want := range []string{"compare", "msort.c", "llvm::LLVMContext::diagnose", "LLVMParseBitcodeInContext2", "__libc_start_call_main"} {
			if !strings.Contains(report, want) {
				b.Fatalf("no %s in\n%s", want, report)
			}
		}
	}
	process := func(b *testing.B, name string, args ...string) func() {
		return func() {
			cmd := exec.CommandContext(b.Context(), name, args...)
			cmd.Env = []string{"HOME=" + empty} // perf's cache may have the binaries
			report, err := cmd.Output()
			check(b, string(report), err)
		}
	}
	stackwalk := breakpadTool(b, "minidump_stackwalk")
	b.Run("cold", func(b *testing.B) {
		race(b, process(b, program, "stack", "--sysroot", empty, dump, folder), process(b, stackwalk, dump, folder))
	})
	b.Run("warm", func(b *testing.B) {
		c := startProgram(b, program).dial(b)
		for _, path := range files {
			_, err := c.UploadFile(b.Context(), path, client.UploadOptions{})
			must(b, err)
		}
		ours := func() {
			file, err := os.Open(dump)
			must(b, err)
			defer file.Close()
			report, err := c.UnwindCapture(b.Context(), file, &unwindv1.UnwindCaptureRequest{Symbolize: true})
			check(b, report.String(), err)
		}
		ours()
		race(b, ours, process(b, stackwalk, dump, folder))
	})
}
