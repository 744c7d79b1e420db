package server

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/capture"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/objfile/symfile"
	"github.com/unwindd/unwindd/internal/objfile/unpack"
	"github.com/unwindd/unwindd/internal/profile/naming"
)

// kindBytes is how much of a file's content tells its kind.
const kindBytes = 4096

// serveFileKind takes the start of a dropped file, and answers "binary", "capture", "profile", "report" or "more".
// The page then sends the file to the route of its kind, which has its own scope, limits and audit.
func (h *rest) serveFileKind(w http.ResponseWriter, r *http.Request) error {
	file := &claimingReader{ctx: r.Context(), service: h.service, file: r.Body}
	defer file.Release()
	head, err := expandedHead(file)
	if errors.Is(err, errBusy) {
		return err
	}
	kind := kindOf(head)
	if err != nil && len(head) == 0 {
		kind = "more" // A decompressor yields nothing before the end of a block. Damage is for the upload to report.
	}
	// A browser may drop an answer that comes while it is still sending.
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return err
	}
	if err == nil && len(head) == 0 {
		return fmt.Errorf("%w: the file is empty; copy it again or, if it is a core file, check ulimit -c and the room on the disk where it was written", table.ErrCorrupt)
	}
	writeContent(w, http.StatusOK, textType, []byte(kind))
	return nil
}

func expandedHead(file io.Reader) ([]byte, error) {
	content, err := unpack.NewPlainReader(file, 0)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(io.LimitReader(content, kindBytes))
}

// kindOf takes for a binary whatever it does not know, since an upload best explains what is wrong with it.
func kindOf(head []byte) string {
	startsWith := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case startsWith("PAGEDU"), startsWith("ProblemType:"): // The reader of captures explains a Windows kernel's dump and Apport's report.
		return "capture"
	case capture.IsPlain(bytes.NewReader(head)):
		return "capture"
	case objfile.ArchiveKind(head) != "": // A tar starts with a file's name, which may look like anything.
		return "binary"
	case symfile.Is(head), startsWith("#!"), startsWith("version https://git-lfs"): // These texts are binaries, or get taken for them.
		return "binary"
	case isRecording(head), naming.IsPprof(head):
		return "profile"
	case isText(head): // A log may also start like a profile.
		return "report"
	case startsLikePprof(head):
		return "profile"
	}
	return "binary"
}

// isText allows for colour codes, and for the few stray bytes in what a console has logged.
func isText(head []byte) bool {
	text, _ := api.ReadText(bytes.NewReader(head)) // Memory does not fail.
	strays := 0
	for _, b := range []byte(text) {
		if b < ' ' && b != '\x1b' && (b < '\a' || b > '\r') {
			strays++
		}
	}
	return strays <= len(text)/100
}

// isRecording also knows a big-endian one, so that it is refused for what it is.
func isRecording(head []byte) bool {
	return bytes.HasPrefix(head, []byte("PERFILE2")) || bytes.HasPrefix(head, []byte("2ELIFREP"))
}

// pprofFields has the wire type of each field of pprof's Profile.
var pprofFields = map[protowire.Number]protowire.Type{
	1: protowire.BytesType, 2: protowire.BytesType, 3: protowire.BytesType, 4: protowire.BytesType, 5: protowire.BytesType,
	6: protowire.BytesType, 7: protowire.VarintType, 8: protowire.VarintType, 9: protowire.VarintType, 10: protowire.VarintType,
	11: protowire.BytesType, 12: protowire.VarintType, 14: protowire.VarintType, 15: protowire.VarintType,
}

// startsLikePprof goes by the first few fields, since the format has no magic number and no fixed order.
func startsLikePprof(head []byte) bool {
	const enoughFields, comment = 4, 13 // Comments may be packed or not.
	isWholeFile := len(head) < kindBytes
	for range enoughFields {
		number, kind, tagSize := protowire.ConsumeTag(head)
		wanted, isKnown := pprofFields[number]
		if tagSize < 0 || number != comment && (!isKnown || kind != wanted) {
			return false
		}
		size := protowire.ConsumeFieldValue(number, kind, head[tagSize:])
		if size < 0 {
			return !isWholeFile // One deep stack can be longer than head.
		}
		head = head[tagSize+size:]
	}
	return true
}
