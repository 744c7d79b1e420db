package arch

import (
	"strconv"
	"strings"
)

// definition is the compact form in which registers.go states an architecture.
// Its lists are names between spaces, where "r8..15" is a run.
type definition struct {
	name, otherNames string
	wordSize         int
	callerSP         int64
	pc, sp, fp, link string
	preserved        string
	vectorLength     string
	banks            []bank
	aliases          map[string]string // a list of spellings → the list of names they stand for
	pcSpellings      string
	ignored          string
}

// bank is a list of registers with consecutive numbers and one size.
type bank struct {
	first Reg
	size  uint8 // 0: named in rows, but given no value
	names string
}

func define(d definition) *Arch {
	a := &Arch{
		Name: d.name, WordSize: d.wordSize, CallerSP: d.callerSP,
		otherNames: strings.Fields(d.otherNames),
		spellings:  map[string]spelling{"": {None, RoleUnknown}},
	}
	for _, name := range expand(d.ignored) {
		a.spellings[name] = spelling{None, RoleIgnored}
	}
	for _, b := range d.banks {
		role := RoleValue
		if b.size == 0 {
			role = RoleIgnored
		}
		for i, name := range expand(b.names) {
			r := b.first + Reg(i)
			a.names[r], a.sizes[r], a.spellings[name] = name, b.size, spelling{r, role}
		}
	}
	if d.vectorLength == "vlenb" { // Its number is too high for a bank.
		a.spellings["vlenb"] = spelling{VLENB, RoleValue}
	}
	a.VectorLength = a.spellings[d.vectorLength].reg
	a.PC, a.SP, a.FP, a.Link = a.spellings[d.pc].reg, a.spellings[d.sp].reg, a.spellings[d.fp].reg, a.spellings[d.link].reg
	for _, name := range expand(d.preserved) {
		a.Preserved = append(a.Preserved, a.spellings[name].reg)
	}
	for spellings, names := range d.aliases {
		targets := expand(names)
		for i, alias := range expand(spellings) {
			a.spellings[alias] = a.spellings[targets[i]]
		}
	}
	for _, name := range expand("pc ip " + d.pcSpellings) {
		if _, taken := a.spellings[name]; !taken || a.spellings[name].role != RoleValue {
			a.spellings[name] = spelling{a.PC, RolePC}
		}
	}
	return a
}

// expand spells out the runs in a list, such as x0..30 or r8..15d.
func expand(list string) []string {
	const digits = "0123456789"
	var names []string
	for word := range strings.FieldsSeq(list) {
		start, end, isRun := strings.Cut(word, "..")
		if !isRun {
			names = append(names, word)
			continue
		}
		prefix, suffix := strings.TrimRight(start, digits), strings.TrimLeft(end, digits)
		first, _ := strconv.Atoi(start[len(prefix):])
		last, _ := strconv.Atoi(end[:len(end)-len(suffix)])
		for n := first; n <= last; n++ {
			names = append(names, prefix+strconv.Itoa(n)+suffix)
		}
	}
	return names
}
