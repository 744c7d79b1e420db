package capture

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
)

// VDSO returns the module's file if it is the vDSO, which is mapped whole, and the capture holds it.
func (c *Capture) VDSO(m *Module) []byte {
	const maxSize = 1 << 20
	if m.Path != vdsoPath || m.End-m.Start > maxSize {
		return nil
	}
	image := make([]byte, m.End-m.Start)
	if !c.Read(m.Start, image) {
		return nil
	}
	return image
}

// IsLive reports whether the capture is of a running process.
func (c *Capture) IsLive() bool { return c.live != nil }

// OpenModule opens the very file that a live process has mapped as a module.
func (c *Capture) OpenModule(m *Module) (*Image, error) {
	if c.live == nil || m.first.End == 0 {
		return nil, errors.New("it has no file")
	}
	return c.live.Open(m.first)
}

// CheckFile is for a module whose build ID is unknown. It returns an error if
// what the capture does hold shows that file is not the one that was loaded.
func (c *Capture) CheckFile(m *Module, file io.ReaderAt) error {
	f, err := elf.NewFile(file)
	if err != nil {
		return errors.New("it is not an ELF file")
	}
	var bias uint64
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD {
			bias = m.Start - (p.Vaddr - p.Off)
			break
		}
	}
	fits := m.entry == 0 || m.entry == bias+f.Entry
	for _, p := range f.Progs {
		switch p.Type {
		case elf.PT_DYNAMIC:
			fits = fits && (m.dynamic == 0 || m.dynamic == bias+p.Vaddr)
		case elf.PT_PHDR, elf.PT_NOTE:
			loaded, stored := make([]byte, min(p.Filesz, pageSize)), make([]byte, min(p.Filesz, pageSize))
			if _, err := p.ReadAt(stored, 0); err == nil && c.Read(bias+p.Vaddr, loaded) {
				fits = fits && bytes.Equal(loaded, stored)
			}
		}
	}
	if !fits {
		return errors.New("it is not the file that the process loaded: its layout differs")
	}
	return nil
}
