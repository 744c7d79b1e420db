package unwind

import (
	"cmp"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// Guess is what a walk may try where no row covers the PC. Each includes those before it.
type Guess uint8

// The guesses.
const (
	GuessNone Guess = iota
	GuessFramePointer
	GuessScan
)

// Coverage says how much of a process's code its mappings list.
type Coverage uint8

const (
	// CoverageUnstated means that any code may have been left out.
	CoverageUnstated Coverage = iota
	// CoverageAll means that no other memory is executable.
	CoverageAll
	// CoverageModules means that the binaries are listed, but a JIT's code is not.
	CoverageModules
)

const (
	// maxScanWords covers nearly every frame. Further up, a word is more likely stale than the caller.
	maxScanWords = 512
	// A candidate is tried by walking on from it this far.
	trialSteps = 3
	// A saved frame pointer points no further up than this.
	maxFrameSize = 1 << 20
	// Linux, Windows and macOS all keep code out of this much at address 0.
	nullRegion = 64 << 10
	// maxUnlistedFrames bounds the look ahead along a frame chain through code that no mapping lists.
	maxUnlistedFrames = 1024
)

// A guesser finds a caller without a row. It keeps the first guess that holds up.
type guesser struct {
	*Walker
	space *Space

	// These last for one walk.
	followed int    // instructions, by follow
	chainEnd uint64 // the SP up to which the frame chain is known to lead back to listed code
	lastFP   framePointerSighting

	callSites map[callSiteKey]callSite
	trial     machine
	code      [longestBranch]byte
}

// findCaller steps the machine, going from the best evidence to the worst. It returns no
// source if it cannot. looseSP says that the caller's SP still needs correctGuessedSP.
func (g *guesser) findCaller() (source table.Source, looseSP bool) {
	if g.Guess == GuessNone {
		return 0, false
	}
	m, mayScan := &g.machine, g.Guess == GuessScan
	// After a call through a bad pointer the frame pointer is still the caller's, and would skip it.
	if !m.isReturnAddress && !g.isCode(m.pc.Value) {
		hasNotRun := m.pc.Value < nullRegion || g.Coverage == CoverageAll
		if hasNotRun && g.returnFromBadCall() {
			return table.SourceBadCall, false
		}
		if g.returnAtOnce(!mayScan) {
			return table.SourceScan, false
		}
	}
	next, hasChain := m.firstLink(g.space)
	hasChain = hasChain && g.keepsFrameChain() && g.isChained(next)
	if hasChain && g.callSite(next.returnAddress).mayLeadTo(m.instruction()) {
		m.step(&frameChains[g.Arch].rules, nil, g.space)
		return table.SourceFramePointer, true
	}
	// A leaf that keeps no record leaves the frame pointer to its caller, so the chain starts a frame too high.
	if !m.isReturnAddress && (mayScan || hasChain) && g.returnAtOnce(!mayScan) {
		return table.SourceScan, false
	}
	if mayScan && (!g.keepsFrameChain() || !m.isAtLastRecord()) && g.search() {
		return table.SourceScan, g.Arch == arch.ARM64
	}
	return 0, false
}

// keepsFrameChain is false in a binary for Windows x64, whose ABI lets rbp point anywhere in a frame.
// A JIT's code there may still keep one.
func (g *guesser) keepsFrameChain() bool {
	mapping := g.mappingAt(g.space, g.machine.instruction())
	if mapping == nil {
		return true
	}
	return !mapping.HasNoFrameChain && (mapping.Table == nil || mapping.Table.KeepsFrameChain())
}

// isChained reports whether a link leads to a return address. Code that keeps no chain may point the
// register at any data. Where no mapping lists a JIT's code, the chain must come back to code that one does.
func (g *guesser) isChained(first link) bool {
	isListed := func(l link) bool { return g.space.find(l.returnAddress-1) >= 0 }
	if isListed(first) || g.Coverage != CoverageModules {
		return g.isReturnAddress(first.returnAddress)
	}
	if first.sp < g.chainEnd {
		return true
	}
	l, ok := first, true
	for count := 0; ok && count < maxUnlistedFrames; count++ {
		if isListed(l) {
			if !g.isReturnAddress(l.returnAddress) {
				return false
			}
			g.chainEnd = l.sp
			return true
		}
		if l.returnAddress < nullRegion || isOnStack(l.returnAddress, l.sp) {
			return false
		}
		l, ok = g.machine.nextLink(l, g.space)
	}
	return false
}

func isOnStack(address, sp uint64) bool { return address-sp+maxFrameSize < 2*maxFrameSize }

// entryRules hold at the first instruction of any function.
func entryRules(a *arch.Arch) *table.Rules {
	if a.Link == arch.None {
		word := int64(a.WordSize)
		return &table.Rules{CFA: table.ValueOf(a.SP, word), RA: table.SavedAt(arch.CFA, -word)}
	}
	return &table.Rules{CFA: table.ValueOf(a.SP, -a.CallerSP), RA: table.ValueOf(a.Link, 0)}
}

// entryCaller returns the return address that holds if the callee has done nothing yet, and whether there is one.
func (g *guesser) entryCaller() (uint64, bool) {
	if g.Arch == arch.IA64 {
		return 0, false
	}
	g.trial = g.machine
	_, outcome := g.trial.step(entryRules(g.Arch), nil, g.space)
	return g.trial.pc.Value, outcome.Stop == StopNone && g.isReturnAddress(g.trial.pc.Value)
}

// returnFromBadCall needs no trial if the code shows the call, whatever lies further up the stack.
func (g *guesser) returnFromBadCall() bool {
	pc, ok := g.entryCaller()
	if !ok || !g.callSite(pc).isRead {
		return ok && g.returnAtOnce(true)
	}
	if !g.callSite(pc).mayLeadTo(g.machine.instruction()) {
		return false
	}
	g.machine.step(entryRules(g.Arch), nil, g.space)
	return true
}

// returnAtOnce supposes that the callee has done nothing yet.
// needsProof rules out a caller of which neither the rows nor the code are known.
func (g *guesser) returnAtOnce(needsProof bool) bool {
	pc, ok := g.entryCaller()
	if !ok {
		return false
	}
	rules, _ := g.rulesAt(g.mappingAt(g.space, pc-1), pc-1)
	if needsProof && rules == nil && !g.callSite(pc).isRead {
		return false
	}
	return g.try(entryRules(g.Arch), false)
}

// search looks upward from SP for a saved return address.
func (g *guesser) search() bool {
	a, m, sp := g.Arch, &g.machine, g.machine.sp()
	if callsBefore[a] == nil || !sp.Known {
		return false
	}
	word := int64(a.WordSize)
	for offset := int64(0); offset < maxScanWords*word; offset += word {
		slot := sp.Value + uint64(offset)
		value, ok := m.Load(slot, a.WordSize)
		if !ok {
			break
		}
		if g.space.find(g.asCodeAddress(value)-1) < 0 {
			continue
		}
		rules := table.Rules{Flags: table.OthersUnknown, CFA: table.ValueOf(a.SP, offset+word), RA: table.SavedAt(arch.CFA, -word)}
		// A prologue that saves the frame pointer puts it just below.
		if fp, ok := m.Load(slot-uint64(word), a.WordSize); ok && offset > 0 && fp > slot && fp-slot < maxFrameSize {
			withFP := rules
			withFP.Regs = []table.RegRule{{Reg: a.FP, Rule: table.SavedAt(arch.CFA, -2*word)}}
			if g.try(&withFP, a == arch.ARM64) {
				m.certain.remove(a.FP)
				return true
			}
		}
		if g.try(&rules, a == arch.ARM64) {
			return true
		}
	}
	return false
}

// try steps the machine by rules, if they lead to a return address whose call can have
// led to this frame, and from which the rows, as far as there are any, lead to more.
func (g *guesser) try(rules *table.Rules, looseSP bool) bool {
	t := &g.trial
	*t = g.machine
	if _, outcome := t.step(rules, nil, g.space); outcome.Stop != StopNone || !g.isReturnAddress(t.pc.Value) {
		return false
	}
	if !g.callSite(t.pc.Value).mayLeadTo(g.machine.instruction()) {
		return false
	}
	for range trialSteps {
		mapping := g.mappingAt(g.space, t.pc.Value-1)
		next, _ := g.rulesAt(mapping, t.pc.Value-1)
		if next == nil || next.RA.Kind == table.Undefined || next.Flags&table.Signal != 0 || looseSP && !t.correctGuessedSP(next) {
			break
		}
		t.bias, looseSP = mapping.Bias, false
		_, outcome := t.step(next, mapping.Table.Image().AlsoPreserved, g.space)
		if outcome.Stop == StopMissingMemory || outcome.Stop == StopMissingRegister {
			break
		}
		if outcome.Stop != StopNone || !g.isReturnAddress(t.pc.Value) && !g.isInUnlistedChain(t) {
			return false
		}
	}
	g.machine.step(rules, nil, g.space)
	return true
}

// isInUnlistedChain reports whether a machine is in a JIT's frame, from which the chain leads back to a module.
func (g *guesser) isInUnlistedChain(m *machine) bool {
	if g.Coverage != CoverageModules || g.space.find(m.instruction()) >= 0 || m.pc.Value < nullRegion {
		return false
	}
	next, ok := m.firstLink(g.space)
	return ok && g.isChained(next)
}

// asCodeAddress drops the bits of a saved word that are no part of an address.
func (g *guesser) asCodeAddress(word uint64) uint64 {
	pc, _ := g.machine.stripSignature(codeAddress(g.Arch, word), false, g.space)
	return pc
}

// isCode is true unless the address is unmapped, or its binary has data there.
func (g *guesser) isCode(at uint64) bool {
	mapping := g.mappingAt(g.space, at)
	if rules, _ := g.rulesAt(mapping, at); rules != nil || mapping == nil {
		return rules != nil
	}
	if mapping.Table == nil || !mapping.placed || mapping.Table.Arch() != g.Arch {
		return true
	}
	code, address := mapping.Table.Image().Code, (at-mapping.Bias)&g.Arch.WordMask()
	i, _ := slices.BinarySearchFunc(code, address, func(r table.Range, address uint64) int { return cmp.Compare(r.End-1, address) })
	return i < len(code) && code[i].Start <= address
}

// isReturnAddress reports whether a call may have left this address.
func (g *guesser) isReturnAddress(pc uint64) bool {
	if !g.isCode(pc - 1) {
		return false
	}
	mapping := g.mappingAt(g.space, pc-1)
	if rules, _ := g.rulesAt(mapping, pc-1); rules != nil && rules.IsReturnedToWithoutCall() {
		return true
	}
	if site := g.callSite(pc); site.isRead {
		return site.isCall
	}
	if mapping.Table == nil || !mapping.placed {
		return true
	}
	// Without the code, rows still show a pointer to a function for what it is.
	return !IsEntry(mapping.Table, (pc-mapping.Bias)&g.Arch.WordMask())
}

// IsEntry reports whether the rows look as if a function starts at an address.
func IsEntry(t *table.Table, address uint64) bool {
	row, ok := t.Lookup(address)
	return ok && row.Start == address && row.CFA == entryRules(t.Arch()).CFA
}
