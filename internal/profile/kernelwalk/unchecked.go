//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"github.com/cilium/ebpf"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/unwind"
)

// Checking all the CFI of a very large binary costs more than a short recording does. So the program
// gets such a table as stated, and each row is checked when a sample first shows that it was used.
// Nearly always a wrong row derails the walk, which is then handed over, and the engine repairs it.

// uncheckedRows is what has been learned of such a table.
type uncheckedRows struct {
	array *ebpf.Map
	// sound has recent addresses whose rows are right, each plus 1 so that 0 is none.
	sound     [1 << 14]uint64
	withdrawn map[uint64]bool
}

// SoundFrames returns how many of the frames that the program has walked are right. They end with the
// first that it stepped by a wrong row. The sample's mappings must have been confirmed.
func (ts *Tables) SoundFrames(s *Sample, frames []unwind.Frame) (count int, isAll bool) {
	first, _ := ts.withdrawWrongRows(frames)
	if first < 0 {
		return len(frames), true
	}
	ts.forgetProcess(s) // It has the edition from before.
	return first + 1, false
}

// withdrawWrongRows takes from the program the wrong rows that frames are in. It returns
// the place of the first such frame or -1, and whether any of the rows was new to it.
func (ts *Tables) withdrawWrongRows(frames []unwind.Frame) (first int, hasChanged bool) {
	first = -1
	var last *unwind.Mapping
	var t *loadedTable
	for i := range frames {
		f := &frames[i]
		if f.Mapping == nil || f.Mapping.Repair == nil {
			continue
		}
		if f.Mapping != last {
			last, t = f.Mapping, ts.byBinary[engine.BinaryOf(f.Mapping)]
		}
		if t == nil || t.unchecked == nil {
			continue
		}
		address := f.PC - f.Mapping.Bias
		if f.IsReturnAddress {
			address--
		}
		if t.unchecked.isSound(f.Mapping, address) {
			continue
		}
		if first < 0 {
			first = i
		}
		if !t.unchecked.withdrawn[address] {
			ts.withdraw(t, address)
			hasChanged = true
		}
	}
	return first, hasChanged
}

func (u *uncheckedRows) isSound(m *unwind.Mapping, address uint64) bool {
	slot := &u.sound[address%uint64(len(u.sound))]
	if *slot == address+1 {
		return true
	}
	stated := m.Table.RulesAt(address)
	if right := m.Repair(address, stated); right != stated && !stepAlike(right, stated) {
		return false
	}
	*slot = address + 1
	return true
}

// stepAlike looks only at the part of the rules that the program uses.
func stepAlike(a, b *table.Rules) bool {
	shortA, shortB := unwind.Shorten(a, nativeArch), unwind.Shorten(b, nativeArch)
	shortA.Source = shortB.Source
	return shortA == shortB && shortA.CFA != unwind.ShortNone
}

func (ts *Tables) withdraw(t *loadedTable, address uint64) {
	<-t.added
	if err := t.withdrawRow(t.unchecked.array, address); err != nil {
		ts.noteFailure(err)
	}
	ts.lastNumber++
	t.edition, t.unchecked.withdrawn[address] = ts.lastNumber, true
}
