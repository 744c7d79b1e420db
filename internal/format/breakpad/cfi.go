package breakpad

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/format/postfix"
	"github.com/unwindd/unwindd/internal/objfile/symfile"
)

// cfi follows STACK CFI records, each of which changes only the rules that it names.
type cfi struct {
	arch *arch.Arch
	base uint64
	rows builder.Builder
	// declared has the range of every STACK CFI INIT record, whether or not it gave rows.
	declared []table.Range
	// leaps has the functions, such as longjmp, that give SP a rule of its own.
	leaps []table.Range
	// A file repeats a few hundred expressions.
	translated map[string]table.Rule
	expression []byte

	// Most records make a change that an earlier one made to the same state, so those are remembered.
	initial, unshared state
	states            map[builder.RulesID]*state
	room              int // in bytes, for more of them

	// The current function's state holds from at. Its rows are dropped while at >= end.
	*state
	start, at, end uint64
	entryCFA       table.Rule
}

// A state is what the records of a function have said so far.
type state struct {
	rules         table.Rules
	hasCFA, hasRA bool
	id            builder.RulesID // 0 if the rules make no row
	// next has the states that records lead to, by their text. It is nil in the unshared state.
	next map[string]*state
}

func newCFI(a *arch.Arch, base uint64, fileSize int64) *cfi {
	const mostRoom = 8 << 20
	return &cfi{
		arch: a, base: base, translated: map[string]table.Rule{}, states: map[builder.RulesID]*state{}, room: int(min(fileSize, mostRoom)),
		initial: state{rules: table.Rules{Source: table.SourceBreakpad, RA: table.ValueOf(a.Link, 0)}, hasRA: a.Link != arch.None, next: map[string]*state{}},
	}
}

// read takes the fields after "STACK CFI". A fault costs the rest of the function.
func (c *cfi) read(s *symfile.Scanner) {
	if s.Take("INIT") {
		c.startFunction(s)
	} else {
		c.advance(s)
	}
	if c.at < c.end {
		c.change(s)
	}
	if s.Fault() != nil {
		c.dropFunction()
	}
}

// dropFunction gives up the rest of the current function.
func (c *cfi) dropFunction() { c.at = c.end }

func (c *cfi) startFunction(s *symfile.Scanner) {
	c.endFunction()
	start, size := s.Hex("address"), s.Hex("size")
	c.start, c.at, c.end, c.state = start, start, start+size, &c.initial
	if c.end < start || c.end > c.arch.WordMask()-c.base&c.arch.WordMask() {
		s.Failf("%#x bytes at %#x pass the end of the address space", size, start)
	}
	if start == 0 {
		c.dropFunction() // the linker dropped it
	} else if s.Fault() == nil {
		c.declared = append(c.declared, table.Range{Start: start, End: c.end})
	}
}

func (c *cfi) advance(s *symfile.Scanner) {
	switch to := s.Hex("address"); {
	case c.state == nil:
		s.Failf("no STACK CFI INIT comes before it")
	case s.Fault() != nil || c.at >= c.end:
	case to < c.at:
		s.Failf("address %#x is below that of the record before, %#x", to, c.at)
	default:
		c.emit(min(to, c.end))
	}
}

func (c *cfi) endFunction() { c.emit(c.end) }

func (c *cfi) emit(to uint64) {
	if c.at < to {
		c.rows.Add(c.base+c.at, c.base+c.trustedUntil(to), c.id)
		c.noteLeap()
	}
	c.at = to
}

// change applies the rules of a record.
func (c *cfi) change(s *symfile.Scanner) {
	if next := c.next[string(s.Rest())]; next != nil {
		c.state = next
	} else {
		c.learn(s)
	}
	if c.at == c.start {
		c.entryCFA = c.rules.CFA
	}
}

// learn reads a change that is not remembered.
func (c *cfi) learn(s *symfile.Scanner) {
	const stateSize, ruleSize, changeSize = 512, 64, 64 // about, in bytes
	from, text := c.state, s.Rest()
	rules := from.rules
	rules.Regs = c.unshared.rules.Regs[:0]
	rules.Regs = append(rules.Regs, from.rules.Regs...)
	c.unshared = state{rules: rules, hasCFA: from.hasCFA, hasRA: from.hasRA}
	c.state = &c.unshared
	c.readRules(s)
	// dump_syms leaves out the CFA and the return address where they are DWARF expressions, as in signal trampolines.
	if s.Fault() != nil || !c.hasCFA || !c.hasRA {
		return
	}
	c.id = c.rows.Intern(&c.rules)
	if c.id == 0 || c.room < len(text) {
		return
	}
	if c.states[c.id] == nil {
		c.states[c.id] = &state{c.rules.Clone(), true, true, c.id, map[string]*state{}}
		c.room -= stateSize + ruleSize*len(c.rules.Regs)
	}
	c.state = c.states[c.id]
	if from.next != nil {
		from.next[string(text)] = c.state
		c.room -= changeSize + len(text)
	}
}

func (c *cfi) readRules(s *symfile.Scanner) {
	colon := []byte(":")
	for word := s.Field(); len(word) > 0 && s.Fault() == nil; {
		name, ok := bytes.CutSuffix(word, colon)
		if !ok {
			s.Failf("%.40q is not a register and a colon", word)
		}
		c.expression = c.expression[:0]
		for word = s.Field(); len(word) > 0 && !bytes.HasSuffix(word, colon); word = s.Field() {
			c.expression = append(append(c.expression, word...), ' ')
		}
		if err := c.set(string(name)); err != nil {
			s.Failf("the rule for %.40q: %v", name, err)
		}
	}
}

// set makes the current expression the rule for name.
func (c *cfi) set(name string) error {
	if name == ".cfa" {
		return c.setCFA()
	}
	r, followed := c.register(name)
	if name != ".ra" && (!followed || r == c.arch.PC) {
		return nil
	}
	rule, err := c.translate()
	switch {
	case name == ".ra":
		c.rules.RA, c.hasRA = rule, true
	case rule == table.ValueOf(r, 0) && slices.Contains(c.arch.Preserved, r), r == c.arch.SP && rule == table.ValueOf(arch.CFA, c.arch.CallerSP):
		c.rules.Unset(r)
	default:
		c.rules.Set(r, rule)
	}
	return err
}

func (c *cfi) setCFA() (err error) {
	if bytes.Contains(c.expression, []byte(".cfa")) {
		return errors.New("it refers to itself")
	}
	c.rules.CFA, err = c.translate()
	c.hasCFA = c.rules.CFA.Kind != table.Undefined
	return err
}

func (c *cfi) translate() (table.Rule, error) {
	if rule, ok := c.translated[string(c.expression)]; ok || string(c.expression) == ".undef " {
		return rule, nil
	}
	text := string(c.expression)
	v, err := postfix.Eval(text, func(name string) (postfix.Value, bool) {
		if name == ".cfa" {
			return postfix.Register(arch.CFA), true
		}
		if name == ".ra" { // back in its register, after an epilogue
			return postfix.Register(c.arch.Link), c.arch.Link != arch.None
		}
		r, ok := c.register(name)
		return postfix.Register(r), ok
	})
	if err != nil {
		return table.Rule{}, err
	}
	c.translated[text] = v.Rule(c.arch)
	return c.translated[text], nil
}

// register is false for one whose value a walk does not follow.
func (c *cfi) register(name string) (arch.Reg, bool) {
	if number, ok := strings.CutPrefix(name, "unnamed_register"); ok { // by its DWARF number, as are arm's d8 to d15
		n, err := strconv.ParseUint(number, 10, 16)
		return arch.Reg(n), err == nil && c.arch.RegSize(arch.Reg(n)) > 0
	}
	name = strings.TrimPrefix(name, ".") // Sentry's writer spells those of Windows on arm64 ".sp" and ".x30".
	if number, ok := strings.CutPrefix(name, "v"); ok && c.arch == arch.ARM64 {
		name = "d" + number
	}
	r, role := c.arch.ParseReg(name)
	if role == arch.RolePC {
		return c.arch.PC, c.arch.PC != arch.None
	}
	return r, role == arch.RoleValue
}
