package profile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// A map has no times. So a line replaces an earlier one only if it is known to be older than
// the samples, and otherwise the lines for an address must agree. What a process has not listed itself it has inherited.

func (bs *binaries) nameJIT(info *perfdata.Info, own *jit, wanted []uint64, names engine.SymbolsByAddress) error {
	if bs.IsForeign {
		return errors.New("a recording does not hold the names of a JIT's code: run 'unwindd perf' on its machine")
	}
	hasMap, ambiguous := false, 0
	for j := own; j != nil && len(wanted) > 0; j = j.parent {
		listed := map[uint64]string{}
		err := bs.readJITMap(info, j, wanted, func(address uint64, name string, lineEnd int64) {
			isOld := j == own && lineEnd <= j.oldMapSize
			if earlier, isListed := listed[address]; isListed && !isOld && earlier != name {
				name = ""
			}
			listed[address] = name
		})
		for address, name := range listed {
			if name == "" {
				ambiguous++
			} else {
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
	if info.IsLive { // The next profile has begun by now, so the present size will do only for the one after.
		own.oldMapSize, own.lastMapSize = own.lastMapSize, own.mapSize()
	}
	switch {
	case own.hasDump():
	case !hasMap:
		return errors.New("there is no such file to name the code that has no file: " + runtimeOf(own.process.name).forNames)
	case ambiguous > 0:
		return fmt.Errorf("it lists several functions at %d sampled addresses: a jitdump, as from Node's --perf-prof, tells them apart by time", ambiguous)
	}
	return nil
}

func (j *jit) mapSize() int64 {
	file, err := j.openMap()
	if err != nil {
		return 0
	}
	defer file.Close()
	return file.Size()
}

func (bs *binaries) readJITMap(info *perfdata.Info, j *jit, wanted []uint64, use func(address uint64, name string, lineEnd int64)) error {
	file, err := j.openMap()
	if err != nil {
		return err
	}
	defer file.Close()
	if !j.isGiven {
		err = bs.checkJITFile(info, j, file)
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
	if j.heldMap != nil {
		return j.heldMap.Open()
	}
	return diskfile.Open(j.mapPath)
}

// parseJITMap reads lines of "START SIZE name", in hex.
func parseJITMap(r io.Reader, wanted []uint64, use func(address uint64, name string, lineEnd int64)) error {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, 16<<20)
	var lineEnd int64
	for lines.Scan() {
		lineEnd += int64(len(lines.Bytes())) + 1
		startText, rest := cutField(lines.Text())
		sizeText, name := cutField(rest)
		start, startErr := parseHex(startText)
		size, sizeErr := parseHex(sizeText)
		if startErr != nil || sizeErr != nil || name == "" { // the JIT may be in the middle of a line
			continue
		}
		for _, address := range between(wanted, start, size) {
			use(address, name, lineEnd)
		}
	}
	return lines.Err()
}
