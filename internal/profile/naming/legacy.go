package naming

import (
	"bytes"
	"fmt"
	"regexp"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/objfile/unpack"
)

// This file reads the formats from before protobuf: stacks, then a copy of /proc/self/maps.
// pprof's parsers take 1 off their return addresses.

var (
	// A CPU profile of gperftools starts with the words 0, 3 and 0, of either size and byte order.
	cpuHeader  = regexp.MustCompile(`\A(?:\x00{4}\x03\x00{7}|\x00{7}\x03\x00{4}|\x00{8}\x03\x00{15}|\x00{15}\x03\x00{8})`)
	heapHeader = regexp.MustCompile(`\A(?:heap profile: *\d+:|heap_v2/\d+\n)`)
	mapsHeader = regexp.MustCompile(`MAPPED_LIBRARIES:|--- Memory map: ---`)

	jemallocHeader = regexp.MustCompile(`\Aheap_v2/(\d+)\n`)
	// A stack is followed by its counts for all threads together, and then for each.
	jemallocStack = regexp.MustCompile(`(?m)^@((?: 0x[[:xdigit:]]+)*)\n\s*t\*: (\d+: \d+ \[\d+: \d+\])`)
)

func isLegacy(data []byte) bool {
	head := data[:min(len(data), 64)]
	return cpuHeader.Match(head) || heapHeader.Match(head)
}

func parseLegacy(data []byte, limits *Limits) (*pprof.Profile, error) {
	const bytesPerAddress = 8
	if err := limits.Take(len(data) / bytesPerAddress * PartBytes / 2); err != nil {
		return nil, err
	}
	stacks, maps := cutMaps(data)
	if jemallocHeader.Match(stacks) {
		var err error
		stacks, err = fromJemalloc(stacks)
		if err != nil {
			return nil, err
		}
	}
	// The parser tries each mapping for each address, so the addresses are counted first.
	p, err := pprof.ParseData(stacks)
	if err == nil {
		const maxTries = 1 << 30
		if lines := bytes.Count(maps, []byte("\n")); int64(lines)*int64(len(p.Location)) > maxTries {
			return nil, fmt.Errorf("the profile is %w: it has %d addresses and %d mappings; convert it with pprof -proto", unpack.ErrTooLarge, len(p.Location), lines)
		}
		p, err = pprof.ParseData(bytes.Join([][]byte{stacks, maps}, nil))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %.200s", ErrNotPprof, err.Error())
	}
	return p, nil
}

func cutMaps(data []byte) (stacks, maps []byte) {
	end := len(data)
	if data[0] == 0 { // Binary stacks end with a word of 0.
		end = bytes.LastIndexByte(data, 0) + 1
	} else if at := mapsHeader.FindIndex(data); at != nil {
		end = at[0]
	}
	return data[:end], data[end:]
}

// fromJemalloc rewrites the stacks of a heap profile as gperftools has them. Both sample in the same way.
func fromJemalloc(stacks []byte) ([]byte, error) {
	found := jemallocStack.FindAllSubmatch(stacks, -1)
	if stated := bytes.Count(stacks, []byte("\n@")); stated != len(found) {
		return nil, fmt.Errorf("%w: %d of jemalloc's %d stacks are damaged", ErrNotPprof, stated-len(found), stated)
	}
	text := fmt.Appendf(nil, "heap profile: 0: 0 [0: 0] @ heap_v2/%s\n", jemallocHeader.FindSubmatch(stacks)[1])
	for _, stack := range found {
		text = fmt.Appendf(text, "%s @%s\n", stack[2], stack[1])
	}
	return text, nil
}
