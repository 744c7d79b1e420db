package perfdata

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/unwindd/unwindd/internal/cursor"
)

const (
	magic          = "PERFILE2"
	pipeHeaderSize = 16
	fileHeaderSize = 104
	// maxSection bounds the parts of a header that are read. Real ones take kilobytes.
	maxSection = 64 << 20
)

// The features that are read.
const (
	featureBuildID   = 2
	featureHost      = 3
	featureRelease   = 4
	featureArch      = 6
	featureEventDesc = 12
	featureDirectory = 24
)

func checkMagic(head []byte) error {
	switch text := string(head[:min(len(head), len(magic))]); {
	case text == "":
		return errors.New("it is empty: if it comes from perf record, see what that printed")
	case text == "2ELIFREP":
		return errors.New("it was recorded on a big-endian machine, which is not supported")
	case text != magic:
		return errors.New("it is not the output of perf record, which starts with " + magic)
	case len(head) < pipeHeaderSize:
		return fmt.Errorf("%w: it ends within its header", ErrTruncated)
	}
	return nil
}

type section struct{ offset, size uint64 }

func parseSection(c *cursor.Cursor) section { return section{c.U64(), c.U64()} }

func (s section) read(file *io.SectionReader, name string) cursor.Cursor {
	var data []byte
	var err error
	switch size := uint64(file.Size()); {
	case s.offset > size || s.size > size-s.offset:
		err = fmt.Errorf("%w: it has %d bytes, but %s takes %d at offset %d", ErrTruncated, size, name, s.size, s.offset)
	case s.size > maxSection:
		err = fmt.Errorf("%s is damaged: it is said to take %d bytes", name, s.size)
	case s.size > 0:
		data = make([]byte, s.size)
		_, err = file.ReadAt(data, int64(s.offset))
	}
	c := cursor.New(name, data, false)
	if err != nil {
		c.Abort(err)
	}
	return c
}

// readFileHeader returns where the records are.
func (r *reader) readFileHeader(file *io.SectionReader) (section, error) {
	c := section{0, fileHeaderSize}.read(file, "the header")
	c.Skip(pipeHeaderSize)
	attrSize, attrs, data := c.U64(), parseSection(&c), parseSection(&c)
	c.Skip(16) // event types, no longer used
	features := c.U64()
	if err := c.Err(); err != nil {
		return data, err
	}
	if features&(1<<featureDirectory) != 0 && len(r.Parts) == 0 {
		return data, errors.New("it was recorded with --threads, and its samples are in the files beside it: give 'unwindd perf' their folder")
	}
	if err := r.readFileEvents(file, attrs, attrSize); err != nil {
		return data, err
	}
	size := uint64(file.Size())
	switch left := size - min(data.offset, size); {
	case data.size == 0 && left > 0: // perf fills the size in last
		r.info.Damage = fmt.Errorf("%w: perf record did not finish it, so it was killed or is still running", ErrTruncated)
		data.size = left
	case data.size > left:
		r.info.Damage = fmt.Errorf("%w: it has %d of its %d bytes of records", ErrTruncated, left, data.size)
		data.size = left
	default:
		r.info.Damage = r.readFileFeatures(file, data.offset+data.size, features)
	}
	return data, nil
}

func (r *reader) readFileEvents(file *io.SectionReader, attrs section, attrSize uint64) error {
	c := attrs.read(file, "the list of events")
	if attrSize < 64+16 {
		c.Failf("an event is said to take %d bytes", attrSize)
	}
	for budget := uint64(maxSection); c.Left() > 0 && c.Err() == nil; {
		attr, where := c.Bytes(attrSize-16), parseSection(&c)
		if where.size > min(budget, uint64(file.Size())) {
			c.Failf("an event's IDs are said to take %d bytes", where.size)
			break
		}
		budget -= where.size
		ids := where.read(file, "an event's list of IDs")
		r.addEvent(attr, &ids)
		if err := ids.Err(); err != nil {
			return err
		}
	}
	return c.Err()
}

func (r *reader) addEvent(attr []byte, ids *cursor.Cursor) {
	e := parseEvent(attr)
	for ids.Left() >= 8 && ids.Err() == nil {
		r.ids[ids.U64()] = e
	}
	e.Index = len(r.info.Events)
	r.info.Events = append(r.info.Events, e)
	if len(r.info.Events) > 1 {
		r.events.byID = r.ids
	}
	r.events.first = r.info.Events[0]
}

// readFileFeatures reads through an index that has a section for each bit of present.
func (r *reader) readFileFeatures(file *io.SectionReader, offset, present uint64) (err error) {
	for _, feature := range []uint64{featureBuildID, featureHost, featureRelease, featureArch, featureEventDesc} {
		if bit := uint64(1) << feature; present&bit != 0 {
			entry := section{offset + 2*wordsOf(present&(bit-1)), 16}.read(file, "the index of features")
			c := parseSection(&entry).read(file, fmt.Sprint("feature ", feature))
			r.parseFeature(&c, feature)
			err = cmp.Or(err, entry.Err(), c.Err())
		}
	}
	return err
}

func (r *reader) parseFeature(c *cursor.Cursor, feature uint64) {
	switch feature {
	case featureBuildID:
		for c.Left() > 0 && c.Err() == nil {
			c.Skip(4)
			misc, size := c.U16(), c.U16()
			entry := c.Sub(uint64(size) - recordHeaderSize)
			r.info.addBuildID(&entry, misc)
		}
	case featureHost:
		r.info.Host = parseString(c)
	case featureRelease:
		r.info.Release = parseString(c)
	case featureArch:
		r.info.Arch = parseString(c)
	case featureEventDesc:
		count, attrSize := int(c.U32()), c.U32()
		for _, e := range r.info.Events[:max(0, min(count, len(r.info.Events)))] {
			c.Skip(uint64(attrSize))
			ids := c.U32()
			e.Name = cmp.Or(parseString(c), e.Name)
			c.Skip(8 * uint64(ids))
		}
	}
}

func parseString(c *cursor.Cursor) string {
	padded := c.Sub(uint64(c.U32()))
	return padded.CString()
}
