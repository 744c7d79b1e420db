package web

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/store"
)

var formats = template.FuncMap{
	"text":    text,
	"lines":   lines,
	"hex":     hex,
	"percent": percent,
	"name":    func(b store.Binary) string { return text(cmp.Or(b.Name, "(no name)")) },
	"count":   func(n int) string { return humanize.Comma(int64(n)) },
	"plural":  plural,
	"size":    size,
	"words":   strings.Fields,
	"has":     strings.Contains,
}

// text prepares what a file or a user chose. The templates escape it; this cuts
// it short, and spells out characters that would hide or reorder their neighbours.
func text(s string) string {
	const maxBytes = 1000
	if len(s) > maxBytes {
		s = strings.ToValidUTF8(s[:maxBytes], "") + "…"
	}
	return api.Printable(strings.ToValidUTF8(s, "\uFFFD"))
}

// lines is text for what keeps its length, its tabs and its line ends. The caller bounds it.
func lines(s string) string {
	var out strings.Builder
	for _, r := range strings.ReplaceAll(s, "\r\n", "\n") {
		switch {
		case r == '\r':
			out.WriteByte('\n')
		case r == '\n' || r == '\t' || unicode.IsGraphic(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func hex(address uint64) string { return fmt.Sprintf("%#x", address) }

// percent never rounds to all or to nothing.
func percent(share float64) string {
	switch {
	case share == 0 || share == 1:
		return fmt.Sprintf("%.0f%%", 100*share)
	case share < 0.001:
		return "<0.1%"
	}
	return fmt.Sprintf("%.1f%%", math.Min(100*share, 99.9))
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

func size(bytes any) (string, error) {
	switch n := bytes.(type) {
	case int:
		return humanize.IBytes(uint64(n)), nil
	case int64:
		return humanize.IBytes(uint64(n)), nil
	case uint64:
		return humanize.IBytes(n), nil
	}
	return "", fmt.Errorf("a %T is no size", bytes)
}

// maxModules is for the lists that must be whole for any real process.
const maxItems, maxModules = 200, 4096

// An excerpt is the start of a list that a file could make as long as it likes.
type excerpt[T any] struct {
	Items   []T
	LeftOut int
}

func excerptOf[T any](list []T) excerpt[T] { return firstOf(list, maxItems) }

func firstOf[T any](list []T, limit int) excerpt[T] {
	shown := min(len(list), limit)
	return excerpt[T]{list[:shown], len(list) - shown}
}
