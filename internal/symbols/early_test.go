package symbols

import (
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
)

// asker holds a build at the point where it has read its DWARF. It returns nil if the build takes no questions.
func asker(t *testing.T, names string) func(address uint64) *Result {
	var files []*objfile.File
	for name := range strings.FieldsSeq(names) {
		files = append(files, openBytes(t, read(t, name)))
	}
	space := scratch.Disk{}.NewSpace(t.Context())
	t.Cleanup(space.Close)
	questions := make(chan Question)
	b := newBuilder(space, files, Options{Questions: questions})
	t.Cleanup(b.stopAnswering)
	_, err := b.readLayers(t.Context())
	must(t, err)
	if b.answerer.stop == nil {
		return nil
	}
	return func(address uint64) *Result {
		answer := make(chan *Result, 1)
		questions <- Question{[]uint64{address}, answer}
		return <-answer
	}
}

func TestEarlyAnswersAreThoseOfTheWholeIndex(t *testing.T) {
	for _, names := range []string{
		"calls.so", "calls.debug", "calls.stripped.so calls.debug", "calls-dwarf2.so", "calls-thumb.so", "calls.dsym",
		"scopes.so", "folded-gold.so", "folded-lld.so", "folded-mixed.so", "folded.dsym",
	} {
		whole, ask, answered := indexOf(t, names), asker(t, names), 0
		if ask == nil {
			t.Errorf("%s: it takes no questions", names)
			continue
		}
		for f := range whole.Functions() {
			for address := f.Start - 1; address < f.Start+40; address++ {
				early := ask(address)
				if early == nil {
					continue
				}
				answered++
				if !slices.Equal(early.Index.Lookup(nil, address), whole.Lookup(nil, address)) {
					t.Errorf("%s at %#x: got %q, want %q", names, address, chain(early.Index, address), chain(whole, address))
				}
			}
		}
		if answered == 0 {
			t.Errorf("%s: nothing is answered early", names)
		}
	}
}

func TestWhatOtherUnitsOrFilesMayChangeIsNotAnsweredEarly(t *testing.T) {
	if asker(t, "calls.so")(1) != nil {
		t.Error("an address outside all functions is answered")
	}
	for _, names := range []string{"calls.so calls.debug", "calls.so calls.sym", "calls.dwz-gnu.debug"} {
		if asker(t, names) != nil {
			t.Errorf("%s: it takes questions", names)
		}
	}
}
