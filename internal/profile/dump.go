package profile

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/procfs"
	"github.com/unwindd/unwindd/internal/profile/jitdump"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// A JIT writes its dump through a large buffer, so a function is often sampled long before the file
// tells of it. The samples of such a process therefore wait, with their times, until the profile ends.

// A dump is a JIT's, and what it has failed to tell.
type dump struct {
	*jitdump.Dump
	foundFile *diskfile.File // nil if the user or the process has vouched for it
	round     uint64         // in which it was last read
	// These count the samples that it has not named.
	uncovered, ambiguous int
}

// addDump takes the mapping by which a JIT shows where its dump is.
func (bs *binaries) addDump(info *perfdata.Info, j *jit, m *perfdata.Mapping) {
	const monotonic = 1
	if j.dump != nil { // A process may map it again, as in each of its threads.
		return
	}
	file, err := bs.openDump(info, j, m)
	if err != nil {
		j.binary.Module.Warning = fmt.Sprintf("its jitdump %s is not used: %v", m.Path, diskfile.WithoutPath(err))
		return
	}
	clock := info.Events[0].ClockID
	// The file's size is not yet its last, so it is read without the bounds that it was opened with.
	j.dump = &dump{Dump: jitdump.New(file.OS, clock != nil && *clock == monotonic)}
	if m.Held == nil && bs.givenJITFile(path.Base(m.Path)) == "" {
		j.dump.foundFile = file
	}
	j.binary.Ref.Path = m.Path
	bs.offerRows(info, j)
}

func (bs *binaries) openDump(info *perfdata.Info, j *jit, m *perfdata.Mapping) (*diskfile.File, error) {
	if bs.IsForeign {
		return nil, errors.New("a recording does not hold it: run 'unwindd perf' on its machine")
	}
	if m.Held != nil {
		return m.Held.Open()
	}
	written := strings.TrimSuffix(m.Path, procfs.DeletedSuffix)
	if given := bs.givenJITFile(path.Base(written)); given != "" {
		return diskfile.Open(given)
	}
	file, err := bs.openOwnDump(info, j, m, written)
	if err != nil { // The process may be in a container.
		file, _ = bs.openOwnDump(info, j, m, fmt.Sprintf("/proc/%d/root%s", j.process.pid, written))
	}
	switch {
	case file != nil:
		return file, nil
	case info.IsLive:
		return nil, err
	}
	return nil, fmt.Errorf("%w: name the right file on the command line", diskfile.WithoutPath(err))
}

// openOwnDump refuses a file that the process has not written.
func (bs *binaries) openOwnDump(info *perfdata.Info, j *jit, m *perfdata.Mapping, path string) (*diskfile.File, error) {
	file, err := diskfile.Open(path)
	if err != nil {
		return nil, err
	}
	status, err := file.OS.Stat()
	if err == nil {
		err = bs.checkJITFile(info, j, file)
	}
	if err == nil && m.Inode != 0 && !hasInode(status, m.Inode) {
		err = errors.New("the file there is not the one that the process wrote")
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (j *jit) hasDump() bool { return j != nil && (j.dump != nil || j.parent.hasDump()) }

// updateDumps reads what has been written since an earlier round.
func (j *jit) updateDumps(round uint64) {
	for ; j != nil; j = j.parent {
		if j.dump != nil && j.dump.round != round {
			j.dump.round = round
			j.dump.Update()
		}
	}
}

// loadAt returns the function at an address, which a process may have inherited at its fork, or nil.
func (j *jit) loadAt(address, time uint64) *jitdump.Load {
	for ; j != nil; j = j.parent {
		switch d := j.dump; {
		case d == nil:
		case !d.Covers(time):
			return nil
		case d.HasTimes() && d.HasBy(address, time):
			return d.At(address, time)
		case !d.HasTimes() && d.HasBy(address, math.MaxUint64):
			if j.parent.hasEverHad(address) {
				return nil
			}
			return d.At(address, time)
		}
		time = min(time, j.started)
	}
	return nil
}

func (j *jit) hasEverHad(address uint64) bool {
	return j != nil && (j.dump != nil && j.dump.HasBy(address, math.MaxUint64) || j.parent.hasEverHad(address))
}

// A laterFile is one that a process has mapped since it began its dump, perhaps where it had freed a function.
type laterFile struct {
	table.Range
	time uint64
}

// isReplacedByFile reports whether a file has been mapped over a load, by a time.
func (j *jit) isReplacedByFile(load *jitdump.Load, address, time uint64) bool {
	return j != nil && (j.parent.isReplacedByFile(load, address, time) || slices.ContainsFunc(j.laterFiles, func(f laterFile) bool {
		return f.Start <= address && address < f.End && f.time <= time && !load.IsLaterThan(f.time)
	}))
}

// settle counts the unsettled samples, now that their dumps are as whole as they will be.
func (t *tally) settle(info *perfdata.Info) {
	if t.unsettled == nil {
		return
	}
	t.binaries.round++
	seen := map[*jit]bool{}
	var settled *count
	for _, w := range t.unsettled.timeline {
		j := w.count.jit
		if !seen[j] {
			seen[j] = true
			j.updateDumps(t.binaries.round)
			t.binaries.checkDumpAtEnd(info, j)
		}
		if w.isFirst {
			settled = t.settleStack(w.count, w.time)
		}
		w.count = settled
		t.addWeight(w)
	}
	for j := range seen {
		if j.dump != nil {
			j.binary.Module.Warning = j.dump.takeWarning()
		}
	}
	t.unsettled = nil
}

// checkDumpAtEnd drops a dump that a later process with the same PID has written over. Times would tell that by themselves.
func (bs *binaries) checkDumpAtEnd(info *perfdata.Info, j *jit) {
	if j.dump == nil || j.dump.foundFile == nil || j.dump.HasTimes() {
		return
	}
	if err := bs.checkJITFile(info, j, j.dump.foundFile); err != nil {
		j.dump.Damage = err
	}
}

func (t *tally) settleStack(c *count, time uint64) *count {
	j, isAmbiguous := c.jit, false
	t.key = t.key[:0]
	for index := range c.indexes() {
		at := t.unsettled.locations[index].place
		inMemory := at.address + at.bias
		at.bias = 0
		// A dump may list code that has a file too, as V8's does its builtins.
		load, hasFile := j.loadAt(inMemory, time), at.binary != nil && at.binary.HasFile()
		switch {
		case at.binary == t.binaries.kernel, at.isTruncation:
		case load == nil:
			isAmbiguous = isAmbiguous || !hasFile && j.dump != nil && !j.dump.HasTimes() && j.hasEverHad(inMemory)
		case !hasFile || !j.isReplacedByFile(load, inMemory, time):
			at = place{binary: j.binary, address: inMemory, load: load, isPlaced: true}
		}
		t.push(at)
	}
	switch {
	case j.dump != nil && !j.dump.Covers(time):
		j.dump.uncovered++
	case isAmbiguous:
		j.dump.ambiguous++
	}
	g := *c.group
	g.jit = nil
	return t.countOfKey(g)
}

func (d *dump) takeWarning() (warning string) {
	switch {
	case d.uncovered > 0 && d.Damage != nil:
		warning = fmt.Sprintf("it does not name %d samples: %v", d.uncovered, d.Damage)
	case d.uncovered > 0:
		warning = fmt.Sprintf("it does not reach to %d samples, since the JIT has not written it all: let the program exit, or have it write a perf map", d.uncovered)
	case d.ambiguous > 0:
		warning = fmt.Sprintf("%d samples are in code that several functions have had: record with 'perf record -k mono', which tells them apart by time", d.ambiguous)
	}
	d.uncovered, d.ambiguous = 0, 0
	return warning
}
