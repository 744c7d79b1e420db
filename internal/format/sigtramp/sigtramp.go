// Package sigtramp recognises the code that Linux signal handlers return to,
// for C libraries and vDSOs that give it no unwind information.
//
// That code only makes the sigreturn system call, with the stack pointer at the
// frame that the kernel pushed:
//
//	| siginfo, on most architectures | head of the ucontext | saved registers |
//
// s390x is left out. Its trampoline is one instruction of two bytes, which also
// occur inside others.
package sigtramp

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// Trampoline is signal return code, or a part of it over which the rules hold.
// The Rules are shared: do not change them.
type Trampoline struct {
	table.Range
	Rules *table.Rules
}

// Find returns the trampolines in code, which lies at address, in order and apart.
// Each starts one byte early, because a return address is looked up less one.
func Find(a *arch.Arch, bigEndian bool, code []byte, address uint64) []Trampoline {
	var found []Trampoline
	for _, f := range forms[a] {
		if !f.bigEndianOnly || bigEndian {
			found = f.find(found, code, address)
		}
	}
	slices.SortFunc(found, func(a, b Trampoline) int { return cmp.Compare(a.Start, b.Start) })
	// Where two touch, the byte between them starts no instruction of the first.
	for i := 1; i < len(found); i++ {
		found[i-1].End = min(found[i-1].End, found[i].Start)
	}
	return found
}

func (f *form) find(found []Trampoline, code []byte, address uint64) []Trampoline {
	pattern := []byte(f.first + f.code)
	// bytes.Index looks for a pattern's first byte, which on x86 starts most instructions. The system call's is rare.
	rare := len(bytes.TrimRight(pattern, "\x00")) - 1
	for at := 0; at+rare < len(code); at++ {
		skip := bytes.IndexByte(code[at+rare:], pattern[rare])
		if skip < 0 {
			break
		}
		at += skip
		start := address + uint64(at)
		if code[at] != pattern[0] || start%f.align != 0 || !bytes.HasPrefix(code[at:], pattern) {
			continue
		}
		rest, end := start+uint64(len(f.first)), start+uint64(len(pattern))
		if bytes.HasSuffix(code[:at], []byte(f.landingPad)) {
			start -= uint64(len(f.landingPad))
		}
		start = max(start, 1) - 1
		if f.first != "" {
			found = append(found, Trampoline{table.Range{Start: start, End: rest}, f.firstRules})
			start = rest
		}
		found = append(found, Trampoline{table.Range{Start: start, End: end}, f.rules})
	}
	return found
}
