package symbols

import (
	"bytes"
	"debug/pe"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/objfile"
)

// boundExports keeps a PE export's name from the unnamed functions after it. The
// exception table has the extent of most. Leaves and x86 are not in it, but
// Microsoft's tools pad between functions with int3.
func boundExports(b *builder, f *objfile.File, exports []objfile.Symbol) error {
	image, listed := f.Loaded(), map[uint64]bool{}
	d := f.PEDirectory(pe.IMAGE_DIRECTORY_ENTRY_EXCEPTION)
	for c := image.At(d.Start, d.End-d.Start); f.Arch != arch.X86 && c.Left() > 0; {
		start, second := f.Base+uint64(c.U32()), uint64(c.U32())
		end := f.Base + second
		if f.Arch == arch.ARM64 {
			end = start + arm64FunctionLength(image, f.Base, second)
		} else {
			c.Skip(4)
		}
		listed[start], b.labels = true, append(b.labels, function{start: start}, function{start: end})
	}
	for i, s := range exports {
		if listed[s.Address] || f.Arch == arch.ARM64 {
			continue
		}
		end := b.code.endOf(s.Address)
		if i+1 < len(exports) {
			end = min(end, exports[i+1].Address)
		}
		c := image.At(s.Address, end-s.Address)
		if n := bytes.Index(c.Bytes(uint64(c.Left())), []byte("\xcc\xcc")); n > 0 {
			b.labels = append(b.labels, function{start: s.Address + uint64(n)})
		}
	}
	return image.Err()
}

// arm64FunctionLength reads an entry's second word, which is either packed or the place of a record.
func arm64FunctionLength(image *objfile.Loaded, base, word uint64) uint64 {
	if word&3 != 0 {
		return 4 * (word >> 2 & (1<<11 - 1))
	}
	record := image.At(base+word, 4)
	return 4 * uint64(record.U32()&(1<<18-1))
}
