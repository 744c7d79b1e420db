package otlp

import (
	"fmt"
	"iter"
	"slices"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	profiles "go.opentelemetry.io/proto/otlp/profiles/v1development"
)

// These are from OpenTelemetry's semantic conventions.
const (
	gnuIDKey     = "process.executable.build_id.gnu"
	goIDKey      = "process.executable.build_id.go"
	contentIDKey = "process.executable.build_id.htlhash"
	frameTypeKey = "profile.frame.type"
)

func profilesOf(req *Request) iter.Seq[*profiles.Profile] {
	return func(yield func(*profiles.Profile) bool) {
		for _, resource := range req.GetResourceProfiles() {
			for _, scope := range resource.GetScopeProfiles() {
				for _, p := range scope.GetProfiles() {
					if !yield(p) {
						return
					}
				}
			}
		}
	}
}

// A dictionary reads a request's tables, and adds to them what they lack. It
// remembers the first index that is out of range, for which it gives a zero value.
type dictionary struct {
	*profiles.ProfilesDictionary
	err       error
	strings   map[string]int32
	functions map[[3]int32]int32
}

// newDictionary gives the tables that it adds to their first entry, which stands for none.
func newDictionary(tables *profiles.ProfilesDictionary) *dictionary {
	d := &dictionary{ProfilesDictionary: tables, strings: map[string]int32{}, functions: map[[3]int32]int32{}}
	if len(d.StringTable) == 0 {
		d.StringTable = []string{""}
	}
	if len(d.FunctionTable) == 0 {
		d.FunctionTable = []*profiles.Function{{}}
	}
	for i, s := range slices.Backward(d.StringTable) {
		d.strings[s] = int32(i)
	}
	for i, f := range d.FunctionTable {
		if i > 0 && f.GetStartLine() == 0 {
			d.functions[[3]int32{f.GetNameStrindex(), f.GetSystemNameStrindex(), f.GetFilenameStrindex()}] = int32(i)
		}
	}
	return d
}

func entry[T any](d *dictionary, name string, table []T, index int32) (found T) {
	if index >= 0 && int(index) < len(table) {
		return table[index]
	}
	if index != 0 && d.err == nil {
		d.err = fmt.Errorf("%w: the index %d is outside the %d entries of %s", ErrMalformed, index, len(table), name)
	}
	return found
}

func (d *dictionary) text(index int32) string { return entry(d, "string_table", d.StringTable, index) }

// attribute returns the value of a key among some attributes, or "" if there is no such string.
func (d *dictionary) attribute(indexes []int32, key string) string {
	for _, index := range indexes {
		a := entry(d, "attribute_table", d.AttributeTable, index)
		if d.text(a.GetKeyStrindex()) != key {
			continue
		}
		if shared, ok := a.GetValue().GetValue().(*common.AnyValue_StringValueStrindex); ok {
			return d.text(shared.StringValueStrindex)
		}
		return a.GetValue().GetStringValue()
	}
	return ""
}

func (d *dictionary) addString(s string) int32 {
	index, isKnown := d.strings[s]
	if !isKnown {
		index = int32(len(d.StringTable))
		d.strings[s], d.StringTable = index, append(d.StringTable, s)
	}
	return index
}

func (d *dictionary) addFunction(name, systemName, file string) int32 {
	key := [3]int32{d.addString(name), d.addString(systemName), d.addString(file)}
	index, isKnown := d.functions[key]
	if !isKnown {
		index = int32(len(d.FunctionTable))
		d.functions[key] = index
		d.FunctionTable = append(d.FunctionTable, &profiles.Function{NameStrindex: key[0], SystemNameStrindex: key[1], FilenameStrindex: key[2]})
	}
	return index
}
