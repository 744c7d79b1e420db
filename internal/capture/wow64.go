package capture

import (
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/unwind"
)

// A 64-bit tool, such as Task Manager, dumps a 32-bit process as the 64-bit one that hosts it. A thread that
// waits in the system then has the registers of that host. Its own are where Microsoft documents them for WOW64_CONTEXT:
//
//	the thread's TEB ─▶ its TLS slot 1 ─▶ | flags (2) | machine (2) | an x86 CONTEXT |

const (
	wow64Slot = 0x1480 + 8 // in a 64-bit TEB
	// wow64Code is the code segment of 32-bit code.
	wow64Code = 0x23
)

// enterWOW64 turns such a dump into one of the 32-bit process, if it holds the registers of that.
// It comes after the memory is known, and before anything else is read by the architecture.
func (r *minidumpReader) enterWOW64() {
	if r.OS != Windows || r.Arch != arch.X86_64 || !r.hasModule("wow64cpu.dll") {
		return
	}
	var threads []Thread
	c, count := r.list(streamThreads, threadRecordSize)
	for range count {
		id := c.U32()
		c.Skip(12)
		teb := c.U64()
		c.Skip(16) // the stack
		t, ok := r.readGuestContext(id, readLocation(&c))
		if !ok {
			t, ok = r.readSavedContext(id, teb)
		}
		if ok {
			threads = append(threads, t)
		}
	}
	if len(threads) == 0 {
		r.warnf("the minidump is of a 32-bit process, but a 64-bit tool wrote it without the 32-bit registers: use a 32-bit tool, or dump all memory")
		return
	}
	if lost := len(r.Threads) - len(threads); lost > 0 {
		r.warnf("%d threads have no 32-bit registers in the minidump", lost)
	}
	r.Arch, r.context, r.Threads, r.isWOW64 = arch.X86, x86Context, threads, true
}

func (r *minidumpReader) hasModule(name string) bool {
	c, count := r.list(streamModules, moduleRecordSize)
	for range min(count, maxModules) {
		record := c.Sub(moduleRecordSize)
		record.Skip(20)
		if strings.EqualFold(diskfile.BaseName(r.readString(uint64(record.U32()))), name) {
			return true
		}
	}
	return false
}

// readGuestContext reads the 64-bit context of a thread that was running 32-bit code.
func (r *minidumpReader) readGuestContext(id uint32, at location) (Thread, bool) {
	const codeSegment = 56
	context := r.open("a context", location{min(at.size, contextBytes), at.offset})
	segment := context.At(codeSegment)
	host, ok := amd64Context.read(id, context)
	if !ok || segment.U16() != wow64Code {
		return Thread{}, false
	}
	guest := Thread{ID: id, PC: host.PC & arch.X86.WordMask(), Flags: host.Flags}
	for _, register := range host.Registers {
		reg, role := arch.X86.ParseReg("e" + strings.TrimPrefix(arch.X86_64.RegName(register.Reg), "r"))
		if role == arch.RoleValue {
			guest.Registers = append(guest.Registers, unwind.RegValue{Reg: reg, Value: register.Value & arch.X86.WordMask()})
		}
	}
	return guest, true
}

// readSavedContext reads the registers that a thread had when it last left 32-bit code.
func (r *minidumpReader) readSavedContext(id uint32, teb uint64) (Thread, bool) {
	slot := r.at(teb+wow64Slot, 8)
	saved := slot.U64()
	context := r.at(saved+4, contextBytes)
	flags := context.At(x86Context.flags)
	if saved == 0 || flags.U32()&x86Context.cpuFlags == 0 {
		return Thread{}, false
	}
	return x86Context.read(id, context)
}
