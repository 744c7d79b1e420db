package web

import (
	"cmp"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/symbol"
	"github.com/unwindd/unwindd/internal/symbols"
)

type matchesPage struct {
	lookup
	Functions excerpt[symbols.Symbol]
	Offset    uint64
	// IsBeyond says that the distance asked for leads out of the one function.
	IsBeyond bool
	// IsElsewhere says that the query may be an address in another binary.
	IsElsewhere bool
}

// Target is where the match leads.
func (p matchesPage) Target(function symbols.Symbol) uint64 { return function.Start + p.Offset }

// find shows the one place that a query means, or else the functions that it might.
func (s *Site) find(w http.ResponseWriter, r *http.Request, asked lookup, t *table.Table) error {
	address, isHex := parseAddress(asked.Query)
	var index *symbols.Index
	var warnings []string
	found, _, err := s.Symbols(r.Context(), asked.Binary.BuildID)
	file, distance, isPlace := parsePlace(asked.Query)
	isHere := isPlace && namesOf(asked.Binary)(file)
	switch {
	case err != nil && !isHex && !isHere:
		return err
	case err != nil:
		warnings = []string{"names are not shown: " + err.Error()}
	case found != nil:
		index, warnings = found.Index, found.Warnings
	}
	var foundAs symbols.Symbol
	show := func(address uint64) error {
		page := describeAddress(t, index, address)
		page.nameAs(foundAs)
		page.lookup, page.Warnings, page.Commands = asked, excerptOf(warnings), page.commands(s.curl(r), asked.Binary.BuildID, t.Arch())
		return render(w, http.StatusOK, addressTemplate, page)
	}
	if isHex && strings.HasPrefix(strings.ToLower(asked.Query), "0x") {
		return show(address)
	}
	page := matchesPage{lookup: asked}
	name, offset := symbol.CutOffset(asked.Query)
	page.Functions, page.Offset = excerptOf(index.Find([]string{name})[name]), offset
	isWhole := len(page.Functions.Items) > 0
	if isHere {
		// A program may have a function of its own name, which is meant only if the address cannot be.
		if address := addressIn(t.Image(), distance); !isWhole || holds(t.Image().Code, address) {
			return show(address)
		}
	}
	page.IsElsewhere = isPlace && !isWhole
	if !isWhole {
		page.Functions, isWhole = findFunctions(index, name)
	}
	switch functions := page.Functions.Items; {
	case isHex && !isWhole && (len(functions) == 0 || t.RulesAt(address) != nil || holds(t.Image().Code, address)): // "add" can be either
		return show(address)
	case len(functions) != 1 || !isWhole: // A name that only contains the query may be another function's.
	case offset == 0 || functionAt(index, page.Target(functions[0])).Start == functions[0].Start:
		foundAs = functions[0]
		return show(page.Target(foundAs))
	default:
		page.Offset, page.IsBeyond = 0, true
	}
	return render(w, http.StatusOK, matchesTemplate, page)
}

// parseAddress reads hex as debuggers print it: WinDbg puts a backquote in the middle, and objdump a colon after.
func parseAddress(query string) (address uint64, ok bool) {
	digits := strings.ReplaceAll(string(fold(nil, query)), "`", "")
	address, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(digits, "0x"), ":"), 16, 64)
	return address, err == nil
}

// findFunctions returns the functions that come closest to a name that none has. isWhole
// is false if their names only contain it.
func findFunctions(index *symbols.Index, name string) (found excerpt[symbols.Symbol], isWhole bool) {
	if index == nil {
		return found, false
	}
	const butForCase, partly = 0, 1
	best, folded := partly, string(fold(nil, name))
	var buf []byte
	fit := func(candidate string) int {
		buf = fold(buf[:0], candidate)
		switch candidateFolded := string(buf); {
		case isNamed(candidateFolded, folded):
			return butForCase
		case strings.Contains(candidateFolded, folded):
			return partly
		}
		return partly + 1
	}
	for f := range index.Functions() {
		rank := fit(f.Function)
		if f.RawName != f.Function {
			rank = min(rank, fit(f.RawName))
		}
		if rank < best {
			best, found = rank, excerpt[symbols.Symbol]{}
		}
		if rank != best {
			continue
		}
		place := sort.Search(len(found.Items), func(i int) bool { return compareMatches(found.Items[i], f, name) > 0 })
		if found.Items = slices.Insert(found.Items, place, f); len(found.Items) > maxItems {
			found.Items, found.LeftOut = found.Items[:maxItems], found.LeftOut+1
		}
	}
	return found, best < partly
}

// compareMatches puts the likelier first: whoever asks for malloc means __libc_malloc rather than malloc_trim.
func compareMatches(a, b symbols.Symbol, name string) int {
	distance := func(f symbols.Symbol) int {
		if bare, _, _ := strings.Cut(f.Function, "("); strings.HasSuffix(bare, name) {
			return 0
		}
		return 1
	}
	return cmp.Or(distance(a)-distance(b), len(a.Function)-len(b.Function))
}

// isNamed lets a name go without its parameters.
func isNamed(function, name string) bool {
	rest, ok := strings.CutPrefix(function, name)
	return ok && (rest == "" || rest[0] == '(')
}

// fold appends s in lower case and without spaces.
func fold(buf []byte, s string) []byte {
	for _, r := range s {
		if !unicode.IsSpace(r) {
			buf = utf8.AppendRune(buf, unicode.ToLower(r))
		}
	}
	return buf
}
