// Package capture reads what unwinding needs out of core files, minidumps and
// running programs: the threads, the modules, and memory on demand.
//
// On Linux, Breakpad and minidump-writer list runs of mappings instead of binaries, so their lists are
// corrected by the dump's copy of /proc/PID/maps. The thread that Breakpad names as the dump's writer has only
// its first frame, because it ran on while its stack was copied. gdb writes registers last, so its truncated
// cores are refused.
package capture

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/procfs"
)

// These bound the lists that a small file could make long, by naming the same bytes many times.
const (
	maxThreads   = 1 << 16
	maxModules   = 1 << 14
	maxSegments  = 1 << 22
	maxPathBytes = 4096
)

// The values of Capture.OS.
const (
	Windows = "windows"
	Darwin  = "darwin" // macOS and iOS
	Linux   = "linux"  // also Android
)

// Capture is a process at one instant. It reads from its file until it is
// dropped, and is for one goroutine at a time.
type Capture struct {
	Arch *arch.Arch
	// OS is Windows, Darwin or Linux. It is empty for any other system.
	OS string
	// AddressBits is how many low bits of a signed code pointer are its address. It is 0 if the capture does not tell.
	AddressBits int
	// Signal names the signal or exception. It is empty if there was no crash.
	Signal string
	// SignalCode names the code that came with it, if there was one.
	SignalCode   string
	FaultAddress *uint64
	// Access is set if the capture states it. AccessAtFault can tell in more cases.
	Access Access
	// AbortMessage and Annotations are the program's own text, in any encoding.
	AbortMessage string
	Annotations  map[string]string
	System       System
	Threads      []Thread // the crashed one first
	Modules      []Module // in order, and apart unless one lies in a hole of another
	// Code is the executable memory, in modules or not, in order and apart.
	Code []table.Range
	// IsCodeKnown is set if the capture says which memory is executable. Otherwise Code is the whole of each module.
	IsCodeKnown bool
	Warnings    []string
	// Written is when its file was last changed. Whoever opens the file may set it.
	Written time.Time

	bigEndian bool
	memory    memory
	live      *procfs.Process // nil for a file
}

// System is what a capture tells of its machine, in the words of the API. Any field may be unset.
type System struct {
	OS, Version, Build, Distribution string
	CPU                              string
	CPUCount                         int
}

// Module is a loaded binary.
type Module struct {
	Path string // as the process knew it
	// BuildID may be an alias. It is empty if the capture does not tell.
	BuildID string
	// DebugName is the name of its PDB or other debug file, and CodeID a Windows binary's time and size, if a minidump tells.
	DebugName, CodeID string
	Start, End        uint64 // Start holds the file's first byte, unless IsCodeOnly
	// IsCodeOnly marks one mapping of a library in an archive, whose headers the capture lacks.
	IsCodeOnly bool
	// Bias is an address in the process less that in the binary, if the capture tells.
	Bias *uint64
	// IsPacked marks an Android library with packed relocations. Its Bias holds for every file of the build, and Start does not.
	IsPacked bool
	// Segments are the PT_LOAD headers of the file that ran, if the capture's memory holds them.
	Segments []table.Segment
	// Mapped lists the module's executable mappings with their file offsets, if the capture has a map of files.
	Mapped []procfs.Mapping
	// Main marks the program itself, if that is known.
	Main bool
	// Interpreter marks the dynamic linker on Linux. qemu leaves out its path.
	Interpreter bool
	// Version is that of the file, or of its package.
	Version string

	// Addresses in the process by which to tell a file that has no build ID; 0 if unknown.
	entry, dynamic uint64
	first          procfs.Mapping // of its file, on Linux
	isData         bool           // the capture shows that none of it is executable
	// variables is its writable memory, in a core file or a live process.
	variables []table.Range
}

// Open reads the headers of a Linux core file or a minidump. If the file is at
// fault, the error wraps table.ErrCorrupt or table.ErrUnsupported. Errors and
// warnings quote none of the process's memory.
func Open(r io.ReaderAt, size int64) (*Capture, error) {
	f := &file{r: r, size: uint64(size)}
	head := f.upTo(0, headBytes)
	c := &Capture{memory: memory{file: f}}
	err := checkHead(head)
	switch {
	case err != nil:
	case bytes.HasPrefix(head, []byte(minidumpMagic)):
		err = readMinidump(c, f)
	default:
		err = readCore(c, f)
	}
	if err := cmp.Or(f.failure, err); err != nil {
		return nil, err
	}
	c.tidy()
	return c, nil
}

const headBytes = 64

// checkHead refuses a file that its first bytes show to be no capture.
func checkHead(head []byte) error {
	const typeField = 16
	has := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	what := "is neither a Linux core file nor a minidump"
	switch {
	case has(minidumpMagic):
		return nil
	case has(elfMagic):
		if len(head) < typeField+2 || head[typeField]|head[typeField+1] == elfTypeCore {
			return nil
		}
		what = "is an ELF binary, not a core file; binaries are uploaded, to /v1/binaries"
	case len(head) == 0:
		what = "is empty"
	case has("\xcf\xfa\xed\xfe"):
		what = "is Mach-O; of Apple's systems only minidumps are read"
	case has("PAGEDU"):
		what = "is a dump of the Windows kernel; only minidumps of processes are read"
	case has("ProblemType:"):
		what = "is an Apport report; take its CoreDump out with apport-unpack"
	}
	return fmt.Errorf("%w: the file %s", table.ErrUnsupported, what)
}

// Read fills into from the process's memory, and reports whether the capture holds all of it.
func (c *Capture) Read(address uint64, into []byte) bool { return c.memory.read(address, into) }

// Err returns the first failure to read the capture's file, which Read takes for absent memory.
func (c *Capture) Err() error { return c.memory.file.failure }

// CodeOf returns the executable parts of a module.
func (c *Capture) CodeOf(m *Module) []table.Range {
	var parts []table.Range
	for _, r := range c.Code[c.firstCodeAfter(m.Start):] {
		if r.Start >= m.End {
			break
		}
		parts = append(parts, table.Range{Start: max(r.Start, m.Start), End: min(r.End, m.End)})
	}
	return parts
}

func (c *Capture) firstCodeAfter(address uint64) int {
	return sort.Search(len(c.Code), func(i int) bool { return c.Code[i].End > address })
}

func (c *Capture) warnf(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

// setSignatureMask takes the bits of a pointer that may hold its signature. A mask of 0 tells nothing.
func (c *Capture) setSignatureMask(mask uint64) {
	const fewest, most = 32, 55
	count := bits.TrailingZeros64(mask)
	if c.Arch == arch.ARM64 && fewest <= count && count <= most {
		c.AddressBits = count
	}
}

func (c *Capture) sortModules() {
	slices.SortStableFunc(c.Modules, func(a, b Module) int { return cmp.Compare(a.Start, b.Start) })
}

// tidy establishes the order that the fields promise.
func (c *Capture) tidy() {
	if i := slices.IndexFunc(c.Threads, func(t Thread) bool { return t.Crashed }); i > 0 {
		crashed := c.Threads[i]
		c.Threads = slices.Insert(slices.Delete(c.Threads, i, i+1), 0, crashed)
	}
	c.Code = united(c.Code)
	c.IsCodeKnown = len(c.Code) > 0
	c.sortModules()
	var assumed []table.Range
	kept := c.Modules[:0]
	for i, m := range c.Modules {
		// The kernel may put the vDSO between the segments of another binary, which then keeps its end.
		if i+1 < len(c.Modules) && (c.Modules[i+1].End >= m.End || c.Modules[i+1].Start == m.Start) {
			m.End = min(m.End, c.Modules[i+1].Start)
		}
		if m.End <= m.Start {
			continue
		}
		m.Path = strings.ToValidUTF8(m.Path[:min(len(m.Path), maxPathBytes)], "\uFFFD")
		kept = append(kept, m)
		if len(c.CodeOf(&m)) == 0 && !m.isData { // the capture does not say which of it is code
			assumed = append(assumed, table.Range{Start: m.Start, End: m.End})
		}
	}
	c.Modules, c.Code = kept, united(append(c.Code, assumed...))
}

// united sorts ranges, and joins those that overlap.
func united(ranges []table.Range) []table.Range {
	slices.SortFunc(ranges, func(a, b table.Range) int { return cmp.Compare(a.Start, b.Start) })
	out := ranges[:0]
	for _, r := range ranges {
		if last := len(out) - 1; last >= 0 && r.Start < out[last].End {
			out[last].End = max(out[last].End, r.End)
		} else if r.Start < r.End {
			out = append(out, r)
		}
	}
	return out
}

func tooMany(what string, limit int) error {
	return fmt.Errorf("%w: the capture has more than %d %s", table.ErrUnsupported, limit, what)
}
