package profile

import (
	"testing"

	"github.com/unwindd/unwindd/internal/dev/perftest"
)

func TestAForkedJITHasItsOwnNames(t *testing.T) {
	const common, differing, replaced = 0x40000, 0x40010, 0x40020
	sample := func(time uint64, pid uint32, pc uint64) []byte {
		return at(time, pid).Sample(perftest.Sample{Registers: perftest.AMD64(pc, stackTop, 0)})
	}
	r := perftest.Recording{Records: [][]byte{
		at(1, 1).Exec("parent"), at(2, 1).Map(common, 0x1000, 0, "//anon", ""), at(3, 2).Fork(1, 1), at(4, 2).Comm("child"),
		sample(5, 1, differing), sample(6, 1, replaced), sample(7, 2, common), sample(8, 2, differing), sample(9, 2, replaced),
	}}
	dir := t.TempDir()
	write(t, []byte("40000 10 common\n40020 10 old\n40010 10 of_parent\n40020 10 new\n"), dir, "perf-1.map")
	write(t, []byte("40010 10 of_child\n"), dir, "perf-2.map")
	// Whether either has the old code or the new cannot be told.
	const want = "child;[truncated];[jit] 1\nchild;[truncated];common 1\nchild;[truncated];of_child 1\nparent;[truncated];[jit] 1\nparent;[truncated];of_parent 1\n"
	expect(t, r, setup{Options: Options{JITFiles: []string{dir}}}, Folded, want)
}

func TestTheOldProgramsPCIsNotNamedInTheNew(t *testing.T) {
	inKernel := []uint64{kernelStart}
	stale, fresh := perftest.Sample{Kernel: inKernel, Registers: perftest.AMD64(base+afterCall, stackTop, 0)}, nested(base)
	fresh.Kernel = inKernel
	r := running(pushPath(t), pushID, at(3, 1).Sample(stale), at(4, 1).Sample(fresh), at(5, 1).Sample(stale))
	expect(t, r, setup{}, PCs, "\n"+nestedPCs+"0x7f0000001007\n")
}
