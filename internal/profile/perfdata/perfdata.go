// Package perfdata reads what `perf record` writes, and puts it in time order.
// The layouts are those of perf_event_open(2) and perf.data-file-format.txt.
//
//	file:   | "PERFILE2" | 104 | attr size | attrs | data | types | feature bits | … | records… | features |
//	pipe:   | "PERFILE2" | 16 | records…, which also carry the attrs and features
//	record: | type (4) | misc (2) | size (2) | body |
//
// With -z, the kernel's records form one zstd stream, cut up into records of its own.
package perfdata

import (
	"encoding/binary"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/procfs"
)

var le = binary.LittleEndian

// ErrTruncated marks a recording that ends early.
var ErrTruncated = errors.New("the recording is truncated")

// Info is what a recording says besides its records. In a pipe it grows as they are read.
type Info struct {
	Events []*Event
	// Arch, Host and Release are as uname prints them, and empty if not recorded.
	Arch, Host, Release string
	// BuildIDs has, by path, the IDs that perf read when it had finished. A path
	// at which it found several builds, as in containers, has an empty one.
	BuildIDs map[string]string
	// IsLastAtItsPath reports whether a mapping's file can be the one that perf found at its path
	// when it had finished. Its first call reads the whole recording. It is safe for concurrent use.
	IsLastAtItsPath func(*Mapping) bool
	// Lost counts the records that the kernel dropped because perf was behind.
	Lost uint64
	// Damage says why the records ended early, if they did.
	Damage error
	// IsLive says that the records come straight from this machine's kernel, and not from perf.
	IsLive bool
}

// Kind is the type of a Record.
type Kind uint8

// The kinds of record.
const (
	Sample Kind = iota + 1
	Map
	Rename // a thread has a new Name
	Exec   // likewise, and its process has lost its mappings
	Fork   // a new thread or, if PID is not ParentPID, a new process
	Found  // a thread that was there before the recording; its mappings follow
	Exit
)

// Record is something that happened to a thread.
type Record struct {
	Kind     Kind
	Time     uint64 // in nanoseconds; 0 if it was not recorded
	PID, TID uint32

	ParentPID, ParentTID uint32
	Name                 string
	Mapping              *Mapping
	// Container is the ID of a live sample's container, if it has one.
	Container string
	// JITMap is the map of a live Fork's new process, if its parent has a JIT.
	JITMap engine.Opener

	// The rest is a Sample's. Its slices are valid only while its batch is.
	Event    *Event
	IP       uint64
	InKernel bool
	Is32Bit  bool // of the user registers
	// Weights has what each event counted since its last sample. That is the period of Event
	// alone, unless the sample reads counters, as that of a group recorded with :S does.
	Weights []Weight
	// KernelChain and UserChain are the PCs that the kernel found itself, innermost first.
	KernelChain, UserChain Words
	// Registers has one value for each bit of Event.RegisterMask, or none in a kernel thread.
	Registers Words
	// Stack is as much as could be copied, from SP upward.
	Stack []byte

	period   uint64
	counters Words // as parseCounters returns them
	chunk    *chunk
}

// Weight is how much of an event a sample stands for.
type Weight struct {
	Event *Event
	Count uint64
}

// Mapping is executable memory. Mappings of data are not reported.
type Mapping struct {
	Start, End, FileOffset uint64
	Path                   string
	BuildID                string // only with --buildid-mmap
	// These are there only without it. Perf gives no generation for what was mapped before it began.
	Major, Minor      uint32
	Inode, Generation uint64
	InKernel          bool
	// Held is the mapped file or, for a JIT's code, its process's map. Only a live recording has it.
	Held engine.Opener
}

// IsAnonymous knows the kernel's names for memory that has no file to read.
func (m *Mapping) IsAnonymous() bool {
	prefixes := []string{"//", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:"}
	return !strings.HasPrefix(m.Path, "/") || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(m.Path, prefix) })
}

// IsJITDump reports whether the mapping is the one by which a JIT tells perf of its dump.
func (m *Mapping) IsJITDump() bool {
	return IsJITDump(strings.TrimSuffix(m.Path, procfs.DeletedSuffix))
}

// IsJITDump reports whether a file has the name of a jitdump.
func IsJITDump(file string) bool {
	matches, _ := path.Match("jit-[0-9]*.dump", path.Base(file))
	return matches
}

// Words is an array of 64-bit numbers, as it lies in the recording.
type Words []byte

// Len returns the number of words.
func (w Words) Len() int { return len(w) / 8 }

// At returns one word.
func (w Words) At(i int) uint64 { return le.Uint64(w[8*i:]) }
