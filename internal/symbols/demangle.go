package symbols

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ianlancetaylor/demangle"

	"github.com/unwindd/unwindd/internal/symbols/itanium"
	"github.com/unwindd/unwindd/internal/symbols/msvcname"
)

// Demangle returns a C++ or Rust name as people write it, and any other as it is.
// A name that would be too long to keep whole stays mangled.
func Demangle(name string, options ...demangle.Option) string {
	target, isStub := strings.CutSuffix(name, stubSuffix)
	if isStub && !strings.HasSuffix(target, stubSuffix) {
		return Demangle(target, options...) + stubSuffix
	}
	if strings.HasPrefix(name, "?") {
		return demangleMicrosoft(name, options)
	}
	path, suffix, isRust := legacyRustPath(name)
	if isRust {
		return path + rustSuffix(suffix, options)
	}
	if len(options) == 0 && !strings.Contains(name, "17h") { // which the library may yet take for Rust's
		if text, isUsual := itanium.Demangle(name); isUsual {
			return text
		}
	}
	// The library parses the template arguments ("_I") of a conversion operator ("cv")
	// twice, so its time doubles with each that is nested in another.
	const maxConversions = 8
	if strings.Count(name, "cv") > maxConversions && strings.Count(name, "_I") > maxConversions {
		return name
	}
	// The length, too, can double with each few bytes.
	const log2MaxLength = 14
	text, err := demangle.ToString(name, append(options, demangle.MaxLength(log2MaxLength))...)
	if dot := strings.IndexByte(name, '.'); dot >= 0 && strings.HasPrefix(name, "_R") {
		text += rustSuffix(name[dot:], options) // which the library drops
	}
	if err != nil || len(text) >= 1<<log2MaxLength {
		return name
	}
	return text
}

// demangleMicrosoft leaves out access, the result's type and the calling convention, as llvm-symbolizer does.
func demangleMicrosoft(name string, options []demangle.Option) string {
	s, ok := msvcname.Demangle(name)
	switch {
	case !ok || len(s.Name)+len(s.Parameters) >= maxTextLength:
		return name
	case slices.Contains(options, demangle.NoParams):
		return s.Name
	}
	return s.Name + s.Parameters
}

// rustSuffix keeps what marks a part or a copy of a function, such as ".cold".
// Like Rust's own backtraces, it drops the number with which ThinLTO makes a name unique.
func rustSuffix(suffix string, options []demangle.Option) string {
	if slices.Contains(options, demangle.NoParams) { // which drops C++'s suffixes too
		return ""
	}
	before, number, found := strings.Cut(suffix, ".llvm.")
	if found && strings.Trim(number, "0123456789ABCDEF") == "" {
		return before
	}
	return suffix
}

// legacyRustPath reads a name of Rust's first scheme: "_ZN", counted identifiers
// of which the last is a hash, and "E". The library's reader drops the leading
// underscore of an identifier, and does not decode characters outside ASCII.
func legacyRustPath(name string) (path, suffix string, ok bool) {
	const digits, hashLength = "0123456789", 17
	rest, isNested := strings.CutPrefix(name, "_ZN")
	if !isNested || !strings.Contains(rest, "17h") {
		return "", "", false
	}
	var identifiers []string
	for !strings.HasPrefix(rest, "E") {
		after := strings.TrimLeft(rest, digits)
		length, err := strconv.Atoi(rest[:len(rest)-len(after)])
		if err != nil || length > len(after) {
			return "", "", false
		}
		identifiers = append(identifiers, after[:length])
		rest = after[length:]
	}
	suffix = rest[1:]
	if len(identifiers) < 2 || suffix != "" && suffix[0] != '.' {
		return "", "", false
	}
	hash := identifiers[len(identifiers)-1]
	if len(hash) != hashLength || strings.TrimRight(hash, digits+"abcdef") != "h" {
		return "", "", false
	}
	var out strings.Builder
	for i, identifier := range identifiers[:len(identifiers)-1] {
		if i > 0 {
			out.WriteString("::")
		}
		writeRustIdentifier(&out, identifier)
	}
	return out.String(), suffix, true
}

// writeRustIdentifier undoes the escapes. From one that it does not know, it copies the rest.
func writeRustIdentifier(out *strings.Builder, rest string) {
	if strings.HasPrefix(rest, "_$") { // the compiler lets no identifier start with an escape
		rest = rest[1:]
	}
	for {
		plain, escaped, found := strings.Cut(rest, "$")
		out.WriteString(strings.ReplaceAll(plain, "..", "::"))
		if !found {
			return
		}
		code, after, closed := strings.Cut(escaped, "$")
		character, known := rustEscape(code)
		if !closed || !known {
			out.WriteString("$" + escaped)
			return
		}
		out.WriteRune(character)
		rest = after
	}
}

var rustEscapes = map[string]rune{"SP": '@', "BP": '*', "RF": '&', "LT": '<', "GT": '>', "LP": '(', "RP": ')', "C": ','}

func rustEscape(code string) (character rune, known bool) {
	hex, isNumber := strings.CutPrefix(code, "u")
	if !isNumber {
		character, known = rustEscapes[code]
		return character, known
	}
	number, err := strconv.ParseUint(hex, 16, 31)
	character = rune(number)
	return character, err == nil && utf8.ValidRune(character) && !unicode.IsControl(character)
}
