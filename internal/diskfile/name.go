package diskfile

import "strings"

// BaseName returns the last element of a path from any system, whichever this one is.
func BaseName(path string) string { return path[strings.LastIndexAny(path, `/\`)+1:] }
