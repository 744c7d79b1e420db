package profile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// IsJITMap reports whether a path has the name of a file in which a JIT lists its functions.
func IsJITMap(path string) bool {
	matches, _ := filepath.Match("perf-[0-9]*.map", filepath.Base(path))
	return matches
}

// A jit is all the code of one program's run that has no file.
type jit struct {
	binary  *engine.Binary
	parent  *jit // that of the process which it was forked from, or nil
	isGiven bool // the user has named its map
	// started is the time of the exec or fork, or 0 if that came before the recording.
	started uint64
	// hasEnded is set once the process has exited, and isReplaced once another JIT has had its PID.
	hasEnded, isReplaced bool
	// lastExit is the time at which one of its threads last exited.
	lastExit uint64
}

// jitOf returns a process's JIT, which is new if it has had none. held is its map, if the sampler has found that.
func (bs *binaries) jitOf(info *perfdata.Info, p *process, held engine.Opener) *jit {
	if p.jit != nil {
		return p.jit
	}
	j := &jit{started: p.started}
	var ref engine.ModuleRef
	ref.Path, j.isGiven = bs.jitMapPath(p.pid)
	if !j.isGiven {
		ref.Held = held
	}
	j.binary = engine.Provided(ref, textModule(func(wanted []uint64, names engine.SymbolsByAddress) error {
		return bs.nameJIT(info, j, wanted, names)
	}))
	if earlier := bs.lastJITs[p.pid]; earlier != nil {
		earlier.isReplaced = true
	}
	p.jit, bs.lastJITs[p.pid] = j, j
	bs.all = append(bs.all, j.binary)
	return j
}

// jitMapPath prefers a map that the user has named, alone or by its folder.
func (bs *binaries) jitMapPath(pid uint32) (path string, isGiven bool) {
	name := fmt.Sprintf("perf-%d.map", pid)
	for _, given := range bs.JITMaps {
		if filepath.Base(given) == name {
			return given, true
		}
		inFolder := filepath.Join(given, name)
		if _, err := os.Stat(inFolder); err == nil {
			return inFolder, true
		}
	}
	return filepath.Join(bs.JITDir, name), false
}

// nameJIT lets a later line of a map replace an earlier one. What a process has not listed itself it has inherited.
// Nothing tells which of its parent's lines are from before the fork, so there those for an address must agree.
func (bs *binaries) nameJIT(info *perfdata.Info, own *jit, wanted []uint64, names engine.SymbolsByAddress) error {
	if bs.IsForeign {
		return errors.New("a recording does not hold the names of a JIT's code: run 'unwindd perf' on its machine")
	}
	hasMap := false
	for j := own; j != nil && len(wanted) > 0; j = j.parent {
		listed := map[uint64]string{}
		err := bs.readJITMap(info, j, wanted, func(address uint64, name string) {
			if earlier, isListed := listed[address]; isListed && j != own && earlier != name {
				name = ""
			}
			listed[address] = name
		})
		for address, name := range listed {
			if name != "" {
				names[address] = named(name)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		hasMap = hasMap || err == nil
		wanted = slices.DeleteFunc(slices.Clone(wanted), func(address uint64) bool {
			_, isListed := listed[address]
			return isListed
		})
	}
	if !hasMap {
		return errors.New("there is no such file to name the code that has no file: have the JIT write it, as 'node --perf-basic-prof' does")
	}
	return nil
}

func (bs *binaries) readJITMap(info *perfdata.Info, j *jit, wanted []uint64, use func(address uint64, name string)) error {
	file, err := j.openMap()
	if err != nil {
		return err
	}
	defer file.Close()
	if !j.isGiven {
		err = bs.checkJITMap(info, j, file)
	}
	switch {
	case err == nil:
		return parseJITMap(file, wanted, use)
	case info.IsLive:
		return err
	}
	return fmt.Errorf("%w: name the right map on the command line", err)
}

func (j *jit) openMap() (*diskfile.File, error) {
	if held := j.binary.Ref.Held; held != nil {
		return held.Open()
	}
	return diskfile.Open(j.binary.Ref.Path)
}

// checkJITMap refuses the map of another process. Nothing removes these files, and PIDs come round again.
func (bs *binaries) checkJITMap(info *perfdata.Info, j *jit, file *diskfile.File) error {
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

// parseJITMap reads lines of "START SIZE name", in hex.
func parseJITMap(r io.Reader, wanted []uint64, use func(address uint64, name string)) error {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		startText, rest := cutField(lines.Text())
		sizeText, name := cutField(rest)
		start, startErr := parseHex(startText)
		size, sizeErr := parseHex(sizeText)
		if startErr != nil || sizeErr != nil || name == "" { // the JIT may be in the middle of a line
			continue
		}
		for _, address := range between(wanted, start, size) {
			use(address, name)
		}
	}
	return lines.Err()
}
