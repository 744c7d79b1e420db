package engine

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/diskfile"
)

// MaxSearchedByName bounds the binaries of a server that are listed to match a name, since it keeps no index of names.
const MaxSearchedByName = 10_000

// ErrTooManyToSearch is for a server past that bound.
var ErrTooManyToSearch = fmt.Errorf("the report gives no build ID, and a server with over %d binaries is not searched by name: give the build ID", MaxSearchedByName)

// FileNames finds builds by the names of their files, for references that are ByName. The zero value is empty.
type FileNames struct{ byStem map[string][]namedFile }

type namedFile struct {
	version, buildID string
	arch             *arch.Arch
}

var (
	// packaging is what stripping and compression add to a name.
	packaging    = regexp.MustCompile(`(?:\.(?:debug|dbg|dsym|dSYM|gz|xz|zst|bz2|lz4))+$`)
	kernelImage  = regexp.MustCompile(`^(?:vmlinu[xz]|bzImage)(?:-(.+))?$`)
	sharedObject = regexp.MustCompile(`^(.+\.so)\.(\d.*)$`)
	windowsImage = regexp.MustCompile(`(?i)\.(?:exe|dll|sys)$`)
)

const kernelStem = "vmlinux"

// splitName returns what all the names of one binary share, and the version that some of them have.
func splitName(path string) (stem, version string) {
	name := packaging.ReplaceAllString(diskfile.BaseName(path), "")
	if parts := kernelImage.FindStringSubmatch(name); parts != nil {
		return kernelStem, parts[1]
	}
	if parts := sharedObject.FindStringSubmatch(name); parts != nil {
		return parts[1], parts[2]
	}
	if strings.HasSuffix(name, ".ko") { // The kernel prints a module's dashes as underscores.
		return strings.ReplaceAll(name, "-", "_"), ""
	}
	if windowsImage.MatchString(name) {
		return strings.ToLower(name), ""
	}
	return name, ""
}

// Add notes a file of a build. Its architecture may be nil.
func (n *FileNames) Add(path, buildID string, a *arch.Arch) {
	if n.byStem == nil {
		n.byStem = map[string][]namedFile{}
	}
	stem, version := splitName(path)
	n.byStem[stem] = append(n.byStem[stem], namedFile{version, buildID, a})
}

// Find returns the ID of the one build that a reference may mean, or "" if there is none. It is an error if there are several.
func (n *FileNames) Find(ref *ModuleRef) (string, error) {
	stem, version := splitName(ref.Path)
	var same, likely []string
	for _, file := range n.byStem[stem] {
		switch {
		case ref.Arch != nil && file.arch != nil && ref.Arch != file.arch:
		case stem == kernelStem && (version == "" || file.version == ""):
			likely = append(likely, file.buildID)
		case file.version == version, strings.HasPrefix(file.version, version+".") && stem != kernelStem: // libz.so.1 is a link to libz.so.1.3.
			same = append(same, file.buildID)
		}
	}
	if len(same) == 0 {
		same = likely
	}
	return onlyBuild(same)
}

func onlyBuild(ids []string) (string, error) {
	const listed = 4
	slices.Sort(ids)
	ids = slices.Compact(ids)
	switch {
	case len(ids) == 0:
		return "", nil
	case len(ids) == 1:
		return ids[0], nil
	}
	examples := strings.Join(ids[:min(len(ids), listed)], ", ")
	return "", fmt.Errorf("the report gives no build ID, and %d builds could be meant: give the ID of the right one, such as %s", len(ids), examples)
}
