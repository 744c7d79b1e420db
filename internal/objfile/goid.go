package objfile

import (
	"bytes"

	"github.com/unwindd/unwindd/internal/buildid"
)

// readGoID reads the ID that Go's linker puts at the start of the code in PE
// and Mach-O files. ELF has a note for it.
func (f *File) readGoID() error {
	text := f.Section(".text")
	if text == nil {
		return nil
	}
	head, err := f.Read(text.Address, 32<<10)
	_, rest, _ := bytes.Cut(head, []byte("\xff Go build ID: \""))
	id, _, _ := bytes.Cut(rest, []byte(`"`))
	if alias, ok := buildid.FromGo(string(id)); ok {
		f.Aliases = append(f.Aliases, alias)
	}
	return err
}
