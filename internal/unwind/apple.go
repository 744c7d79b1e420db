package unwind

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// stripAppleSignature finishes what stripSignature leaves with no mappings to go
// by: Apple's addresses have 47 bits, so the next one is part of the signature.
func stripAppleSignature(t *table.Table, pc uint64) uint64 {
	if t.Arch() != arch.ARM64 || t.Stats().BySource[table.SourceCompactUnwind] == 0 {
		return pc
	}
	return uint64(int64(pc)>>55<<47) | pc&(1<<47-1)
}
