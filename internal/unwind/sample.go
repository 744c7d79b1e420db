// Package unwind steps from a frame to its caller, and walks whole stacks. It
// knows rows and architectures, never formats.
//
// There are two walks. The full one follows every register. When registers are not asked for, a short one runs
// first: it follows PC, SP, FP and the link register by a 12-byte form of each rule set, and allocates nothing.
// At a row that needs more, the full walk starts over. A property test holds the two equal.
//
// One build can have several layouts, as after patchelf or prelink. So a mapping is placed on the executable
// segment that it covers, or else on the one that is exactly as long.
package unwind

import (
	"iter"
	"math/bits"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/cursor"
)

// Sample is the state of a thread.
type Sample struct {
	PC uint64
	// IsReturnAddress says that PC follows a call, and is not itself about to run.
	IsReturnAddress bool
	Registers       Registers
	Memory          []Region // the stack first
	Read            Reader   // for what Memory lacks; may be nil
	// AddressBits is the size of addresses on arm64, or 0 if it is not known.
	AddressBits uint
}

// A Reader fills into with the bytes at an address, and reports whether it has them all.
type Reader func(address uint64, into []byte) bool

// Region is a copy of some of a process's memory.
type Region struct {
	Address uint64
	Data    []byte
}

func (r *Region) bytes(address uint64, size int) []byte {
	if at := address - r.Address; at < uint64(len(r.Data)) && uint64(size) <= uint64(len(r.Data))-at {
		return r.Data[at : at+uint64(size)]
	}
	return nil
}

// load reads a number that one region holds, or that regions which touch hold between them.
func load(regions []Region, address uint64, size int, bigEndian bool) (uint64, bool) {
	var joined [8]byte
	for have := 0; have < size; have++ {
		found := false
		for i := 0; i < len(regions) && !found; i++ {
			if b := regions[i].bytes(address, size); b != nil {
				return cursor.Uint(b, bigEndian), true
			}
			if b := regions[i].bytes(address+uint64(have), 1); b != nil {
				joined[have], found = b[0], true
			}
		}
		if !found {
			return 0, false
		}
	}
	return cursor.Uint(joined[:size], bigEndian), true
}

// Registers holds the values that are known. The zero value has none. It is
// large, so reuse it.
type Registers struct {
	known  regSet
	values [arch.MaxRegs]uint64
	vlenb  Word
}

// Set gives r a value.
func (s *Registers) Set(r arch.Reg, v uint64) {
	if r < arch.MaxRegs {
		s.known.add(r)
		s.values[r] = v
	} else if r == arch.VLENB {
		s.vlenb = Word{v, true}
	}
}

// Get returns the value of r, if it is known.
func (s *Registers) Get(r arch.Reg) (uint64, bool) {
	if s.known.has(r) {
		return s.values[r], true
	}
	if r == arch.VLENB {
		return s.vlenb.Value, s.vlenb.Known
	}
	return 0, false
}

// All yields the known registers, by number.
func (s *Registers) All() iter.Seq2[arch.Reg, uint64] {
	return func(yield func(arch.Reg, uint64) bool) {
		for i, word := range s.known {
			for ; word != 0; word &= word - 1 {
				if r := 64*i + bits.TrailingZeros64(word); !yield(arch.Reg(r), s.values[r]) {
					return
				}
			}
		}
		if s.vlenb.Known {
			yield(arch.VLENB, s.vlenb.Value)
		}
	}
}

// Reset forgets every value.
func (s *Registers) Reset() { s.known, s.vlenb = regSet{}, Word{} }

type regSet [arch.MaxRegs / 64]uint64

func (s *regSet) has(r arch.Reg) bool { return r < arch.MaxRegs && s[r/64]&(1<<(r%64)) != 0 }

func (s *regSet) add(regs ...arch.Reg) {
	for _, r := range regs {
		if r < arch.MaxRegs {
			s[r/64] |= 1 << (r % 64)
		}
	}
}

func (s *regSet) remove(r arch.Reg) {
	if r < arch.MaxRegs {
		s[r/64] &^= 1 << (r % 64)
	}
}

func (s *regSet) keepOnly(other regSet) {
	for i := range s {
		s[i] &= other[i]
	}
}
