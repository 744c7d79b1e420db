package capture

// A core file from qemu names no files, and lacks every executable mapping that
// starts with an ELF header. What is left is the auxiliary vector, and the
// dynamic linker's list for debuggers (see <link.h>):
//
//	r_debug   | version | first link_map | breakpoint | state | the linker's base |
//	link_map  | bias | name | dynamic section | next | previous |

// followLinkMap adds the program and its libraries.
func (l *layout) followLinkMap() {
	var programDynamic, previous uint64
	for node := l.findLinkMap(); node != 0 && len(l.Modules) < maxModules; {
		c := l.at(node, 5*uint64(l.Arch.WordSize))
		word := func() uint64 { return c.Uint(l.Arch.WordSize) }
		bias, name, dynamic, next, back := word(), word(), word(), word(), word()
		if c.Err() != nil || back != previous { // which also ends a loop
			break
		}
		if previous == 0 {
			programDynamic = dynamic
		} else if l.areaAt(bias) != nil { // libraries are linked at 0
			l.addLinked(Module{Path: l.stringAt(name), Start: bias, Bias: &bias, dynamic: dynamic}, dynamic)
		}
		previous, node = node, next
	}
	if first := l.areaAt(l.programHeaders); first != nil {
		l.addLinked(Module{Path: l.stringAt(l.programName), Start: first.Start, dynamic: programDynamic}, max(l.entry, programDynamic))
	}
}

// addLinked adds a module that reaches at least as far as the area that holds last.
func (l *layout) addLinked(m Module, last uint64) {
	image := l.imageAt(m.Start)
	if a := l.areaAt(last); image != nil {
		m.End = image.end
	} else if a != nil {
		m.End = a.End
	}
	l.addModule(m, image)
}

// findLinkMap returns the first link_map, or 0. The usual way to r_debug is
// through the program's headers. Without them, it is found in the linker's data
// by the base that it states.
func (l *layout) findLinkMap() uint64 {
	const reach = 2 << 20
	if l.interpreter == 0 {
		return 0
	}
	size := l.Arch.WordSize
	for _, e := range l.memory.extents[l.memory.firstAfter(l.interpreter):] {
		start := max(e.address, l.interpreter)
		if start-l.interpreter >= reach {
			break
		}
		for data := l.at(start, min(e.size, reach)); data.Left() >= 5*size; data.Skip(uint64(size)) {
			c := data
			version := c.U32()
			c.Skip(uint64(size - 4))
			first, breakpoint, _, base := c.Uint(size), c.Uint(size), c.Uint(size), c.Uint(size)
			if (version == 1 || version == 2) && base == l.interpreter && first != 0 && breakpoint-base < reach {
				return first
			}
		}
	}
	return 0
}
