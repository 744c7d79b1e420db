package profile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// SystemJITDir is where JITs write their maps.
const SystemJITDir = "/tmp"

// IsJITFile reports whether a path has the name of a file in which a JIT lists its functions.
func IsJITFile(path string) bool {
	isMap, _ := filepath.Match("perf-[0-9]*.map", filepath.Base(path))
	return isMap || perfdata.IsJITDump(filepath.Base(path))
}

// A jit is all the code of one program's run that has no file.
type jit struct {
	binary  *engine.Binary
	process *process
	parent  *jit // that of the process which it was forked from, or nil
	// started is the time of the exec or fork, or 0 if that came before the recording.
	started uint64
	// hasEnded is set once the process has exited, and isReplaced once another JIT has had its PID.
	hasEnded, isReplaced bool
	// lastExit is the time at which one of its threads last exited.
	lastExit uint64

	mapPath string
	heldMap engine.Opener // takes the place of mapPath, if the process was there to ask
	isGiven bool          // the user has named its map
	// oldMapSize is how much of the map was written before the samples of the profile in progress.
	oldMapSize, lastMapSize int64

	dump       *dump // nil unless it has one
	laterFiles []laterFile
	rows       jitRows
}

// jitOf returns a process's JIT, which is new if it has had none. heldMap may be nil.
func (bs *binaries) jitOf(info *perfdata.Info, p *process, heldMap engine.Opener) *jit {
	if p.jit == nil {
		p.jit = bs.newJIT(info, p)
	}
	if j := p.jit; !j.isGiven && j.heldMap == nil && heldMap != nil {
		j.heldMap = heldMap
		if j.started < bs.started { // It has only just been found, at its first sample.
			j.oldMapSize = j.mapSize()
			j.lastMapSize = j.oldMapSize
		}
	}
	return p.jit
}

func (bs *binaries) newJIT(info *perfdata.Info, p *process) *jit {
	j := &jit{process: p, started: p.started}
	name := fmt.Sprintf("perf-%d.map", p.pid)
	j.mapPath = bs.givenJITFile(name)
	j.isGiven = j.mapPath != ""
	j.mapPath = cmp.Or(j.mapPath, filepath.Join(bs.JITDir, name))
	j.binary = engine.Provided(engine.ModuleRef{Path: j.mapPath}, textModule(func(wanted []uint64, names engine.SymbolsByAddress) error {
		j.findMapInContainer(bs, info)
		return bs.nameJIT(info, j, wanted, names)
	}))
	if info.IsLive {
		bs.offerRows(info, j)
	}
	if earlier := bs.lastJITs[p.pid]; earlier != nil {
		earlier.isReplaced = true
	}
	bs.lastJITs[p.pid], bs.all = j, append(bs.all, j.binary)
	return j
}

// findMapInContainer asks a process of a perf recording that still runs. It may have a /tmp and a PID of its own.
func (j *jit) findMapInContainer(bs *binaries, info *perfdata.Info) {
	if j.isGiven || info.IsLive || j.hasEnded || j.isReplaced || bs.JITDir != SystemJITDir || !bs.isLocal(info) {
		return
	}
	if since, isKnown := bs.clockOf(info).dateOf(cmp.Or(j.started, bs.firstTime.Load())); isKnown {
		j.heldMap = mapOfRunning(j.process.pid, since)
	}
}

// givenJITFile returns the path of a file that the user has named, alone or by its folder, or "".
func (bs *binaries) givenJITFile(name string) string {
	for _, given := range bs.JITFiles {
		if filepath.Base(given) == name {
			return given
		}
		inFolder := filepath.Join(given, name)
		if _, err := os.Stat(inFolder); err == nil {
			return inFolder
		}
	}
	return ""
}

// checkJITFile refuses the map or the dump of another process. Nothing removes these files, and PIDs come round again.
func (bs *binaries) checkJITFile(info *perfdata.Info, j *jit, file *diskfile.File) error {
	status, err := file.OS.Stat()
	if err != nil {
		return err
	}
	if !bs.isLocal(info) {
		return errors.New("the recording is from another machine, and this file is not")
	}
	started, isKnown := bs.clockOf(info).dateOf(j.started)
	modified := status.ModTime()
	isAfterEnd := !bs.Written.IsZero() && modified.After(bs.Written) || info.IsLive && bs.clockOf(info).isAfter(modified, j.lastExit)
	switch {
	case isKnown && modified.Before(started.Add(-tolerance)):
		return errors.New("the file is older than the process, and is another's")
	case j.isReplaced, j.hasEnded && isAfterEnd:
		return errors.New("the file was written after the program ended, and is another's")
	}
	return nil
}

// A jitRuntime has what its user should do.
type jitRuntime struct{ forNames, forStacks string }

var pythonRuntime = jitRuntime{
	"run Python with -X perf or, for perf, with -X perf_jit",
	"run Python with -X perf_jit",
}

// runtimeOf goes by the name of the process.
func runtimeOf(name string) jitRuntime {
	const keepFramePointers = "have it keep frame pointers"
	switch {
	case strings.HasPrefix(name, "node"), name == "MainThread": // as Node calls itself since version 24
		return jitRuntime{"run Node with --perf-prof or, if it will not exit, with --perf-basic-prof", keepFramePointers}
	case strings.HasPrefix(name, "python"):
		return pythonRuntime
	case name == "java":
		return jitRuntime{
			"run Java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, or run 'jcmd PID Compiler.perfmap'",
			"run Java with -XX:+PreserveFramePointer",
		}
	}
	return jitRuntime{"have the JIT write it, as Node does with --perf-basic-prof", keepFramePointers}
}
