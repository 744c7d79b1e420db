//go:build linux && (amd64 || arm64)

package sampler

import (
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unwindd/unwindd/internal/procfs"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// changesLost is a kind of record that goes no further than the tracker.
const changesLost perfdata.Kind = math.MaxUint8

// checkEvery is how often the tracker looks for threads that have ended unseen, as after leaving the cgroup.
const checkEvery = 10 * time.Second

// A tracker follows threads and processes. It adds what only /proc can tell,
// and only while they live: their files, and their past if that was not recorded.
type tracker struct {
	processes map[uint32]*process
	threads   map[uint32]*process // by their own IDs
	files     *heldFiles
	lastCheck uint64
	out       []*Record
	// dropped counts the processes that were reported to exit in the middle of an exec, as a setuid program is.
	dropped uint64
}

type process struct {
	pid, parent uint32
	threads     int
	container   string
	jitMap      *procfs.JITMap // nil until it maps code that has no file
	// isStale says that changes have been lost since it was looked up.
	isStale bool
	// isEmpty holds from an exec to the first mapping.
	isEmpty bool
}

func newTracker() *tracker {
	return &tracker{processes: map[uint32]*process{}, threads: map[uint32]*process{}, files: newHeldFiles()}
}

// complete returns the first count of the records, with those that it adds.
func (t *tracker) complete(records []*Record, count int) []*Record {
	for i, r := range records[:count] {
		switch {
		case r.Kind == changesLost:
			for _, p := range t.processes {
				p.isStale = true
			}
			continue
		case r.PID != 0:
			t.apply(r, records[i+1:])
		case r.Kind != perfdata.Sample: // The process is outside this namespace.
			continue
		}
		t.out = append(t.out, r)
	}
	if now()-t.lastCheck > uint64(checkEvery) {
		t.check()
	}
	out := t.out
	t.out = nil
	return out
}

func (t *tracker) apply(r *Record, later []*Record) {
	switch r.Kind {
	case perfdata.Sample:
		p := t.find(r.PID, r.TID, later)
		r.Container = p.container
		if p.jitMap != nil {
			p.jitMap.Hold()
		}
	case perfdata.Map:
		t.hold(t.find(r.PID, r.TID, later), r.Mapping)
	case perfdata.Fork:
		t.fork(r, later)
	case perfdata.Exec:
		p := t.processes[r.PID]
		if p == nil {
			p = t.start(r.PID)
		}
		t.addThread(p, r.TID)
		p.jitMap, p.isStale, p.isEmpty = nil, false, true
		p.readContainer()
	case perfdata.Exit:
		if p := t.threads[r.TID]; p != nil && p.isEmpty {
			t.dropped++
		}
		t.removeThread(r.TID)
	}
}

func (t *tracker) start(pid uint32) *process {
	t.processes[pid] = &process{pid: pid}
	return t.processes[pid]
}

func (t *tracker) addThread(p *process, tid uint32) {
	if t.threads[tid] != p {
		t.removeThread(tid)
		t.threads[tid] = p
		p.threads++
	}
}

func (t *tracker) removeThread(tid uint32) {
	if p := t.threads[tid]; p != nil {
		delete(t.threads, tid)
		p.threads--
	}
}

func (t *tracker) fork(r *Record, later []*Record) {
	parent := new(process)
	if r.ParentPID != 0 {
		parent = t.find(r.ParentPID, r.ParentTID, later)
	}
	p := parent
	if r.PID != r.ParentPID {
		p = t.start(r.PID)
		p.parent, p.container = r.ParentPID, parent.container
		if parent.jitMap != nil {
			p.jitMap = procfs.FindJITMap(p.pid)
		}
		if p.jitMap != nil {
			r.JITMap = p.jitMap
		}
	}
	t.addThread(p, r.TID)
}

// find returns a thread's process, and looks either up if its start was not recorded.
func (t *tracker) find(pid, tid uint32, later []*Record) *process {
	p := t.processes[pid]
	switch {
	case p == nil:
		p = t.start(pid)
		t.lookUp(p, later)
	case p.isStale:
		t.lookUp(p, later)
	case p.threads == 0 && isRunning(pid): // It has outlived the threads that were known.
		t.lookUp(p, later)
	}
	if t.threads[tid] != p {
		t.addThread(p, tid)
		name, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/comm", pid, tid))
		if err == nil {
			t.add(perfdata.Record{Kind: perfdata.Rename, PID: pid, TID: tid, Name: strings.TrimSuffix(string(name), "\n")})
		}
	}
	return p
}

func isRunning(pid uint32) bool {
	_, err := procfs.ReadProcess(int(pid))
	return err == nil
}

func (t *tracker) add(r perfdata.Record) { t.out = append(t.out, &Record{Record: r}) }

// lookUp makes up the records of a process's exec and of its mappings.
func (t *tracker) lookUp(p *process, later []*Record) {
	p.isStale = false
	t.addThread(p, p.pid)
	exec := perfdata.Record{Kind: perfdata.Exec, PID: p.pid, TID: p.pid}
	if stat, ok := procfs.ReadStat(p.pid); ok {
		exec.Name, p.parent, exec.Time = stat.Name, stat.Parent, uint64(max(int64(now())-int64(stat.Age), 1))
	}
	t.add(exec)
	p.readContainer()
	live, err := procfs.ReadProcess(int(p.pid))
	// After a later exec, /proc shows another program.
	if err != nil || slices.ContainsFunc(later, func(r *Record) bool { return r.Kind == perfdata.Exec && r.PID == p.pid }) {
		return
	}
	for _, from := range live.Mappings {
		m := &perfdata.Mapping{Start: from.Start, End: from.End, FileOffset: from.FileOffset, Path: from.Path, Inode: from.Inode}
		_, _ = fmt.Sscanf(from.Device, "%x:%x", &m.Major, &m.Minor) // The kernel wrote it.
		if from.Deleted {
			m.Path += procfs.DeletedSuffix
		}
		if m.Path != "[vsyscall]" { // Its instructions are emulated, and it is no JIT's.
			t.hold(p, m)
			t.add(perfdata.Record{Kind: perfdata.Map, PID: p.pid, TID: p.pid, Mapping: m})
		}
	}
}

// Docker, containerd, CRI-O and Podman all name a container's cgroup after its ID.
var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// readContainer leaves a process that has gone in its parent's container.
func (p *process) readContainer() {
	cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", p.pid))
	if err != nil || len(cgroups) == 0 {
		return
	}
	p.container = ""
	if ids := containerID.FindAll(cgroups, -1); len(ids) > 0 {
		p.container = string(ids[len(ids)-1]) // the innermost
	}
}

// hold opens what a mapping will be unwound and named by.
func (t *tracker) hold(p *process, m *perfdata.Mapping) {
	p.isEmpty = false
	switch {
	case m.Path == procfs.VDSOPath:
		m.Held = t.files.vdsoOf32BitProcess(m, p.pid)
	case m.IsAnonymous():
		if p.jitMap == nil {
			p.jitMap = procfs.FindJITMap(p.pid)
		}
		if p.jitMap != nil {
			m.Held = p.jitMap
		}
	case m.IsJITDump():
		if file, _ := openMapped(m, t.lineage(p)); file != nil {
			m.Held = growingFile{file}
		}
	default:
		if file := t.files.hold(m, t.lineage(p)); file != nil {
			m.Held = file
		}
	}
}

// lineage returns the IDs of a process and of its nearest ancestors, which may see the same files after it has gone.
func (t *tracker) lineage(p *process) []uint32 {
	const longest = 5
	pids := []uint32{p.pid}
	for ; p != nil && p.parent != 0 && len(pids) < longest; p = t.processes[p.parent] {
		pids = append(pids, p.parent)
	}
	return pids
}

// check ends the threads whose exits were not recorded, and forgets the processes that have none.
// They are kept until now because a thread is still sampled for a moment after its exit.
func (t *tracker) check() {
	t.lastCheck = now()
	for tid, p := range t.threads {
		if errors.Is(unix.Tgkill(int(p.pid), int(tid), 0), unix.ESRCH) {
			t.removeThread(tid)
			t.add(perfdata.Record{Kind: perfdata.Exit, PID: p.pid, TID: tid})
		}
	}
	for pid, p := range t.processes {
		if p.threads == 0 {
			delete(t.processes, pid)
		}
	}
	t.files.prune()
}
