package crashtext

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
)

var (
	// namedValue is "x0  0000007f", "RAX: 0000", "rax = 0x1", "RSP: 0018:ffffc900" or "pc : [<c0101234>]".
	// The value takes in whatever touches it, so that a place such as "add+0x1c/0x40" is not read as a number.
	namedValue = pattern(`^(?P<name>[a-z][\w.]*)(?:~(?P<sign>[:=])~| )(?:[[:xdigit:]]{4}:)?(?:\[<)?(?P<value>[^\s\x{a0},;(>]+)`)

	// gdb shows the number in a floating-point register first, and its bits later.
	gdbFloat = pattern(`(?P<name>\b[a-z]+\d+) (?:(?:\{[^{}]*\}|\S+) \(raw (?P<raw>0x[[:xdigit:]]+)\)|\{f = [^,]*, u = (?P<bits>0x[[:xdigit:]]+))`)

	// Linux names only the first register of a row on Power, and none on IBM Z, whose rows after the first have no label.
	powerRow  = pattern(`\bGPR(?P<first>\d\d):(?P<values>(?: [[:xdigit:]]{16})+)`)
	s390xRow  = pattern(`(?P<label>GPRS:)?(?P<values>(?: [[:xdigit:]]{16}){4})~$`)
	s390xPSW  = pattern(`\bPSW~: [[:xdigit:]]{16} (?P<address>[[:xdigit:]]{16})\b`)
	stackLine = pattern(`#\d+ pc `)
)

// Registers finds the registers of an architecture in what gdb, lldb, WinDbg, a tombstone, an oops or one
// of Apple's reports prints, and passes over all else. It returns them by name. Errors never quote a value.
func Registers(a *arch.Arch, text string) (map[string]uint64, error) {
	block := registerBlock{arch: a, values: map[string]uint64{}}
	for l := range linesOf(WithoutColour(text)) {
		block.line++
		if len(l.text) > maxLineBytes {
			continue
		}
		if err := block.readLine(l.text); err != nil {
			return nil, fmt.Errorf("line %d: %w", block.line, err)
		}
	}
	block.dropPartialRegisters()
	for name := range block.values {
		if _, role := a.ParseReg(name); role != arch.RoleIgnored {
			return block.values, nil
		}
	}
	return nil, fmt.Errorf(`the text has no register of %s with a value in hex, such as "%s 0x7ffc0020"`, a.Name, a.RegName(a.SP))
}

type registerBlock struct {
	arch   *arch.Arch
	values map[string]uint64
	line   int
	// nextOfRow is the number of the register that an unlabelled row starts with, or 0 if none is due.
	nextOfRow int
}

func (b *registerBlock) readLine(text string) error {
	if strings.Contains(text, "#") && stackLine().MatchString(text) { // Its "pc" is an address in a binary.
		return nil
	}
	if strings.Contains(text, "(raw") || strings.Contains(text, "{") {
		if m := find(gdbFloat, text); m != nil {
			return b.setHex(m.get("name"), m.get("raw")+m.get("bits"))
		}
	}
	switch b.arch {
	case arch.PPC64LE:
		if m := find(powerRow, text); m != nil {
			first, _ := strconv.Atoi(m.get("first")) // It is two digits.
			return b.setRow(first, m.get("values"))
		}
	case arch.S390X:
		if m := find(s390xPSW, text); m != nil {
			return b.setHex("pswa", m.get("address"))
		}
		if m := find(s390xRow, text); m != nil && (m.has("label") || b.nextOfRow > 0) {
			const perRow, count = 4, 16
			first := b.nextOfRow
			b.nextOfRow = (first + perRow) % count
			return b.setRow(first, m.get("values"))
		}
		b.nextOfRow = 0
	}
	return b.readPairs(text)
}

// readPairs tries each word that is a register's name.
func (b *registerBlock) readPairs(text string) error {
	for start := 0; start < len(text); {
		length := nameLength(text[start:])
		if length == 0 {
			start++
			continue
		}
		rest := text[start:]
		start += length
		if _, role := b.arch.ParseReg(rest[:length]); role == arch.RoleUnknown {
			continue
		}
		const longestPair = 128
		m := find(namedValue, rest[:min(len(rest), longestPair)])
		if m == nil {
			continue
		}
		if err := b.readPair(m); err != nil {
			return err
		}
	}
	return nil
}

// nameLength measures the word that text starts with. A path is one word, so that none of its parts passes for a name.
func nameLength(text string) int {
	for i := range len(text) {
		c := text[i]
		isLetter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !isLetter && (c < '0' || c > '9') && c != '_' && c != '.' && c != '/' {
			return i
		}
	}
	return len(text)
}

func (b *registerBlock) readPair(m *match) error {
	name := m.get("name")
	word := strings.ReplaceAll(m.get("value"), "`", "") // WinDbg parts the halves.
	isPadded := len(word) == 8 || len(word) == 16
	if hasHexPrefix(word) || isPadded {
		return b.setHex(name, word)
	}
	// Short digits after a mere space are prose, or bytes of code such as "d8 a0".
	// For a floating-point register they are its number, not its bits.
	const firstFloat = 32
	value, isNumber := parseHex(word)
	reg, role := b.arch.ParseReg(name)
	isInteger := role == arch.RolePC || role == arch.RoleValue && reg < firstFloat
	if !isNumber || !m.has("sign") || !isInteger {
		return nil
	}
	if value > 9 {
		return fmt.Errorf(`the value of %s could be decimal or hex: write it in hex after "0x"`, name)
	}
	return b.setHex(name, word)
}

func (b *registerBlock) setRow(first int, values string) error {
	for i, word := range strings.Fields(values) {
		if err := b.setHex("r"+strconv.Itoa(first+i), word); err != nil {
			return err
		}
	}
	return nil
}

// setHex passes over what is no register, or no number of 64 bits.
func (b *registerBlock) setHex(name, word string) error {
	name = strings.ToLower(name)
	reg, role := b.arch.ParseReg(name)
	value, isNumber := parseHex(word)
	if !isNumber || reg == arch.None && role != arch.RolePC || role == arch.RoleUnknown {
		return nil
	}
	if earlier, isKnown := b.values[name]; isKnown && earlier != value && role != arch.RoleIgnored {
		return fmt.Errorf("%s has a second, different value: send the registers of one thread or frame only", name)
	}
	b.values[name] = value
	return nil
}

// dropPartialRegisters is for x86, where "sp" is perf's name for all of rsp, but a debugger's for its low 16 bits.
func (b *registerBlock) dropPartialRegisters() {
	if b.arch != arch.X86_64 && b.arch != arch.X86 {
		return
	}
	for _, name := range []string{"ax", "bx", "cx", "dx", "si", "di", "bp", "sp"} {
		reg, _ := b.arch.ParseReg(name)
		if _, hasWhole := b.values[b.arch.RegName(reg)]; hasWhole {
			delete(b.values, name)
		}
	}
}
