package profile

import (
	"context"
	"fmt"
	"math"
	"os"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// jitRows is what walks need to ask a JIT for rows. Its code changes, so it has an empty table, whose Repair supplies each row.
type jitRows struct {
	isOffered bool
	now       uint64 // the time of the sample that is being walked
	// These are what the rows were last asked for at.
	round, loads uint64

	// The rest is for a live recording, which cannot wait for a dump.
	memory    *os.File
	callSites map[uint64]callSite
}

// callSite is what the process's memory has shown of the code that ends at an address.
type callSite struct {
	rules *table.Rules
	round uint64
}

func (bs *binaries) offerRows(info *perfdata.Info, j *jit) {
	a, err := arch.ByName(info.Arch)
	if err != nil || j.rows.isOffered {
		return
	}
	j.rows.isOffered = true
	m := j.binary.Module
	m.HasUnwind = true
	m.Table = func(ctx context.Context) (*table.Table, error) {
		m.Repair = func(address uint64, _ *table.Rules) *table.Rules {
			if load := j.loadAt(address, j.rows.now); load != nil {
				return load.RulesAt(ctx, a, address)
			}
			if !info.IsLive {
				return nil
			}
			return j.rows.fromMemory(j.process.pid, a, address)
		}
		return new(builder.Builder).Pack(table.Image{Arch: a, Code: []table.Range{{End: math.MaxInt64}}})
	}
}

// startSample reports whether the rows may have changed since the last sample.
func (j *jit) startSample(time, round uint64) (hasChanged bool) {
	if j == nil || !j.rows.isOffered {
		return false
	}
	j.updateDumps(round)
	var loads uint64
	if j.dump != nil {
		loads = uint64(j.dump.LoadsBy(time))
	}
	hasChanged = round != j.rows.round || loads != j.rows.loads
	j.rows.now, j.rows.round, j.rows.loads = time, round, loads
	return hasChanged
}

// fromMemory finds the rules at a call after which the code only returns, as in CPython's trampolines.
func (r *jitRows) fromMemory(pid uint32, a *arch.Arch, address uint64) *table.Rules {
	const maxRemembered = 1 << 16
	site, isKnown := r.callSites[address]
	if isKnown && site.round == r.round {
		return site.rules
	}
	if r.callSites == nil {
		r.memory, _ = os.Open(fmt.Sprintf("/proc/%d/mem", pid)) // Without it, walks follow the frame pointer.
	}
	if r.callSites == nil || len(r.callSites) >= maxRemembered {
		r.callSites = map[uint64]callSite{}
	}
	var code [analysis.CallBytes + 32]byte
	// The page before may not be mapped. Once the process has gone, what was last seen stands.
	before := min(analysis.CallBytes, address%uint64(os.Getpagesize())+1)
	if n, _ := r.memory.ReadAt(code[analysis.CallBytes-before:], int64(address+1-before)); n > int(before) {
		site.rules = analysis.RulesAtLastCall(a, code[:analysis.CallBytes+n-int(before)], address+1)
	}
	r.callSites[address] = callSite{site.rules, r.round}
	return site.rules
}
