package symbols

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// Demangle returns a C++ or Rust name as people write it, and any other as it is.
func Demangle(name string, options ...demangle.Option) string {
	// The library parses the template arguments ("_I") of a conversion operator ("cv")
	// twice, so its time doubles with each that is nested in another.
	const maxConversions = 8
	if strings.Count(name, "cv") > maxConversions && strings.Count(name, "_I") > maxConversions {
		return name
	}
	// The length, too, can double with each few bytes.
	const log2MaxLength = 14
	return demangle.Filter(name, append(options, demangle.MaxLength(log2MaxLength))...)
}
