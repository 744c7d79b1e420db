// Package decodetest decodes files for tests. It is apart from package fixture, which the decoder's own parts import.
package decodetest

import (
	"bytes"
	"testing"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
)

// Decode reads one source of a file, or all if it is 0. A failure ends the test.
func Decode(t *testing.T, file []byte, source table.Source) *decoder.Result {
	t.Helper()
	binaries, err := decoder.Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		t.Fatal(err)
	}
	result, err := decoder.Decode(t.Context(), binaries, decoder.Options{Source: source})
	if err != nil {
		t.Fatal(err)
	}
	return result
}
