//go:build conformance

package manual

import "testing"

// The tests of packaging follow the guides, with the program as it is installed.
// Those of cmd/unwindd follow docs/api.md too, but with a stand-in for curl.
func TestPagesWithTheRealCurl(t *testing.T) {
	reader := NewReader(t, realCurl)
	for _, name := range []string{"README.md", "docs/api.md", "docs/sources.md", "docs/text.md"} {
		t.Run(name, func(t *testing.T) { reader.Follow(t, Read(t, name)) })
	}
}
