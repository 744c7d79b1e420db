package unwind

import (
	"cmp"
	"fmt"

	"github.com/unwindd/unwindd/decoder/arch"
)

// Stop is why there is no further frame.
type Stop uint8

// StopNone is not a stop: the caller was found.
const (
	StopNone Stop = iota
	StopRoot
	StopMissingMemory
	StopMissingRegister
	StopMissingBinary
	StopUnmapped
	StopNoRule
	StopBadFrame
	StopMaxFrames
	// StopUncertainEnd takes the place of StopRoot once a walk has guessed.
	StopUncertainEnd
)

// Outcome is a Stop and its particulars. They are put into words only on
// request, because a profiler wants none.
type Outcome struct {
	Stop Stop
	// HasSwitchedStacks says that the caller runs on another stack, which could not be found or read.
	HasSwitchedStacks bool
	address           uint64
	size              int
	name              string // of the register or the binary
	reason            string // in place of the usual words
}

func missingMemory(address uint64, size int) Outcome {
	return Outcome{Stop: StopMissingMemory, address: address, size: size}
}

func missingRegister(a *arch.Arch, r arch.Reg) Outcome {
	return Outcome{Stop: StopMissingRegister, name: a.RegName(r)}
}

// MissingBinary is the outcome at a binary that has no build ID to ask for.
func MissingBinary(reason string) Outcome { return Outcome{Stop: StopMissingBinary, reason: reason} }

func badFrame(reason string) Outcome { return Outcome{Stop: StopBadFrame, reason: reason} }

// WantedAddress returns that of the memory which was missing.
func (o Outcome) WantedAddress() uint64 { return o.address }

// Detail explains the stop. It never quotes stack bytes.
func (o Outcome) Detail() string {
	var usual string
	switch o.Stop {
	case StopMissingMemory:
		usual = fmt.Sprintf("needs %d bytes at %#x", o.size, o.address)
		if o.HasSwitchedStacks {
			usual += ", in the stack that the code has switched from"
		}
	case StopMissingRegister:
		usual = "needs the register " + o.name
	case StopMissingBinary:
		usual = "needs the binary " + o.name + ": upload it"
	case StopUnmapped:
		usual = "the last frame's PC is in no mapping"
	case StopNoRule:
		usual = fmt.Sprintf("no row covers %#x", o.address)
	case StopUncertainEnd:
		usual = "the last frame has no caller, but the walk came to it through a guess"
	case StopMaxFrames:
		usual = fmt.Sprintf("the stack has more than %d frames: raise maxFrames", o.size)
	}
	return cmp.Or(o.reason, usual)
}
