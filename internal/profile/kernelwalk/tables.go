//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/unwind"
)

// Tables tells a Program of the tables that the engine has loaded, and of where processes
// have them. It is for one goroutine, which may be another than reads the samples.
type Tables struct {
	program    *Program
	byBinary   map[*engine.Binary]*loadedTable
	framesIn   map[*engine.Binary]int // of samples that were handed over for lack of its table
	lastNumber uint32
	lessons    uint64 // counts the calls of Teach
	// taught has the processes that were told of in this round, and are not told of again in it.
	taught     map[bpfProcessKey]bool
	process    bpfProcess
	copyLimits copyLimits

	// The kernel takes milliseconds to add or remove a table, so that is done in the background.
	changes sync.WaitGroup
	mu      sync.Mutex
	failure error
}

type loadedTable struct {
	number, edition uint32
	layout
	// unchecked is nil unless the rows may be wrong.
	unchecked *uncheckedRows
	// The mark is a word of the file that another build is unlikely to have at the same address.
	markAddress, mark uint64
	hasMark           bool
	lastReached       uint64        // as a count of lessons
	added             chan struct{} // closed once the kernel has the rows, or has refused them
}

// NewTables returns tables that must be closed before the program is.
func NewTables(p *Program) *Tables {
	return &Tables{program: p, byBinary: map[*engine.Binary]*loadedTable{}, framesIn: map[*engine.Binary]int{}, taught: map[bpfProcessKey]bool{}, copyLimits: copyLimits{}}
}

// Close waits for the work in the background.
func (ts *Tables) Close() { ts.changes.Wait() }

// TakeFailure returns the first refusal by the kernel since the last call. It costs only time: those samples are handed over.
func (ts *Tables) TakeFailure() error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	err := ts.failure
	ts.failure = nil
	return err
}

func (ts *Tables) noteFailure(err error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.failure = cmp.Or(ts.failure, err)
}

// Confirms reports whether the program stepped a sample's frames by the mappings that they have in truth.
// If it did not, it is made to forget that process's.
func (ts *Tables) Confirms(s *Sample, frames []unwind.Frame) bool {
	if ts.hasChecksum(frames, s.checksum) {
		return true
	}
	ts.forgetProcess(s)
	return false
}

func (ts *Tables) forgetProcess(s *Sample) {
	_ = ts.program.objects.Processes.Delete(&s.process) // An earlier sample may have done so.
	delete(ts.taught, s.process)
}

func (ts *Tables) hasChecksum(frames []unwind.Frame, checksum uint64) bool {
	var sum, term uint64
	var last *unwind.Mapping
	for i := range frames {
		m := frames[i].Mapping
		if m == nil {
			return false
		}
		if m != last {
			t := ts.byBinary[engine.BinaryOf(m)]
			if t == nil {
				return false
			}
			last, term = m, uint64(t.number)+(m.Bias+t.base)<<16
		}
		sum += term
	}
	return sum == checksum
}

// NextRound lets Teach tell of each process once more.
func (ts *Tables) NextRound() { clear(ts.taught) }

// Teach gives the program what it lacked for a sample that it handed over. frames is the sample's stack as
// the engine has finished it, and code has the mappings of its process at that time.
func (ts *Tables) Teach(s *Sample, frames []unwind.Frame, code iter.Seq2[table.Range, *unwind.Mapping]) {
	ts.lessons++
	limit, hasNews := ts.copyLimits.learn(s, frames)
	for i := range frames {
		m := frames[i].Mapping
		b := engine.BinaryOf(m)
		if b == nil || !b.HasFile() || m.Table == nil || m.Table.Arch() != nativeArch {
			continue
		}
		if ts.byBinary[b] == nil {
			if !ts.isWorthLoading(b, m.Table) {
				continue
			}
			ts.byBinary[b], hasNews = ts.load(b, m), true
		}
		ts.byBinary[b].lastReached = ts.lessons
	}
	if _, hasChanged := ts.withdrawWrongRows(frames); hasChanged {
		hasNews = true
	}
	if ts.taught[s.process] && !hasNews {
		return
	}
	ts.taught[s.process] = true
	ts.process.CopyLimit = limit
	ts.process.Count = uint32(copy(ts.process.Mappings[:], ts.mappingsOf(code)))
	if err := ts.program.objects.Processes.Put(&s.process, &ts.process); err != nil {
		ts.noteFailure(err)
	}
}

// isWorthLoading counts a frame in a binary. Many large libraries run only as their process starts.
func (ts *Tables) isWorthLoading(b *engine.Binary, t *table.Table) bool {
	const rowsPerHandover, mostHandovers = 4000, 32 // which cost about the same
	ts.framesIn[b]++
	return ts.framesIn[b] > min(t.Stats().Rows/rowsPerHandover, mostHandovers)
}

// mappingsOf returns those that have tables, or as many as fit of the ones that walks have reached last.
func (ts *Tables) mappingsOf(code iter.Seq2[table.Range, *unwind.Mapping]) (mappings []bpfMapping) {
	lastReached := map[uint32]uint64{}
	for part, m := range code {
		t := ts.byBinary[engine.BinaryOf(m)]
		if t == nil || m.Table == nil || !m.IsPlaced() {
			continue
		}
		mapping := bpfMapping{Start: part.Start, End: part.End, Origin: m.Bias + t.base, Table: t.number, Edition: t.edition, Buckets: t.buckets, Log2BucketBytes: t.log2BucketBytes}
		if t.hasMark {
			mapping.MarkAddress, mapping.Mark = m.Bias+t.markAddress, t.mark
		}
		mappings = append(mappings, mapping)
		lastReached[t.number] = t.lastReached
	}
	if len(mappings) > len(ts.process.Mappings) {
		slices.SortFunc(mappings, func(a, b bpfMapping) int { return cmp.Compare(lastReached[b.Table], lastReached[a.Table]) })
		mappings = mappings[:len(ts.process.Mappings)]
		slices.SortFunc(mappings, func(a, b bpfMapping) int { return cmp.Compare(a.Start, b.Start) })
	}
	return mappings
}

func (ts *Tables) load(b *engine.Binary, m *unwind.Mapping) *loadedTable {
	ts.lastNumber++
	from := m.Table
	t := &loadedTable{number: ts.lastNumber, edition: ts.lastNumber, layout: layoutOf(from), added: make(chan struct{})}
	if m.Repair != nil {
		t.unchecked = &uncheckedRows{withdrawn: map[uint64]bool{}}
	}
	if offset, mark, ok := readMark(b.Ref); ok {
		t.markAddress, t.mark, t.hasMark = from.Image().Base+offset, mark, true
	}
	name := b.Name()
	ts.changes.Go(func() {
		defer close(t.added)
		array, err := ts.program.addTable(t.number, t.layout, from)
		if err != nil {
			ts.noteFailure(fmt.Errorf("the table of %s: %w", name, err))
		}
		if t.unchecked != nil {
			t.unchecked.array = array
		} else {
			array.Close() // The map of tables keeps it.
		}
	})
	return t
}

// readMark takes the start of a file's build ID, or else the offset of its section headers.
func readMark(ref engine.ModuleRef) (offset, mark uint64, ok bool) {
	const buildIDNote, sectionsOffsetAt = "\x03\x00\x00\x00GNU\x00", 40
	if ref.Held == nil || ref.ArchiveOffset != 0 {
		return 0, 0, false
	}
	file, err := ref.Held.Open()
	if err != nil {
		return 0, 0, false
	}
	defer file.Close()
	var head [bpfLimitPAGE_BYTES]byte
	_, _ = file.ReadAt(head[:], 0) // The rest of a short file's page is zeros in memory too.
	offset = sectionsOffsetAt
	if at := bytes.Index(head[:len(head)-8], []byte(buildIDNote)); at >= 0 {
		offset = uint64(at + len(buildIDNote))
	}
	return offset, binary.LittleEndian.Uint64(head[offset:]), true
}

// Unload frees the table of a binary that no process maps, if the kernel has it.
func (ts *Tables) Unload(b *engine.Binary) {
	delete(ts.framesIn, b)
	t := ts.byBinary[b]
	if t == nil {
		return
	}
	delete(ts.byBinary, b)
	ts.changes.Go(func() {
		<-t.added
		if t.unchecked != nil {
			t.unchecked.array.Close()
		}
		if err := ts.program.objects.Tables.Delete(t.number); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			ts.noteFailure(err)
		}
	})
}
