package itanium

import (
	"slices"
	"strconv"
	"strings"
)

// A name has what the type of its function depends on.
type name struct {
	part
	arguments  []part // nil unless it ends with template arguments
	qualifiers string // of a method
	isStructor bool   // a constructor or a destructor, which has no result
}

// encoding reads a variable, or a function with its type.
func (r *reader) encoding(showResult bool) string {
	if r.element != none { // A function within a pattern has packs of its own.
		return r.decline().left
	}
	outerArguments, parameters := r.arguments, r.parameters
	n := r.name()
	if r.rest == "" || r.peek() == 'E' {
		return r.join(n.left, n.qualifiers)
	}
	var result, space string
	if n.arguments != nil {
		if outerArguments != nil || r.inLambda {
			return r.decline().left
		}
		r.arguments = n.arguments
		if !n.isStructor {
			result, space = r.resultType(), " "
		}
	}
	if !showResult {
		result, space = "", ""
	}
	list := r.parameterList()
	r.arguments, r.parameters = outerArguments, parameters // They mean the same wherever this is used.
	return r.join(result, space, n.left, "(", list, ")", n.qualifiers)
}

func (r *reader) name() (n name) {
	start := r.mark()
	switch {
	case !r.step():
		return n
	case r.take("N"):
		qualifiers := r.methodQualifiers()
		n = r.prefix()
		n.qualifiers = qualifiers
		r.expect("E")
		return n
	case r.take("Z"):
		function := r.encoding(false)
		r.expect("E")
		if c := r.peek(); c == 's' || c == 'd' || c == 'Z' { // a string, a default argument, or a local name again
			r.decline()
		}
		n = r.name()
		r.discriminator()
		n.left = r.join(function, "::", n.left)
		return n
	case r.peek() == 'U':
		return name{part: r.unqualifiedName()}
	case r.take("St"):
		n.part = r.unqualifiedName()
		n.left = r.join("std::", n.left)
	default:
		n.part = r.unqualifiedName()
	}
	if r.peek() == 'I' {
		r.remember(n.part, start, true)
		n.part, n.arguments = r.instance(n.part)
	}
	return n
}

func (r *reader) methodQualifiers() (qualifiers string) {
	if r.take("K") {
		qualifiers = " const"
	}
	switch {
	case r.take("r"): // restrict, and no operator
		r.decline()
	case r.take("R"):
		return r.join(qualifiers, " &")
	case r.take("O"):
		return r.join(qualifiers, " &&")
	}
	return qualifiers
}

// prefix reads the components of a nested name.
func (r *reader) prefix() (n name) {
	start := r.mark()
	for r.rest != "" && r.peek() != 'E' && r.step() {
		isFirst := n.left == ""
		switch c := r.peek(); {
		case isFirst && r.take("St"):
			n.left = "std"
			continue
		case isFirst && r.take("S"):
			n.part = r.scope(r.substitution())
			continue
		case isFirst && r.take("T"):
			n.part = r.scope(r.parameter())
			n.last = ""
		case c == 'I' && !isFirst && n.arguments == nil:
			n.part, n.arguments = r.instance(n.part)
		case c == 'C' || c == 'D':
			n = name{part: r.member(n.part, r.structor(n.last)), isStructor: true}
		case isFirst:
			n.part = r.unqualifiedName()
		default:
			n = name{part: r.member(n.part, r.unqualifiedName())}
		}
		if r.peek() != 'E' {
			r.remember(n.part, start, true)
		}
	}
	if n.left == "" {
		r.decline()
	}
	return n
}

// scope declines what cannot have members, or ends a name where the library would still take it for a template.
func (r *reader) scope(p part) part {
	if p.kind != plain || p.right != "" || r.peek() == 'E' {
		return r.decline()
	}
	return p
}

func (r *reader) member(scope, p part) part {
	p.left = r.join(scope.left, "::", p.left)
	return p
}

var structors = []string{"C1", "C2", "C3", "C4", "C5", "D0", "D1", "D2", "D4", "D5"}

func (r *reader) structor(class string) part {
	if len(r.rest) < 2 || class == "" || !slices.Contains(structors, r.rest[:2]) {
		return r.decline()
	}
	if r.peek() == 'D' {
		class = r.join("~", class)
	}
	r.rest = r.rest[2:]
	return r.withTags(part{left: class})
}

func (r *reader) unqualifiedName() (p part) {
	switch {
	case isDigit(r.peek()):
		p.left = r.identifier()
		p.last = p.left
	case r.take("L"):
		p.left = r.identifier()
		r.discriminator()
	case r.take("Ul"):
		wasInLambda, parameters := r.inLambda, r.parameters
		r.inLambda = true
		list := r.parameterList()
		r.inLambda, r.parameters = wasInLambda, parameters
		if strings.ContainsAny(list, "([") || strings.Contains(list, "::*") { // The library spaces and nests these in its own way here.
			return r.decline()
		}
		r.expect("E")
		p.left = r.join("{lambda(", list, ")#", strconv.Itoa(r.index(10)+1), "}")
	default:
		operator, isKnown := operators[r.rest[:min(2, len(r.rest))]]
		if !isKnown {
			return r.decline()
		}
		p.left, r.rest = r.join("operator", operator), r.rest[2:]
	}
	return r.withTags(p)
}

func (r *reader) withTags(p part) part {
	for r.take("B") {
		p.left = r.join(p.left, "[abi:", r.identifier(), "]")
	}
	return p
}

func (r *reader) identifier() string {
	length, err := strconv.Atoi(r.digits())
	if err != nil || length == 0 || length > len(r.rest) {
		return r.decline().left
	}
	identifier := r.rest[:length]
	r.rest = r.rest[length:]
	switch {
	case identifier == "_GLOBAL__N_1":
		return "(anonymous namespace)"
	case strings.HasPrefix(identifier, "_GLOBAL_"):
		r.decline()
	}
	return identifier
}

// discriminator passes over the number that tells local names apart.
func (r *reader) discriminator() {
	if r.take("_") && len(r.digits()) != 1 {
		r.decline()
	}
}

// instance reads the arguments of a template.
func (r *reader) instance(template part) (part, []part) {
	r.expect("I")
	arguments := r.templateArguments()
	open, list, end := "<", r.list(arguments), ">"
	if strings.HasSuffix(template.left, "<") {
		open = " <"
	}
	if strings.HasSuffix(list, ">") {
		end = " >"
	}
	return part{left: r.join(template.left, open, list, end), last: template.last}, arguments
}

func (r *reader) templateArguments() []part {
	arguments := make([]part, 0, 2)
	for r.step() && !r.take("E") {
		switch {
		case r.take("L"):
			arguments = append(arguments, r.literal())
		case r.take("J"):
			arguments = append(arguments, r.argumentPack())
		default:
			arguments = append(arguments, r.typeOrPack())
		}
	}
	return arguments
}

func (r *reader) argumentPack() part {
	elements := r.templateArguments()
	isEmptyPack := func(p part) bool { return p.kind == pack && r.list(p.elements) == "" }
	if len(elements) > 1 && slices.ContainsFunc(elements, isEmptyPack) { // The library gives it a comma.
		return r.decline()
	}
	return part{kind: pack, elements: elements}
}

func (r *reader) literal() part {
	code := r.peek()
	of := r.oneType()
	sign := ""
	if r.take("n") {
		sign = "-"
	}
	value := r.digits()
	r.expect("E")
	suffix, isInteger := integerSuffixes[code]
	switch {
	case value == "" || of.right != "" || of.kind == builtin && !strings.ContainsRune("abchijlmstxy", rune(code)):
		return r.decline()
	case isInteger:
		value = r.join(sign, value, suffix)
	case code == 'b' && sign == "" && value == "0":
		value = "false"
	case code == 'b' && sign == "" && value == "1":
		value = "true"
	default:
		value = r.join("(", of.left, ")", sign, value)
	}
	return part{left: value, kind: unusual}
}

var integerSuffixes = map[byte]string{'i': "", 'j': "u", 'l': "l", 'm': "ul", 'x': "ll", 'y': "ull"}

var operators = map[string]string{
	"nw": " new", "na": " new[]", "dl": " delete", "da": " delete[]", "ps": "+", "ng": "-", "ad": "&", "de": "*", "co": "~",
	"pl": "+", "mi": "-", "ml": "*", "dv": "/", "rm": "%", "an": "&", "or": "|", "eo": "^", "aS": "=",
	"pL": "+=", "mI": "-=", "mL": "*=", "dV": "/=", "rM": "%=", "aN": "&=", "oR": "|=", "eO": "^=",
	"ls": "<<", "rs": ">>", "lS": "<<=", "rS": ">>=", "eq": "==", "ne": "!=", "lt": "<", "gt": ">", "le": "<=", "ge": ">=", "ss": "<=>",
	"nt": "!", "aa": "&&", "oo": "||", "pp": "++", "mm": "--", "cm": ",", "pm": "->*", "pt": "->", "cl": "()", "ix": "[]",
}
