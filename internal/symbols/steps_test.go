package symbols

import (
	"slices"
	"testing"
)

func TestSpansAreFlattenedHoweverFarApart(t *testing.T) {
	for _, far := range []uint64{0x100, 1 << 61, 1 << 62, 1 << 63} {
		got := flatten(nil, []span[int]{{far, far + 8, 1}, {0x10, 0x20, 2}, {0x18, 0x1c, 3}})
		want := steps[int]{{0x10, 2}, {0x18, 3}, {0x1c, 2}, {0x20, 0}, {far, 1}, {far + 8, 0}}
		if !slices.Equal(got, want) {
			t.Errorf("got %x, want %x", got, want)
		}
	}
}
