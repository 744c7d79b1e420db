package capture

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unwindd/unwindd/decoder/table"
	ct "github.com/unwindd/unwindd/internal/dev/capturetest"
	"github.com/unwindd/unwindd/internal/diskfile"
)

func open(t *testing.T, file []byte) *Capture {
	t.Helper()
	c, err := Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// summary has a line for the signal, the threads, and each module with its code.
func summary(c *Capture) (lines []string) {
	head := c.Signal
	if c.FaultAddress != nil {
		head += fmt.Sprintf("@%x", *c.FaultAddress)
	}
	for _, t := range c.Threads {
		head += fmt.Sprintf(" %d%s:%x", t.ID, map[bool]string{true: "!"}[t.Crashed], t.PC)
	}
	lines = append(lines, strings.TrimSpace(head))
	for _, m := range c.Modules {
		lines = append(lines, fmt.Sprintf("%s %s %x-%x %x", diskfile.BaseName(m.Path), m.BuildID, m.Start, m.End, c.CodeOf(&m)))
	}
	return lines
}

func expectSummary(t *testing.T, c *Capture, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, summary(c)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func amd64Status(id uint32, signal uint16, pc uint64) []byte {
	return ct.Status(id, signal, []uint64{16: pc, 26: 0})
}

func TestModulesOfACore(t *testing.T) {
	head := ct.LibraryHead([]byte{0xab, 0xcd})
	core := ct.Core{
		Machine: elf.EM_X86_64,
		Notes: [][]byte{amd64Status(8, 11, 0x11410), ct.Siginfo(11, 1, 0x45), ct.Files(
			ct.File{Start: 0x0f000, End: 0x10000, Path: "/lib/a.so"}, // mapped to be read
			ct.File{Start: 0x10000, End: 0x11000, Path: "/lib/a.so"},
			ct.File{Start: 0x11000, End: 0x12000, Path: "/lib/a.so"},
			ct.File{Start: 0x20000, End: 0x21000, Path: "/lib/gdb's.so (deleted)"},
			ct.File{Start: 0x21000, End: 0x22000, Path: "/lib/gdb's.so (deleted)"},
			ct.File{Start: 0x30000, End: 0x31000, Path: "/lib/filtered.so"},
			ct.File{Start: 0x31000, End: 0x32000, Page: 1, Path: "/lib/filtered.so"},
			ct.File{Start: 0x40000, End: 0x41000, Path: "/usr/lib/locale-archive"},
			ct.File{Start: 0x50000, End: 0x51000, Path: "/dev/zero (deleted)"},
		), amd64Status(7, 11, 0x50000)},
		Loads: []ct.Load{
			{Address: 0x0f000, Size: 0x1000, Data: head},
			{Address: 0x10000, Size: 0x1000, Data: head},
			{Address: 0x11000, Size: 0x1000, Data: head, Executable: true},
			{Address: 0x20000, Size: 0x1000, Data: head}, // gdb writes no header for the code
			{Address: 0x30000, Size: 0x1000},
			{Address: 0x31000, Size: 0x1000, Executable: true},
			{Address: 0x40000, Size: 0x1000},
			{Address: 0x50000, Size: 0x1000, Executable: true},
		},
	}
	expectSummary(t, open(t, core.Bytes()), "SIGSEGV@45 8!:11410 7:50000",
		"a.so abcd 10000-12000 [{11000 12000}]", "gdb's.so abcd 20000-22000 [{21400 21500}]", "filtered.so  30000-32000 [{31000 32000}]")
}

func TestOnlyAFaultHasAnAddress(t *testing.T) {
	for want, c := range map[string]struct{ signal, code int32 }{
		"SIGBUS@45 1!:0": {7, 2}, "SIGSEGV 1!:0": {11, 0}, "SIGABRT 1!:0": {6, -6}, "SIGTRAP 1!:0": {5, 0x80}, "1:0": {19, 0}, "SIG40 1!:0": {40, 1},
	} {
		notes := [][]byte{amd64Status(1, uint16(c.signal), 0), ct.Siginfo(c.signal, c.code, 0x45)}
		expectSummary(t, open(t, ct.Core{Machine: elf.EM_X86_64, Notes: notes}.Bytes()), want)
	}
}

func TestMoreMappingsThanTheHeaderCanCount(t *testing.T) {
	core := ct.Core{Machine: elf.EM_X86_64, Notes: [][]byte{amd64Status(1, 11, 0)}}
	for i := range uint64(70_000) {
		core.Loads = append(core.Loads, ct.Load{Address: 2 * i, Size: 2, Data: []byte{byte(i), byte(i >> 8)}})
	}
	file := core.Bytes()
	for _, size := range []int{len(file), len(file) - 64} { // the count is in the last bytes
		var got [4]byte
		if !open(t, file[:size]).Read(2*0x10203, got[:]) || got != [4]byte{3, 2, 4, 2} {
			t.Errorf("of %d bytes: read %x", size, got)
		}
	}
}

func TestATruncatedCaptureKeepsItsThreads(t *testing.T) {
	stack := bytes.Repeat([]byte{7}, 64)
	for name, file := range map[string][]byte{
		"core": ct.Core{
			Machine: elf.EM_X86_64, Notes: [][]byte{amd64Status(1, 11, 0), amd64Status(2, 11, 0)}, Loads: []ct.Load{{Address: 0x8000, Size: 64, Data: stack}},
		}.Bytes(),
		"minidump": ct.Minidump{Processor: ct.X86, Threads: []ct.Thread{{ID: 1}, {ID: 2, StackAddress: 0x8000, Stack: stack}}}.Bytes(),
	} {
		threads := 0
		for size := 4; size <= len(file); size++ {
			c, err := Open(bytes.NewReader(file[:size]), int64(size))
			if err != nil {
				if threads > 0 || !errors.Is(err, table.ErrCorrupt) {
					t.Fatalf("%s of %d bytes: %v", name, size, err)
				}
				continue
			}
			isWhole := size == len(file)
			if len(c.Threads) < threads || (len(c.Warnings) == 0) != isWhole || c.Read(0x8000, make([]byte, 64)) != isWhole ||
				c.Read(0x8000, make([]byte, 8)) != (size >= len(file)-56) {
				t.Fatalf("%s of %d bytes: %v, %q", name, size, summary(c), c.Warnings)
			}
			threads = len(c.Threads)
		}
		if threads != 2 {
			t.Errorf("%s: %d threads", name, threads)
		}
	}
}

const guid = "\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f"

func TestWindowsMinidump(t *testing.T) {
	for _, full := range []bool{false, true} {
		c := open(t, ct.Minidump{
			Processor: ct.X86, Platform: ct.Windows, FullMemory: full,
			Threads: []ct.Thread{
				{ID: 1, Registers: []uint64{7: 0x111}, StackAddress: 0x8000, Stack: []byte("one")},
				{ID: 2, Registers: []uint64{7: 0x222}, StackAddress: 0xffffffff_90000000, Stack: []byte("two")},
			},
			Exception: &ct.Exception{Thread: 2, Code: 0xc0000005, Address: 0x333, Parameters: []uint64{1, 0x45}, Registers: []uint64{7: 0x333}},
			Modules: []ct.Module{
				{Path: `C:\Программы\ü.exe`, Base: 0x400000, Size: 0x2000, CodeView: "RSDS" + guid + "\x1a\x00\x00\x00a.pdb\x00"},
				{Path: `C:\old.dll`, Base: 0x100000, Size: 0x1000, CodeView: "NB10\x00\x00\x00\x00\x78\x56\x34\x02\x01\x00\x00\x00a.pdb\x00"},
				{Path: `C:\bare.dll`, Base: 0xffffffff_80000000, Size: 0x3000, LinkTime: 0xbeef},
			},
		}.Bytes())
		expectSummary(t, c, "EXCEPTION_ACCESS_VIOLATION@45 2!:333 1:111",
			"old.dll 023456781 100000-101000 [{100000 101000}]",
			"ü.exe 030201000504070608090a0b0c0d0e0f1a 400000-402000 [{400000 402000}]",
			"bare.dll 0000beef3000 80000000-80003000 [{80000000 80003000}]")
		if got := make([]byte, 3); !c.Read(0x90000000, got) || string(got) != "two" {
			t.Errorf("full %v: the stack is %q", full, got)
		}
	}
}

func TestBreakpadMinidumps(t *testing.T) {
	threads := []ct.Thread{{ID: 1, Registers: []uint64{32: 0x111}}}
	linux := ct.Minidump{
		Processor: ct.OldARM64, Platform: ct.Linux, Threads: threads,
		Exception: &ct.Exception{Thread: 1, Code: 11, Flags: 1, Address: 0x45, Registers: []uint64{32: 0x222}},
		Modules: []ct.Module{
			{Path: "/bin/app", Base: 0x10000, Size: 0x3000, CodeView: "LEpB\xab\xcd"},
			{Path: "/lib/old.so", Base: 0x20000, Size: 0x1000, CodeView: "RSDS" + guid + "\x00\x00\x00\x00"},
		},
		Maps: "10000-11000 r--p 0 fe:01 5 /bin/app\n11000-12000 r-xp 1000 fe:01 5 /bin/app\n",
	}
	modules := []string{"app abcd 10000-13000 [{11000 12000}]", "old.so 030201000504070608090a0b0c0d0e0f0 20000-21000 [{20000 21000}]"}
	expectSummary(t, open(t, linux.Bytes()), append([]string{"SIGSEGV@45 1!:222"}, modules...)...)
	linux.Exception.Code = 0xffffffff // a dump on request
	expectSummary(t, open(t, linux.Bytes()), append([]string{"1:222"}, modules...)...)

	mac := ct.Minidump{
		Processor: ct.ARM64, Platform: ct.MacOS, Threads: threads, Modules: linux.Modules[1:],
		Exception: &ct.Exception{Thread: 9, Code: 1, Address: 0x45, Registers: []uint64{32: 0x222}},
	}
	expectSummary(t, open(t, mac.Bytes()), "EXC_BAD_ACCESS@45 9!:222 1:111", "old.so 030201000504070608090a0b0c0d0e0f 20000-21000 [{20000 21000}]")
}

// hugeCore is a core file whose one mapping goes on for a terabyte.
type hugeCore struct {
	head []byte
	read int
}

func (h *hugeCore) ReadAt(p []byte, offset int64) (int, error) {
	clear(p)
	h.read += len(p)
	copy(p, h.head[min(offset, int64(len(h.head))):])
	return len(p), nil
}

func TestMemoryIsReadOnDemand(t *testing.T) {
	const size, fileSizeField = 1 << 40, 64 + 56 + 32
	file := &hugeCore{head: ct.Core{Machine: elf.EM_X86_64, Notes: [][]byte{amd64Status(1, 11, 0)}, Loads: []ct.Load{{Size: size}}}.Bytes()}
	file.head[fileSizeField+5] = 1
	c, err := Open(file, int64(len(file.head))+size)
	if err != nil || !c.Read(size-8, make([]byte, 8)) || file.read > 64<<10 {
		t.Errorf("%v, after reading %d bytes", err, file.read)
	}
}

func TestSpoolKeepsHolesAndEnds(t *testing.T) {
	for _, tail := range []string{"", "end"} {
		want := "MDMP" + strings.Repeat("\x00", 1<<20-4) + tail
		file, err := Spool(t.Context(), strings.NewReader(want), t.TempDir(), 0, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(file); string(got) != want {
			t.Errorf("got %d bytes of %d: %v", len(got), len(want), err)
		}
		file.Close()
	}
}
