package web

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/store"
)

// placeInFile is our stacks' "libc.so.6+0x98950", a sanitizer's "(/lib/libc.so.6+0x98950)" or
// glibc's "libc.so.6(+0x98950)". The rest of a frame's line may stand around it.
var placeInFile = regexp.MustCompile(`^(?:#\d+\s+0x[[:xdigit:]]+\s+)?\(?(.+?)\s*\(?\+\s*0[xX]([[:xdigit:]]{1,16})(?:[)\s]|$)`)

// parsePlace reads a file's name, without its folders, and an address in that file. The name may also be a function's.
func parsePlace(query string) (file string, distance uint64, ok bool) {
	parts := placeInFile.FindStringSubmatch(query)
	if parts == nil {
		return "", 0, false
	}
	distance, _ = strconv.ParseUint(parts[2], 16, 64) // The pattern matches nothing that fails.
	file = diskfile.BaseName(parts[1])
	return file, distance, file != ""
}

// addressIn takes a distance for an address as linked, which our stacks print. One that is too
// low for that counts from the base, as it does in WinDbg, and in our stacks while the binary is missing.
func addressIn(image *table.Image, distance uint64) uint64 {
	if distance < image.Base {
		return image.Base + distance
	}
	return distance
}

// namesOf returns a test of whether a process may know a binary under a path, as it knows libz.so.1.3 as /lib/libz.so.1.
func namesOf(b store.Binary) (goesBy func(path string) bool) {
	var names engine.FileNames
	isStem := map[string]bool{b.BuildID: true}
	for _, file := range b.Files {
		names.Add(file.Name, b.BuildID, nil)
		isStem[stemOf(file.Name)] = true
	}
	return func(path string) bool {
		id, _ := names.Find(&engine.ModuleRef{Path: path}) // One build is not ambiguous.
		return path != "" && (id != "" || isStem[stemOf(path)])
	}
}

// windowsOrSymbols is what WinDbg leaves out of a module's name, or what a file of its symbols has instead.
var windowsOrSymbols = regexp.MustCompile(`(?i)\.(?:exe|dll|sys|pdb|sym)$`)

func stemOf(path string) string {
	return strings.ToLower(windowsOrSymbols.ReplaceAllString(diskfile.BaseName(path), ""))
}
