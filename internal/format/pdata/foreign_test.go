package pdata_test

import (
	"bytes"
	"debug/pe"
	"errors"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
)

// An upload of a folder passes over what is not a binary, and an application's has many assemblies.
func TestImagesOfOtherCodeAreRefused(t *testing.T) {
	const directories = 0x40 + 4 + 20 + 112 // after the signature, the file header and the fixed fields
	for _, c := range []struct {
		name             string
		directory, field int // the flag ILONLY, and CHPEMetadataPointer
		want             error
	}{
		{".NET", pe.IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR, 16, decoder.ErrNotBinary},
		{"ARM64EC", pe.IMAGE_DIRECTORY_ENTRY_LOAD_CONFIG, 200, table.ErrUnsupported},
	} {
		record := make([]byte, 256)
		record[c.field] = 1
		file := image(x64, []byte{0xc3}, record, nil)
		copy(file[directories+8*c.directory:], words(xdata, uint32(len(record))))
		if _, err := decoder.Open(bytes.NewReader(file), int64(len(file))); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.name) {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}
