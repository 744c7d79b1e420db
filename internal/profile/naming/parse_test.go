package naming_test

import (
	"encoding/binary"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/naming"
	"github.com/unwindd/unwindd/internal/resolve/local"
)

const maps = "7f0000000000-7f0000001000 r-xp 00000000 08:01 12 /lib/calls.so\n"

// legacyFiles each have a stack that was called from 0x25d in calls.so.
func legacyFiles() map[string][]byte {
	cpu, _ := binary.Append(nil, binary.LittleEndian, []uint64{0, 3, 0, 1000, 0, 5, 2, 0x7f000000022a, 0x7f000000025d, 1, 1, 0x7f000000022a, 1, 1, 0x7f000000022a, 0, 1, 0})
	return map[string][]byte{
		"gperftools, CPU":  append(cpu, maps...),
		"gperftools, heap": []byte("heap profile: 5: 50 [5: 50] @ heapprofile\n5: 50 [5: 50] @ 0x7f0000000252 0x7f000000025d\n\nMAPPED_LIBRARIES:\n" + maps),
		"jemalloc":         []byte("heap_v2/1\n  t*: 5: 50 [0: 0]\n@ 0x7f0000000252 0x7f000000025d\n  t*: 5: 50 [0: 0]\n  t0: 5: 50 [0: 0]\n\nMAPPED_LIBRARIES:\n" + maps),
	}
}

func finderOf(t testing.TB, file string) *local.Finder {
	finder := new(local.Finder)
	t.Cleanup(finder.Close)
	if err := finder.Add(t.Context(), fixture.Path(t, file), true); err != nil {
		t.Fatal(err)
	}
	return finder
}

func TestAProfileWithoutBuildIDsIsNamedOnlyByAFileThatFits(t *testing.T) {
	for kind, file := range legacyFiles() {
		for binary, want := range map[string]string{"symbols/calls.so": "exported", "symbols/scopes.so": ""} {
			p, err := naming.Parse(file, naming.Limits{MaxBytes: 1 << 20})
			if err != nil || !naming.IsPprof(file) {
				t.Fatalf("%s: %v", kind, err)
			}
			tracer := engine.NewTracer(t.Context(), finderOf(t, binary))
			defer tracer.Close()
			report, err := naming.Pprof(tracer, p)
			got := ""
			for _, line := range p.Sample[0].Location[1].Line {
				got += line.Function.Name
			}
			if err != nil || got != want || p.Sample[0].Value[0] != 5 || (len(report.Warnings) > 0) != (want == "") {
				t.Errorf("%s with %s: %v, %v\n%s", kind, binary, report, err, p)
			}
		}
	}
}

func FuzzParseAndName(f *testing.F) {
	for _, file := range legacyFiles() {
		f.Add(file)
	}
	f.Add(servertest.Profile("", 0x22a))
	f.Fuzz(func(t *testing.T, file []byte) {
		naming.IsPprof(file)
		p, err := naming.Parse(file, naming.Limits{MaxBytes: 1 << 20})
		if err != nil {
			return
		}
		for _, m := range p.Mapping {
			m.File = "calls.so" // Any other path would be looked for on this machine.
		}
		tracer := engine.NewTracer(t.Context(), finderOf(t, "symbols/calls.so"))
		defer tracer.Close()
		if _, err := naming.Pprof(tracer, p); err != nil {
			t.Fatal(err)
		}
		named, err := naming.Encode(p)
		if err != nil {
			t.Fatal(err)
		}
		again, err := naming.Parse(named, naming.Limits{MaxBytes: 1 << 30})
		if err != nil || len(again.Sample) != len(p.Sample) {
			t.Fatalf("%v\n%s", err, p)
		}
	})
}
