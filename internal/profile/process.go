package profile

import (
	"cmp"
	"slices"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// lingering is how many ended threads are remembered. A thread is still sampled
// for a moment after its exit has been recorded.
const lingering = 256

// processes follows forks, execs and exits.
type processes struct {
	tracer     *engine.Tracer
	byPID      map[uint32]*process
	threads    map[uint32]*thread
	exited     []*thread // oldest first
	lastNumber uint32
}

type process struct {
	pid uint32
	// number is what the tracer calls it, since its PID may go to another while its threads linger.
	number  uint32
	name    string // that of its first thread
	threads int
	// started is the time of its last exec or else its fork, or 0.
	started uint64
	jit     *jit // nil until it maps code that has no file
	// inheritedJIT is that of the process which it was forked from. Until it adopts them, its mappings are still of that.
	inheritedJIT *jit
	ownJITMap    engine.Opener // as it was found at the fork
	program      *programCode  // nil until it maps a file
	// isInExec holds from an exec until a sample shows that the new program has its own registers.
	isInExec bool
}

type thread struct {
	tid     uint32
	name    string
	process *process
	exited  uint64 // the time, or 0
}

func newProcesses(tracer *engine.Tracer) *processes {
	return &processes{tracer: tracer, byPID: map[uint32]*process{}, threads: map[uint32]*thread{}}
}

// apply takes a record that is neither a sample nor a mapping.
func (ps *processes) apply(r *perfdata.Record) {
	switch r.Kind {
	case perfdata.Rename:
		ps.thread(r.PID, r.TID).rename(r.Name)
	case perfdata.Exec:
		t := ps.thread(r.PID, r.TID)
		t.rename(r.Name)
		ps.tracer.EndProcess(t.process.number)
		t.process.started, t.process.isInExec = r.Time, true
		t.process.jit, t.process.inheritedJIT, t.process.program = nil, nil, nil
		// A thread that calls exec takes over the ID of the leader, which has just exited.
		ps.exited = slices.DeleteFunc(ps.exited, func(other *thread) bool { return other == t })
	case perfdata.Fork:
		ps.fork(r)
	case perfdata.Found:
		ps.thread(r.PID, r.TID)
	case perfdata.Exit:
		t := ps.thread(r.PID, r.TID)
		if j := t.process.jit; j != nil {
			j.hasEnded, j.lastExit = j.hasEnded || r.TID == r.PID, max(j.lastExit, r.Time)
		}
		t.exited = r.Time
		ps.exited = append(ps.exited, t)
		if len(ps.exited) > lingering {
			ps.forgetOldestExited()
		}
	}
}

// hasStaleRegisters reports whether a sample may be from the end of an exec, when the kernel has mapped the new
// program and still has the registers of the old. Their stack has gone by then. Such a PC would get a wrong name.
func (p *process) hasStaleRegisters(isInKernel, hasStack bool) bool {
	p.isInExec = p.isInExec && isInKernel && !hasStack
	return p.isInExec
}

func (t *thread) rename(name string) {
	t.name = name
	if t.tid == t.process.pid {
		t.process.name = name
	}
}

func (ps *processes) forgetOldestExited() {
	ps.forget(ps.exited[0])
	ps.exited[0] = nil
	ps.exited = ps.exited[1:]
}

// forgetExited drops the threads that ended before a time. On a quiet machine nothing else would.
func (ps *processes) forgetExited(before uint64) {
	for len(ps.exited) > 0 && ps.exited[0].exited < before {
		ps.forgetOldestExited()
	}
}

func (ps *processes) start(pid uint32) *process {
	ps.lastNumber++
	ps.byPID[pid] = &process{pid: pid, number: ps.lastNumber}
	return ps.byPID[pid]
}

// thread finds a thread, or makes one whose start was not recorded.
func (ps *processes) thread(pid, tid uint32) *thread {
	t := ps.threads[tid]
	if t != nil && t.process == ps.byPID[pid] {
		return t
	}
	p := ps.byPID[pid]
	if p == nil {
		p = ps.start(pid)
	}
	p.threads++
	ps.forget(t)
	t = &thread{tid: tid, process: p}
	if leader := ps.threads[pid]; leader != nil {
		t.name = leader.name
	}
	ps.threads[tid] = t
	return t
}

// forget drops a thread, unless its ID has gone to another, and its process with the last one.
func (ps *processes) forget(t *thread) {
	if t == nil || ps.threads[t.tid] != t {
		return
	}
	delete(ps.threads, t.tid)
	p := t.process
	p.threads--
	if p.threads == 0 {
		ps.tracer.EndProcess(p.number)
		if ps.byPID[p.pid] == p {
			delete(ps.byPID, p.pid)
		}
	}
}

func (ps *processes) fork(r *perfdata.Record) {
	parent := ps.thread(r.ParentPID, r.ParentTID)
	ps.forget(ps.threads[r.TID])
	if r.PID != r.ParentPID {
		child := ps.start(r.PID)
		child.started, child.program = r.Time, parent.process.program
		child.inheritedJIT, child.ownJITMap = cmp.Or(parent.process.jit, parent.process.inheritedJIT), r.JITMap
		ps.tracer.Fork(parent.process.number, child.number)
	}
	ps.thread(r.PID, r.TID).rename(parent.name)
}
