package procfs

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestImagesAreTheDistinctFilesWithCode(t *testing.T) {
	mappings, err := parseCode(`00400000-00401000 r--p 00000000 fe:01 11         /opt/my  app/run
00401000-00402000 r-xp 00001000 fe:01 11         /opt/my  app/run
00402000-00403000 r-xp 00002000 fe:01 11         /opt/my  app/run
00500000-00501000 rwxp 00000000 00:00 0 
00600000-00601000 r--p 00000000 fe:01 12         /usr/lib/locale/locale-archive
00700000-00701000 r-xp 00003000 fe:01 13         /lib/libz.so (deleted)
00800000-00801000 r-xp 00003000 fe:01 14         /lib/libz.so
00900000-00901000 rwxs 00000000 00:01 15         /dev/zero (deleted)
00a00000-00a01000 r-xp 00000000 103:02 11        /mnt/two\012lines
7ffc00000000-7ffc00002000 r-xp 00000000 00:00 0  [vdso]
ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]
`)
	if err != nil {
		t.Fatal(err)
	}
	if len(mappings) != 9 {
		t.Errorf("%d executable mappings, want 9", len(mappings))
	}
	want := []Mapping{
		{Start: 0x401000, End: 0x402000, FileOffset: 0x1000, Path: "/opt/my  app/run"},
		{Start: 0x700000, End: 0x701000, FileOffset: 0x3000, Path: "/lib/libz.so", Deleted: true},
		{Start: 0x800000, End: 0x801000, FileOffset: 0x3000, Path: "/lib/libz.so"},
		{Start: 0xa00000, End: 0xa01000, Path: "/mnt/two\nlines"},
		{Start: 0x7ffc00000000, End: 0x7ffc00002000, Path: "[vdso]"},
	}
	got := (&Process{Mappings: mappings}).Images()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(Mapping{}, "Device", "Inode")); diff != "" {
		t.Errorf("images (-want +got):\n%s", diff)
	}
}

func TestMalformedMappingIsQuoted(t *testing.T) {
	if _, err := parseCode("00400000 r-xp\n"); err == nil || !strings.Contains(err.Error(), `"00400000 r-xp"`) {
		t.Errorf("error = %v, want one that quotes the line", err)
	}
}

func FuzzMaps(f *testing.F) {
	f.Add("00700000-00701000 r-xp 00003000 fe:01 13   /lib/a\\012b.so (deleted)\n1000-2000 rw-p 0 00:00 0\n")
	f.Fuzz(func(t *testing.T, text string) {
		mappings, _ := parseCode(text) // refusing is fine
		if lines := strings.Count(text, "\n") + 1; len(mappings) > lines {
			t.Errorf("%d mappings from %d lines", len(mappings), lines)
		}
		for _, m := range (&Process{Mappings: mappings}).Images() {
			if m.Path != VDSOPath && !strings.HasPrefix(m.Path, "/") {
				t.Errorf("%q is taken for a file", m.Path)
			}
		}
	})
}

func BenchmarkParseCode(b *testing.B) {
	text := strings.Repeat(`7f3a1c000000-7f3a1c026000 r--p 00000000 fe:01 1835                       /usr/lib/x86_64-linux-gnu/libc.so.6
7f3a1c026000-7f3a1c17c000 r-xp 00026000 fe:01 1835                       /usr/lib/x86_64-linux-gnu/libc.so.6
7f3a1c17c000-7f3a1c1cf000 r--p 0017c000 fe:01 1835                       /usr/lib/x86_64-linux-gnu/libc.so.6
7f3a1c1cf000-7f3a1c1d5000 rw-p 001cf000 fe:01 1835                       /usr/lib/x86_64-linux-gnu/libc.so.6
7f3a1c1d5000-7f3a1c1e2000 rw-p 00000000 00:00 0
`, 20)
	for b.Loop() {
		if _, err := parseCode(text); err != nil {
			b.Fatal(err)
		}
	}
}

func TestCodeThatWasMovedToAnonymousMemory(t *testing.T) {
	const head, moved = "400000-401000 r--p 00000000 fe:01 7 /app\n", "401000-601000 r-xp 00000000 00:00 0\n"
	for tail, want := range map[string]Mapping{
		"601000-602000 r--p 00201000 fe:01 7 /app\n":   {Start: 0x401000, End: 0x601000, FileOffset: 0x1000, Path: "/app", Device: "fe:01", Inode: 7},
		"601000-602000 r--p 00000000 fe:01 7 /app\n":   {Start: 0x401000, End: 0x601000, Device: "00:00"},
		"601000-602000 r--p 00201000 fe:01 8 /other\n": {Start: 0x401000, End: 0x601000, Device: "00:00"},
	} {
		if got, err := parseCode(head + moved + tail); err != nil || len(got) != 1 || got[0] != want {
			t.Errorf("before %q it is %+v, %v", tail, got, err)
		}
	}
}
