package backtrace

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/capture"
	"github.com/unwindd/unwindd/internal/format/sigtramp"
)

// trampolinesIn returns rows for the signal return code in a page that has no
// file, where qemu and the kernel for 32-bit Arm keep it. It returns nil if there is none.
func trampolinesIn(c *capture.Capture, start, end uint64) *table.Table {
	const largestPage = 64 << 10
	if end-start > largestPage {
		return nil
	}
	code, bigEndian := make([]byte, end-start), c.Arch == arch.S390X
	if !c.Read(start, code) {
		return nil
	}
	var rows table.Builder
	found := sigtramp.Find(c.Arch, bigEndian, code, start)
	for _, t := range found {
		rows.Add(t.Start, t.End, rows.Intern(t.Rules))
	}
	t, err := rows.Pack(table.Image{Arch: c.Arch, BigEndian: bigEndian, Code: []table.Range{{Start: start, End: end}}})
	if err != nil || len(found) == 0 {
		return nil
	}
	return t
}
