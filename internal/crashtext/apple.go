package crashtext

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/symbol"
)

// Apple's reports in text, the .crash files, list their images after their frames:
//
//	1   Shop   0x0000000100c8d668 0x100c88000 + 22120
//	2   UIKit  0x000000018ddb30cc UIApplicationMain + 236
//	0x100c88000 - 0x100c8ffff Shop arm64  <8ae8bbfe617da6032dc5433364d897cb> /var/Shop.app/Shop
//
// Each address but a thread's first is a return address. The frames are written again as Xcode does.
var (
	appleFrame = pattern(`^(?:.*\W)?(?P<number>\d{1,9}) (?P<image>[^\s\x{a0}].*?) 0x(?P<pc>[[:xdigit:]]{8,16}) ` +
		`(?P<place>(?:0x(?P<base>HEX)|[^\s\x{a0}].*?)) \+ (?P<distance>\d{1,19})\b`)
	appleImage = pattern(`0x(?P<start>HEX) - 0x(?P<end>HEX) .*<(?P<id>[[:xdigit:]-]{32,36})>~(?P<path>.*?)~$`)
	appleLine  = pattern(`^ \(.*\)`)

	// An exception's frames are all return addresses. Older reports have them in one pair of brackets.
	appleHeading   = pattern(`\b(?:(?P<exception>Last Exception|Application Specific) Backtrace|Thread \d+)\b`)
	appleAddresses = pattern(`\((?P<list>0xHEX(?: 0xHEX)*)\)`)
)

// appleReport has the frames that wait for their images.
type appleReport struct {
	inException bool
	frames      []waitingFrame
	images      []image
}

type waitingFrame struct {
	*Frame
	pc uint64
}

type image struct {
	start, last uint64
	binary      Binary
}

func (p *parser) readApple(l line) bool {
	if strings.Contains(l.text, "Thread") || strings.Contains(l.text, "Backtrace") {
		if m := find(appleHeading, l.text); m != nil {
			p.apple.inException = m.has("exception")
		}
	}
	if !strings.Contains(l.text, "0x") && !strings.Contains(l.text, "0X") {
		return false
	}
	return strings.Contains(l.text, "<") && p.readAppleImage(l) ||
		strings.Contains(l.text, "+") && p.readAppleFrame(l) ||
		p.apple.inException && p.readAppleAddresses(l)
}

func (p *parser) readAppleImage(l line) bool {
	m := find(appleImage, l.text)
	if m == nil {
		return false
	}
	binary := appleBinary(m.get("id"), m.get("path"))
	if binary.BuildID != "" && p.hasRoom() {
		p.apple.images = append(p.apple.images, image{m.hex("start"), m.hex("end"), binary})
	}
	return true
}

// appleBinary has no ID if the UUID is zero, as for the entry that stands for all unmapped addresses.
func appleBinary(uuid, path string) Binary {
	const digits = 32
	id := strings.ToLower(strings.ReplaceAll(uuid, "-", ""))
	if len(id) != digits || strings.Trim(id, "0") == "" || strings.Trim(id, "0123456789abcdef") != "" {
		id = ""
	}
	return Binary{BuildID: id, Path: path}
}

func (p *parser) readAppleFrame(l line) bool {
	m := find(appleFrame, l.text)
	if m == nil {
		return false
	}
	start, _ := m.span("place")
	end := m.spans[1]
	if m.get("image") == "???" || appleLine().MatchString(l.text[end:]) {
		return true
	}
	// Unless a list of images follows, the line is all that there is to go by.
	f := &Frame{Binary: Binary{Path: m.get("image")}, IsOffset: true, Kind: Return}
	f.Address, _ = strconv.ParseUint(m.get("distance"), 10, 64) // It has at most 19 digits.
	isNamed := !m.has("base") && m.get("place") != m.get("image")
	if isNamed {
		f.Function, f.IsOffset, f.PC = m.get("place"), false, m.hex("pc")
	}
	if m.get("number") == "0" && !p.apple.inException {
		f.Kind = Exact
	}
	p.addAppleFrame(f, m.hex("pc"))
	p.editLine(l, start, end, func() iter.Seq[string] {
		if len(f.Calls) == 0 || isNamed && !f.hasLines() {
			return nil
		}
		return eachCall(f, func(call symbol.Symbol, isInlined bool) string { return applePlace(f, call, isInlined) })
	})
	return true
}

func applePlace(f *Frame, call symbol.Symbol, isInlined bool) string {
	text := fmt.Sprintf("%s + %d", functionOf(call), f.Distance)
	if call.File != "" {
		text += " (" + withLine(diskfile.BaseName(call.File), call.Line) + ")"
	}
	if isInlined {
		text += " [inlined]"
	}
	return text
}

func (p *parser) readAppleAddresses(l line) bool {
	m := find(appleAddresses, l.text)
	if m == nil {
		return false
	}
	var frames []waitingFrame
	for word := range strings.FieldsSeq(m.get("list")) {
		pc, _ := parseHex(word) // The pattern has checked it.
		f := &Frame{Binary: Binary{Path: "???"}, Address: pc, Kind: Return}
		frames = append(frames, waitingFrame{f, pc})
		p.addAppleFrame(f, pc)
	}
	p.editLine(l, m.spans[0], m.spans[1], func() iter.Seq[string] {
		if !slices.ContainsFunc(frames, func(f waitingFrame) bool { return len(f.Calls) > 0 }) {
			return nil
		}
		return exceptionLines(frames)
	})
	return true
}

// exceptionLines yields a list of addresses in the form of a thread's frames.
func exceptionLines(frames []waitingFrame) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i, f := range frames {
			head := fmt.Sprintf("%-3d %-30s\t0x%016x ", i, diskfile.BaseName(f.Binary.Path), f.pc)
			if len(f.Calls) == 0 && !yield(fmt.Sprintf("%s%#x + %d", head, f.pc-f.Address, f.Address)) {
				return
			}
			for place := range eachCall(f.Frame, func(call symbol.Symbol, isInlined bool) string { return applePlace(f.Frame, call, isInlined) }) {
				if !yield(head + place) {
					return
				}
			}
		}
	}
}

func (p *parser) addAppleFrame(f *Frame, pc uint64) {
	if len(p.apple.images) > 0 { // Another report has begun.
		p.apple.finish()
	}
	p.addFrame(f)
	p.apple.frames = append(p.apple.frames, waitingFrame{f, pc})
}

// finish places the frames in their images.
func (r *appleReport) finish() {
	slices.SortFunc(r.images, func(a, b image) int { return cmp.Compare(a.start, b.start) })
	for _, f := range r.frames {
		i := sort.Search(len(r.images), func(i int) bool { return r.images[i].start > f.pc }) - 1
		if i < 0 || f.pc > r.images[i].last {
			continue
		}
		in := r.images[i]
		f.Binary, f.Address, f.IsOffset, f.Function = in.binary, f.pc-in.start, true, ""
	}
	r.frames, r.images = nil, nil
}
