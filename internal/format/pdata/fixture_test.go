package pdata_test

import (
	"bytes"
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/dev/decodetest"
	"github.com/unwindd/unwindd/internal/dev/fixture"
)

var update = flag.Bool("update", false, "rewrite the .rows files, for `make conformance-full` to check under Wine")

// The rows are those of all sources, so they show what is left to the analysis.
func TestEveryCodeAndForm(t *testing.T) {
	for _, name := range []string{"pe/x64.dll", "pe/arm64.dll"} {
		result := decodetest.Decode(t, fixture.Read(t, name), 0)
		var got bytes.Buffer
		if err := result.Table.WriteText(&got); err != nil || len(result.Warnings) > 0 {
			t.Fatal(err, result.Warnings)
		}
		if *update {
			if err := os.WriteFile(fixture.Path(t, name+".rows"), got.Bytes(), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if diff := cmp.Diff(string(bytes.ReplaceAll(fixture.Read(t, name+".rows"), []byte("\r"), nil)), got.String()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func FuzzFile(f *testing.F) {
	for _, name := range []string{"x64.dll", "arm64.dll", "program-x64.exe", "program-arm64.exe", "program-x86.exe", "x86.dll"} {
		f.Add(fixture.Read(f, "pe/"+name))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := decoder.Open(bytes.NewReader(file), int64(len(file))); err == nil { // refusing is fine
			decodetest.Decode(t, file, 0)
		}
	})
}
