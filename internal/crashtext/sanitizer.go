package crashtext

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/symbol"
)

// The sanitizers of Clang and GCC print these without a symbolizer (compiler-rt, sanitizer_stacktrace_printer.cpp):
//
//	#1 0x561a84157209  (/bin/app+0x10e209) (BuildId: 8ae8bbfe)
//	#1 <null> <null> (app+0x10e209) (BuildId: 8ae8bbfe)                  ThreadSanitizer
//	SUMMARY: AddressSanitizer: SEGV (/bin/app+0x10def3) (BuildId: 8ae8bbfe)
//
// The number after the path is an address in the binary, and a return address is already moved into its call.
// The lines are written again as the sanitizer would have with a symbolizer.
var (
	sanitizerFrame   = pattern(`#(?P<number>\d{1,9}) (?P<pc>0xHEX)(?: |$)`)
	threadFrame      = pattern(`^(?:.*\W)?#(?P<number>\d{1,9}) `)
	sanitizerSummary = pattern(`SUMMARY: \w+Sanitizer: `)
	moduleEnd        = pattern(`^.*(?P<plus>\+)0x(?P<address>HEX)\)(?: \(BuildId: (?P<id>[[:xdigit:]]{2,128})\))?`)
	hasFunction      = pattern(`^~in `)
	noSource         = pattern(`^(?:(?P<unnamed><null>)|.*) <null>~$`)
)

// A moduleLocation is "(/bin/app+0x10e209) (BuildId: 8ae8bbfe)" in a line.
type moduleLocation struct {
	start, end int
	frame      *Frame
}

// findModule returns nil if there is none from an offset on. It reads from the right,
// since a function's name may have brackets in it, and so may a path.
func findModule(text string, from int) *moduleLocation {
	m := find(moduleEnd, text[from:])
	if m == nil {
		return nil
	}
	plus, _ := m.span("plus")
	start := openingBracket(m.text[:plus])
	if start < 0 || start+1 == plus {
		return nil
	}
	binary := Binary{BuildID: strings.ToLower(m.get("id")), Path: m.text[start+1 : plus]}
	// On Apple's systems, the path is followed by the architecture.
	if colon := strings.LastIndexByte(binary.Path, ':'); colon > 0 {
		a, err := arch.ByName(strings.TrimSuffix(binary.Path[colon+1:], "h")) // x86_64h is a subtype.
		if err == nil {
			const uuidDigits = 32 // Some releases print 16 more bytes after the UUID.
			binary = Binary{BuildID: binary.BuildID[:min(len(binary.BuildID), uuidDigits)], Path: binary.Path[:colon], Arch: a}
		}
	}
	return &moduleLocation{from + start, from + m.spans[1], &Frame{Binary: binary, Address: m.hex("address")}}
}

// openingBracket returns the place of the last bracket that text leaves open, or -1.
func openingBracket(text string) int {
	closed := 0
	for i := len(text) - 1; i >= 0; i-- {
		switch {
		case text[i] == ')':
			closed++
		case text[i] == '(' && closed == 0:
			return i
		case text[i] == '(':
			closed--
		}
	}
	return -1
}

// numbering renumbers a stack's frames while they are written, as each inlined call counts as one.
type numbering struct{ last, shift int }

// first returns the new number of a frame that takes so many lines.
func (n *numbering) first(number, lines int) int {
	if number <= n.last {
		n.shift = 0
	}
	first := number + n.shift
	n.last, n.shift = number, n.shift+lines-1
	return first
}

func (p *parser) readSanitizer(l line) bool {
	if strings.Contains(l.text, "Sanitizer") && p.readSummary(l) {
		return true
	}
	if !strings.Contains(l.text, "#") {
		return false
	}
	m := find(sanitizerFrame, l.text)
	isThread := m == nil
	if isThread {
		m = find(threadFrame, l.text)
	}
	if m == nil {
		return false
	}
	module := findModule(l.text, m.spans[1])
	if module == nil && isThread {
		return false
	}
	start, numberEnd := m.span("number")
	number, _ := strconv.Atoi(m.get("number")) // It has at most nine digits.
	if module == nil {
		p.keepFrame(l, start, numberEnd, number)
		return true
	}
	printed, location := l.text[m.spans[1]:module.start], l.text[module.start:module.end]
	isNamed := hasFunction().MatchString(printed)
	format := func(call symbol.Symbol) string {
		return m.get("pc") + " in " + sanitizerName(call, module.frame) + " " + sourceOr(call, location)
	}
	if isThread {
		nulls := find(noSource, printed)
		if nulls == nil {
			p.keepFrame(l, start, numberEnd, number)
			return true
		}
		isNamed = !nulls.has("unnamed")
		format = func(call symbol.Symbol) string {
			return sanitizerName(call, module.frame) + " " + sourceOr(call, "<null>") + " " + location
		}
	}
	f := module.frame
	f.StartsStack = number == 0
	if !isThread {
		pc, _ := parseHex(m.get("pc")) // The pattern has checked it.
		f.IsUnmoved = pc == f.Address
	}
	if number > 0 { // The first may be where a signal came.
		f.Kind = InCall
	}
	p.addFrame(f)
	p.editLine(l, start, module.end, func() iter.Seq[string] {
		if len(f.Calls) == 0 || isNamed && !f.hasLines() {
			return p.renumbered(number, l.text[numberEnd:module.end])
		}
		next := p.sanitizer.first(number, len(f.Calls))
		return eachCall(f, func(call symbol.Symbol, _ bool) string {
			next++
			return fmt.Sprintf("%d %s", next-1, format(call))
		})
	})
	return true
}

// keepFrame is for a frame that has its line already, or no binary.
func (p *parser) keepFrame(l line, start, end, number int) {
	if p.hasRoom() {
		p.editLine(l, start, end, func() iter.Seq[string] { return p.renumbered(number, "") })
	}
}

func (p *parser) renumbered(number int, rest string) iter.Seq[string] {
	first := p.sanitizer.first(number, 1)
	if first == number {
		return nil
	}
	return slices.Values([]string{strconv.Itoa(first) + rest})
}

func (p *parser) readSummary(l line) bool {
	m := find(sanitizerSummary, l.text)
	if m == nil {
		return false
	}
	module := findModule(l.text, m.spans[1])
	if module == nil {
		return true
	}
	f, end := module.frame, module.end
	f.StartsStack = true
	isNamed := hasFunction().MatchString(l.text[end:])
	if isNamed {
		end = len(strings.TrimRight(l.text, " \t"))
	} else if strings.HasPrefix(l.text[end:], " ") { // The function would have followed it.
		end++
	}
	p.addFrame(f)
	p.editLine(l, module.start, end, func() iter.Seq[string] {
		if len(f.Calls) == 0 || isNamed && !f.hasLines() {
			return nil
		}
		return slices.Values([]string{sourceOr(f.Calls[0], l.text[module.start:module.end]) + " in " + sanitizerName(f.Calls[0], f)})
	})
	return true
}

func sourceOr(call symbol.Symbol, otherwise string) string {
	if call.File == "" {
		return otherwise
	}
	return withLine(strings.TrimPrefix(call.File, "./"), call.Line)
}

// sanitizerName calls an interceptor by the name of the function that it stands in for.
func sanitizerName(call symbol.Symbol, f *Frame) string {
	prefixes := []string{"__interceptor_trampoline_", "___interceptor_", "__interceptor_", "__asan_wrap_"}
	if strings.HasPrefix(diskfile.BaseName(f.Binary.Path), "libclang_rt.") {
		prefixes = append(prefixes, "wrap_") // on Apple's systems
	}
	for _, prefix := range prefixes {
		if name, ok := strings.CutPrefix(call.Function, prefix); ok {
			return name
		}
	}
	return llvmSpelling(functionOf(call))
}

// llvmSpelling closes nested templates without the spaces that GNU's demangler puts in.
func llvmSpelling(name string) string {
	for strings.Contains(name, "> >") {
		name = strings.ReplaceAll(name, "> >", ">>")
	}
	return name
}
