package naming

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	pprof "github.com/google/pprof/profile"
	"github.com/klauspost/compress/gzip"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/unwindd/unwindd/internal/objfile/unpack"
)

// ErrNotPprof means that the input is no profile, or a damaged one.
var ErrNotPprof = errors.New("not a valid pprof profile")

// Limits bound a profile that is parsed.
type Limits struct {
	// MaxBytes bounds its size after decompression, with PartBytes added for each of its parts.
	MaxBytes int
	// Claim, unless it is nil, is told of those bytes before memory is taken for them.
	Claim func(bytes int) error

	taken int
}

// PartBytes is what a sample, a label, a location and the like count as. Two bytes make one, which takes a hundred in memory.
const PartBytes = 64

// frameBytes is what each byte of a stack counts as, since it can be a frame.
const frameBytes = 4

// Take counts n more bytes against the limits.
func (l *Limits) Take(n int) error {
	if n > l.MaxBytes-l.taken {
		return fmt.Errorf("the profile is %w: with %d bytes for each of its parts, it passes the limit of %d bytes", unpack.ErrTooLarge, PartBytes, l.MaxBytes)
	}
	l.taken += n
	if l.Claim == nil {
		return nil
	}
	return l.Claim(n)
}

var gzipMagic = []byte{0x1f, 0x8b}

// Parse reads a profile, gzipped or not: pprof's protobuf, or what gperftools or jemalloc write.
// An error is ErrNotPprof, unpack.ErrTooLarge or one of Claim.
func Parse(data []byte, limits Limits) (*pprof.Profile, error) {
	var err error
	if bytes.HasPrefix(data, gzipMagic) {
		data, err = expand(data, &limits)
	} else {
		err = limits.Take(len(data))
	}
	if err != nil {
		return nil, err
	}
	if isLegacy(data) {
		return parseLegacy(data, &limits)
	}
	size, isMessage := partsOf(data)
	if !isMessage {
		return nil, fmt.Errorf("%w: it is cut short, or is neither protobuf nor a file of gperftools or jemalloc", ErrNotPprof)
	}
	if err := limits.Take(size); err != nil {
		return nil, err
	}
	// Every part may refer to the same string, which is hashed each time.
	const maxHashed = 1 << 38
	if longest := longestField(data); int64(longest)*int64(size/PartBytes) > maxHashed {
		return nil, fmt.Errorf("the profile is %w: it has many parts, and one of %d bytes", unpack.ErrTooLarge, longest)
	}
	p, err := pprof.ParseUncompressed(data)
	if err == nil {
		err = p.CheckValid()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotPprof, err)
	}
	return p, nil
}

func expand(compressed []byte, limits *Limits) ([]byte, error) {
	const piece = 16 << 10
	var data bytes.Buffer
	r, err := gzip.NewReader(bytes.NewReader(compressed))
	for err == nil {
		var n int64
		n, err = data.ReadFrom(io.LimitReader(r, piece))
		if err := limits.Take(int(n)); err != nil {
			return nil, err
		}
		if err == nil && n < piece {
			return data.Bytes(), nil
		}
	}
	return nil, fmt.Errorf("%w: its gzip is damaged: %w", ErrNotPprof, err)
}

// partsOf returns what the parts of an encoded profile count as.
func partsOf(wire []byte) (size int, isMessage bool) {
	const sample, location, comment = 2, 4, 13 // fields of Profile
	const sampleLabel, locationLine = 3, 4
	areWhole := true
	isMessage = eachField(wire, func(outer protowire.Number, content []byte) {
		size += PartBytes
		if outer == comment {
			size += frameBytes * len(content)
		}
		if outer != sample && outer != location {
			return
		}
		areWhole = areWhole && eachField(content, func(inner protowire.Number, content []byte) {
			if outer == sample && inner == sampleLabel || outer == location && inner == locationLine {
				size += PartBytes
			} else {
				size += frameBytes * max(len(content), 1)
			}
		})
	})
	return size, isMessage && areWhole
}

func longestField(wire []byte) (longest int) {
	eachField(wire, func(_ protowire.Number, content []byte) { longest = max(longest, len(content)) })
	return longest
}

// eachField visits a message's fields as far as they can be read, and reports whether that is to its end.
func eachField(wire []byte, visit func(number protowire.Number, content []byte)) bool {
	for len(wire) > 0 {
		tag, tagSize := protowire.ConsumeVarint(wire)
		if tagSize < 0 {
			return false
		}
		number, kind := protowire.DecodeTag(tag)
		size := protowire.ConsumeFieldValue(number, kind, wire[tagSize:])
		if size < 0 || kind == protowire.StartGroupType {
			return false
		}
		var content []byte
		if kind == protowire.BytesType {
			content, _ = protowire.ConsumeBytes(wire[tagSize:])
		}
		visit(number, content)
		wire = wire[tagSize+size:]
	}
	return true
}

// IsPprof tells a profile from a text by its content. Whatever is gzipped counts as a profile.
func IsPprof(data []byte) bool {
	if bytes.HasPrefix(data, gzipMagic) || isLegacy(data) {
		return true
	}
	const stringTable = 6 // Its first string is empty, which takes a NUL to say.
	hasEmptyString := false
	isMessage := eachField(data, func(number protowire.Number, content []byte) {
		hasEmptyString = hasEmptyString || number == stringTable && content != nil && len(content) == 0
	})
	return isMessage && hasEmptyString || bytes.HasPrefix(data, []byte{0x0a, 0x04, 0x08}) // A cut one starts with a sample type.
}

// Encode returns a profile's file. It compresses lightly: the profile's own Write takes longer than naming does.
func Encode(p *pprof.Profile) ([]byte, error) {
	var file bytes.Buffer
	compressed, err := gzip.NewWriterLevel(&file, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	if err := p.WriteUncompressed(compressed); err != nil {
		return nil, err
	}
	err = compressed.Close()
	return file.Bytes(), err
}
