package itanium

import (
	"strconv"
	"strings"
)

var builtins = [256]string{
	'v': "void", 'w': "wchar_t", 'b': "bool", 'c': "char", 'a': "signed char", 'h': "unsigned char", 's': "short", 't': "unsigned short",
	'i': "int", 'j': "unsigned int", 'l': "long", 'm': "unsigned long", 'x': "long long", 'y': "unsigned long long",
	'n': "__int128", 'o': "unsigned __int128", 'f': "float", 'd': "double", 'e': "long double", 'g': "__float128", 'z': "...",
}

func (r *reader) oneType() part {
	p := r.typeOrPack()
	if p.kind == pack || p.kind == unusual {
		return r.decline()
	}
	return p
}

func (r *reader) typeOrPack() (p part) {
	start := r.mark()
	switch c := r.peek(); {
	case !r.step():
		return p
	case builtins[c] != "":
		r.rest = r.rest[1:]
		return part{left: builtins[c], kind: builtin}
	case c == 'N' || c == 'Z' || isDigit(c) || strings.HasPrefix(r.rest, "St"):
		n := r.name()
		if n.qualifiers != "" {
			return r.decline()
		}
		p = n.part
	case r.take("S"):
		p = r.substitution()
		if r.peek() != 'I' {
			return p
		}
		p, _ = r.instance(r.scope(p))
	case r.take("T"):
		p = r.parameter()
		p.last = ""
		if r.peek() == 'I' {
			r.remember(p, start, false)
			p, _ = r.instance(r.scope(p))
		}
	case r.take("KK"):
		return r.decline()
	case r.take("KF"):
		p = r.functionType(" const")
	case r.take("K"):
		p = r.constOf(r.oneType())
	case r.take("P"):
		p = r.declare(r.oneType(), "*", plain)
	case r.take("R"):
		p = r.reference("&", lvalueReference)
	case r.take("O"):
		p = r.reference("&&", rvalueReference)
	case r.take("F"):
		p = r.functionType("")
	case r.take("A"):
		p = r.arrayType()
	case r.take("M"):
		p = r.memberPointer()
	case r.take("Dp"):
		p = r.expansion()
	case r.take("Dn"):
		return part{left: "decltype(nullptr)", kind: builtin}
	case r.take("Da"):
		return part{left: "auto"}
	default:
		return r.decline()
	}
	r.remember(p, start, false)
	return p
}

func (r *reader) constOf(p part) part {
	switch {
	case p.kind == constant || p.kind == array && strings.HasSuffix(p.left, " const"):
		return p
	case p.kind == function:
		return r.decline()
	case p.kind != array:
		p.kind = constant
	}
	return part{left: r.join(p.left, " const"), right: p.right, kind: p.kind}
}

// declare makes a pointer or a reference.
func (r *reader) declare(p part, symbol string, k kind) part {
	if p.kind == function || p.kind == array {
		return part{left: r.join(p.left, " (", symbol), right: r.join(")", p.right), kind: k}
	}
	return part{left: r.join(p.left, symbol), right: p.right, kind: k}
}

// reference collapses a reference to a reference, which only a template parameter can make.
func (r *reader) reference(symbol string, k kind) part {
	parameters := r.parameters
	p := r.oneType()
	if (p.kind == lvalueReference || p.kind == rvalueReference) && r.parameters == parameters {
		return r.decline()
	}
	if p.kind == lvalueReference || p.kind == k {
		return p
	}
	if p.kind == rvalueReference {
		return part{left: strings.TrimSuffix(p.left, "&"), right: p.right, kind: k}
	}
	return r.declare(p, symbol, k)
}

func (r *reader) functionType(qualifiers string) part {
	result, list := r.resultType(), r.parameterList()
	r.expect("E")
	return part{left: result, right: r.join("(", list, ")", qualifiers), kind: function}
}

func (r *reader) resultType() string {
	p := r.oneType()
	if p.right != "" {
		r.decline()
	}
	return p.left
}

func (r *reader) arrayType() part {
	length := r.digits()
	r.expect("_")
	return part{left: r.resultType(), right: r.join(" [", length, "]"), kind: array}
}

func (r *reader) memberPointer() part {
	class, member := r.scope(r.oneType()), r.oneType()
	if member.kind == function {
		return r.declare(member, r.join(class.left, "::*"), plain)
	}
	if member.right != "" {
		return r.decline()
	}
	return part{left: r.join(member.left, " ", class.left, "::*")}
}

// parameter reads what follows a "T".
func (r *reader) parameter() part {
	i := r.index(10)
	r.parameters++
	if r.inLambda && r.arguments == nil {
		return part{left: r.join("auto:", strconv.Itoa(i+1))}
	}
	if r.inLambda || i >= len(r.arguments) {
		return r.decline()
	}
	p := r.arguments[i]
	if p.kind != pack {
		return p
	}
	if r.element == none || r.pack != none && r.pack != i {
		return r.decline()
	}
	r.pack = i
	if len(p.elements) == 0 {
		return part{left: "?"} // The pattern is read only to pass over it.
	}
	return p.elements[r.element]
}

// expansion reads a pattern once for each element of the pack in it.
func (r *reader) expansion() part {
	if r.element != none {
		return r.decline()
	}
	r.element, r.pack = 0, none
	defer func() { r.element = none }()
	start := r.rest
	first := r.oneType()
	if r.pack == none || r.hasDeclined {
		return r.decline()
	}
	elements := make([]part, len(r.arguments[r.pack].elements))
	for r.element = range elements {
		elements[r.element] = first
		if r.element > 0 && !r.hasDeclined {
			elements[r.element] = r.reread(start[:len(start)-len(r.rest)], false)
		}
	}
	return part{kind: pack, elements: elements}
}

func (r *reader) parameterList() string {
	var room [8]part
	parameters := room[:0]
	isVoid := r.peek() == 'v'
	for r.rest != "" && r.peek() != 'E' && r.peek() != '.' {
		parameters = append(parameters, r.typeOrPack())
	}
	switch {
	case len(parameters) == 0:
		r.decline()
	case len(parameters) == 1 && isVoid:
		return ""
	}
	return r.list(parameters)
}

// list puts commas between parts, and leaves out the packs that are empty.
func (r *reader) list(parts []part) string {
	var room [16]string
	texts := room[:0]
	for i := range parts {
		p := &parts[i]
		text := p.left
		switch {
		case !r.step():
		case p.kind == pack:
			text = r.list(p.elements)
		case p.kind == function:
			text = r.join(p.left, " ", p.right)
		case p.right != "":
			text = r.join(p.left, p.right)
		}
		if text != "" {
			texts = append(texts, ", ", text)
		}
	}
	switch len(texts) {
	case 0:
		return ""
	case 2:
		return texts[1]
	}
	return r.join(texts[1:]...)
}
