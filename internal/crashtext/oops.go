package crashtext

import "strings"

// Linux prints a place as below (kernel/kallsyms.c). It adds the build IDs, of a module here
// and of the kernel to the line about the CPU (lib/dump_stack.c), only with CONFIG_STACKTRACE_BUILD_ID.
//
//	CPU: 1 PID: 42 Comm: insmod Not tainted 6.1.0-50-amd64 #1 0123…4567
//	RIP: 0010:ring+0x1c/0x40 [shop]
//	 ? shop_init+0x2e/0x50 [shop 89ab…cdef]
//
// The distance of a return address is not adjusted.
var (
	kernelPlace = pattern(`(?P<function>[\w.$]+)\+0x(?P<distance>HEX)/0x(?P<size>HEX)(?: \[(?P<module>[\w-]+)(?: (?P<id>[[:xdigit:]]{40}))?\])?`)
	kernelCPU   = pattern(`\bCPU: \d+ .*\bComm: .* (?P<release>\d+\.\d+[^\s\x{a0}]*) #(?:.* (?P<id>[[:xdigit:]]{40})\b)?`)

	// These come before the PC of an exception, on the various architectures.
	beforePC = pattern(`(?:\b(?:[ren]?ip|e?pc)(?:~:| is at)?~(?:[[:xdigit:]]{4}:)?(?:\[<?HEX>?\]~)*` +
		`|\bPSW~: HEX HEX \(|\bWARNING: (?:CPU: \d+ .*|\S+ at )|\binterrupt: HEX at )$`)
	// arm64 marks an interrupted frame. Before it did, that frame could be told only by following an entry point.
	markedPC   = pattern(`^ \(K?P\w*\)`)
	arm64Entry = pattern(`^el1h_64_(?:sync|irq|fiq|error)$`)
)

// oops is the state of a kernel's log.
type oops struct {
	kernel Binary   // zero until the line about the CPU
	early  []*Frame // in the kernel, from before that line
	// pc is the last exception's frame, which some architectures repeat at the top of the trace.
	pc, previous *Frame
	// moduleIDs is empty for a module with several.
	moduleIDs map[string]string
}

func (p *parser) readOops(l line) bool {
	o := &p.kernel
	if strings.Contains(l.text, "Linux version ") || strings.Contains(l.text, "[ cut here ]") {
		o.kernel = Binary{} // A log may go on after a restart with another kernel.
	}
	if strings.Contains(l.text, "Comm:") {
		o.readCPU(l.text)
	}
	if !strings.Contains(l.text, "/0x") && !strings.Contains(l.text, "/0X") {
		return false
	}
	m := find(kernelPlace, l.text)
	if m == nil {
		return false
	}
	f := &Frame{Binary: o.kernel, Function: m.get("function"), Address: m.hex("distance"), FunctionSize: m.hex("size"), Kind: Return}
	switch {
	case beforePC().MatchString(l.text[:m.spans[0]]):
		f.Kind, o.pc = Exact, f
	case o.pc != nil && o.pc.Function == f.Function && o.pc.Address == f.Address,
		o.previous != nil && arm64Entry().MatchString(o.previous.Function),
		markedPC().MatchString(l.text[m.spans[1]:]):
		f.Kind = Exact
	}
	o.previous = f
	if f.Kind == Return && f.Address == 0 { // It is a pointer to a function, or follows a call in the one before.
		return true
	}
	if annotated().MatchString(l.text[m.spans[1]:]) {
		return true
	}
	if m.has("module") {
		f.Binary = Binary{BuildID: strings.ToLower(m.get("id")), Path: m.get("module") + ".ko"}
		o.noteModule(f.Binary)
	} else if !o.kernel.IsKernel {
		f.Binary = Binary{Path: "vmlinux", IsKernel: true}
		o.early = append(o.early, f)
	}
	p.annotate(l, m.spans[1], f, f.Function)
	return true
}

func (o *oops) readCPU(text string) {
	m := find(kernelCPU, text)
	if m == nil {
		return
	}
	o.kernel = Binary{BuildID: strings.ToLower(m.get("id")), Path: "vmlinux-" + m.get("release"), IsKernel: true}
	for _, f := range o.early {
		f.Binary = o.kernel
	}
	o.early = nil
}

func (o *oops) noteModule(b Binary) {
	if b.BuildID == "" {
		return
	}
	if o.moduleIDs == nil {
		o.moduleIDs = map[string]string{}
	}
	if earlier, isKnown := o.moduleIDs[b.Path]; isKnown && earlier != b.BuildID {
		b.BuildID = ""
	}
	o.moduleIDs[b.Path] = b.BuildID
}

// finish gives a module's ID to its other frames: the kernel prints it only in traces.
func (o *oops) finish(frames []*Frame) {
	for _, f := range frames {
		if f.Binary.BuildID == "" {
			f.Binary.BuildID = o.moduleIDs[f.Binary.Path]
		}
	}
}
