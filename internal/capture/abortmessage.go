package capture

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/diskfile"
)

// Before it aborts, a C library copies what it has printed into a mapping of its own:
//
//	glibc   | size of the mapping (4) | text | zeros |, at which its variable __abort_msg points
//	bionic  | magic (16) | size | text |

const maxMessageBytes = 16 << 10

// findAbortMessage looks in the memory of a core file.
func (c *Capture) findAbortMessage() string {
	return cutText(strings.TrimRight(cmp.Or(c.findGlibcMessage(), c.findBionicMessage()), "\n"), maxMessageBytes)
}

func (c *Capture) findGlibcMessage() string {
	isLibc := func(m Module) bool {
		name := diskfile.BaseName(m.Path)
		return strings.HasPrefix(name, "libc.so") || strings.HasPrefix(name, "libc-2.")
	}
	isStatic := !slices.ContainsFunc(c.Modules, isLibc)
	candidates, longReads := 0, 0
	for _, address := range c.words(c.modulesWhere(func(m *Module) bool { return isLibc(*m) || isStatic && m.Main })) {
		if address%pageSize != 0 {
			continue
		}
		const maxSize, maxLongReads = 1 << 20, 64
		head := c.at(address, 4)
		size := uint64(head.U32())
		if size != 0 && size%pageSize == 0 && size <= maxSize {
			longReads++
			if message := c.glibcMessageAt(address+4, size-4); message != "" {
				return message
			}
		}
		candidates++
		if candidates == maxCandidates || longReads == maxLongReads {
			break
		}
	}
	return ""
}

// glibcMessageAt returns "" unless the memory is lines of text, and then zeros that only fill its last page.
func (c *Capture) glibcMessageAt(address, size uint64) string {
	content := make([]byte, size)
	if !c.Read(address, content) {
		return ""
	}
	text := bytes.TrimRight(content, "\x00")
	if !bytes.HasSuffix(text, []byte("\n")) || bytes.IndexByte(text, 0) >= 0 || len(content)-len(text) > largestPage {
		return ""
	}
	return string(text)
}

func (c *Capture) findBionicMessage() string {
	const magic1, magic2 = 0xb18e40886ac388f0, 0xc6dfba755a1de0b5
	for _, e := range c.memory.extents[:min(len(c.memory.extents), maxCandidates)] {
		head := c.at(e.address, 16)
		first, second := head.U64(), head.U64()
		if first == magic1 && second == magic2 {
			rest := c.at(e.address+16+uint64(c.Arch.WordSize), maxMessageBytes)
			text, _, _ := bytes.Cut(rest.Bytes(uint64(rest.Left())), []byte{0})
			return string(text)
		}
	}
	return ""
}
