// Package framedata makes rows from the records that describe 32-bit x86 frames
// on Windows. PDBs hold them, and Breakpad's STACK WIN lines repeat them.
//
// A frame without a frame pointer is known only by the sizes of its parts:
//
//	esp → | the callee's arguments | saved registers | locals | return address | arguments |
//
// The first is not in the function's own record. Each row therefore hands the
// size of its arguments to its caller's, in the pseudo register callee_args.
//
// Where records nest, the innermost counts. Records do not follow each push and pop, so with the executable,
// rows come from the instructions: on from the entry, back from the returns, and across each direct call whose
// callee shows what it pops.
package framedata

import (
	"errors"
	"fmt"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/postfix"
)

// Kind is a record's type, numbered as in FPO_DATA and STACK WIN. The missing
// numbers are the kernel's trap and task frames, which give no rows.
type Kind uint8

const (
	// FPO is a frame that only its sizes describe.
	FPO Kind = 0
	// Standard is a frame that starts with "push ebp; mov ebp, esp".
	Standard Kind = 3
	// Programmed is a frame that a postfix program describes.
	Programmed Kind = 4
)

// Frame is what a record says of a frame. Sizes are in bytes.
type Frame struct {
	Kind                  Kind
	Params, Saved, Locals uint32
	UsesBP                bool // of FPO: ebp is among the saved registers
	Program               string
}

const (
	ebx, esp, ebp, esi, edi, eip arch.Reg = 3, 4, 5, 6, 7, 8

	wordSize = 4
	// MaxProgram is the length of the longest program. Records share programs,
	// so without a limit their cost would not be linear.
	MaxProgram = 1024

	sizedProgram    = "$eip .raSearch ^ = $esp .raSearch 4 + ="
	standardProgram = "$eip $ebp 4 + ^ = $esp $ebp 8 + = $ebp $ebp ^ ="
)

var calleeArgs = table.CalleeArgs

// registers has the names in programs. MSVC also writes CodeView's numbers.
var registers = map[string]arch.Reg{
	"$eax": 0, "$ecx": 1, "$edx": 2, "$ebx": ebx, "$esp": esp, "$ebp": ebp, "$esi": esi, "$edi": edi, "$eip": eip,
	"$17": 0, "$18": 1, "$19": 2, "$20": ebx, "$21": esp, "$22": ebp, "$23": esi, "$24": edi, "$33": eip,
}

// program returns "" for a frame that cannot be unwound.
func (f Frame) program() string {
	switch {
	case f.Kind == Programmed:
		return f.Program
	case f.Kind == Standard:
		return standardProgram
	case f.Kind != FPO:
		return ""
	case !f.UsesBP:
		return sizedProgram
	case f.Saved == 0:
		return "" // link-time code generation in MSVC 2005 loses the sizes
	case f.Saved == wordSize:
		return sizedProgram + " $ebp .raSearch .cbLocals - 4 - ^ ="
	}
	return sizedProgram + " $ebp .raSearch .cbLocals - 8 - ^ =" // MSVC pushes ebx, then ebp
}

// rules returns nil, and perhaps no error, if the frame cannot be unwound.
func (f Frame) rules() (*table.Rules, error) {
	program := f.program()
	if program == "" && f.Kind != Programmed {
		return nil, nil
	}
	caller, err := f.run(program)
	if err != nil {
		return nil, err
	}
	cfa, hasSP := caller[esp]
	ra, hasPC := caller[eip]
	if !hasSP || !hasPC {
		return nil, errors.New("the program does not set both $eip and $esp")
	}
	s := &table.Rules{CFA: cfa.Rule(arch.X86), RA: ra.FromCFA(cfa).Rule(arch.X86)}
	var described uint32
	for _, r := range arch.X86.Preserved {
		if v, ok := caller[r]; ok && v != postfix.Register(r) {
			s.Set(r, v.FromCFA(cfa).Rule(arch.X86))
			// MSVC does not count a frame pointer among the saved registers. LLVM, whose
			// programs start from the return address's slot, does.
			if r != ebp || s.CFA.Base != ebp || strings.Contains(program, "$ebp 4 + =") {
				described += wordSize
			}
		}
	}
	if len(s.Regs) < len(arch.X86.Preserved) && (described < f.Saved || f.Kind == Standard) {
		f.keepOnlyCertain(s)
	}
	if f.Params > 0 {
		s.Set(calleeArgs, postfix.Const(int64(f.Params)).Rule(arch.X86))
	}
	return s, nil
}

// keepOnlyCertain is for a frame that saves registers without saying which.
// Every record speaks up for ebp, and every program for ebx, since callers'
// frames can depend on them.
func (f Frame) keepOnlyCertain(s *table.Rules) {
	s.Flags |= table.OthersUnknown
	for _, r := range []arch.Reg{ebp, ebx} {
		if _, ok := s.Reg(r); !ok && (r == ebp || f.Kind == Programmed) {
			s.Set(r, table.ValueOf(r, 0))
		}
	}
}

// run returns the registers that program assigns.
func (f Frame) run(program string) (map[arch.Reg]postfix.Value, error) {
	if len(program) > MaxProgram {
		return nil, fmt.Errorf("the program is longer than %d bytes", MaxProgram)
	}
	returnSlot := postfix.Register(esp).Plus(postfix.Register(calleeArgs)).Plus(postfix.Const(int64(f.Saved) + int64(f.Locals)))
	if strings.Contains(program, "@") {
		returnSlot = postfix.Register(ebp).Plus(postfix.Const(wordSize)) // aligning has lost esp's distance from it
	}
	variables := map[string]postfix.Value{
		".raSearch": returnSlot, ".raSearchStart": returnSlot,
		".cbParams": postfix.Const(int64(f.Params)), ".cbCalleeParams": postfix.Register(calleeArgs),
		".cbSavedRegs": postfix.Const(int64(f.Saved)), ".cbLocals": postfix.Const(int64(f.Locals)),
	}
	caller := map[arch.Reg]postfix.Value{}
	scope := func(name string) (postfix.Value, bool) {
		r, isRegister := registers[name]
		if !isRegister {
			v, ok := variables[name]
			return v, ok
		}
		if v, ok := caller[r]; ok {
			return v, true
		}
		return postfix.Register(r), true
	}
	return caller, postfix.Run(program, scope, func(name string, v postfix.Value) {
		if r, ok := registers[name]; ok {
			caller[r] = v
		} else {
			variables[name] = v
		}
	})
}
