package capacity

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// PreferHugePages is for a command that soon fills a heap of this size, and then exits. Faulting that in
// by small pages takes a fifth of its time, and most kernels give huge ones only where they are asked to.
func PreferHugePages(size int) {
	if int64(size) > Memory()/4 {
		return
	}
	// The block is never touched, so it takes no memory. Once it is freed, the heap grows into its addresses.
	_ = unix.Madvise(make([]byte, size), unix.MADV_HUGEPAGE) // A kernel without them refuses.
	runtime.GC()
}
