// Package jitdump reads the file in which a JIT tells perf of its code, as Linux's
// jitdump-specification.txt lays it out. The file may still be growing.
//
//	header: | "JiTD" | version (4) | its size (4) | ELF machine (4) | pad (4) | pid (4) | time (8) | flags (8) |
//	record: | kind (4) | its size (4) | time (8) | body |
//
// A function's lines and its unwind data are records that come before its load.
package jitdump

import (
	"bufio"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/unwindd/unwindd/internal/cursor"
)

const (
	magic                        = 0x4a695444
	headerSize, recordHeaderSize = 40, 16
	// flagArchTime says that the times are a processor's counter.
	flagArchTime = 1
	// v8Mark is what V8 puts in the header's padding.
	v8Mark = 0xdeadbeef

	// maxRecord bounds one function with its code, or its lines.
	maxRecord = 64 << 20
	// maxVainSearches keeps a file with many odd records from costing more than its size.
	maxVainSearches = 16
)

const (
	recordLoad = iota
	recordMove
	recordLines
	recordClose
	recordUnwind
)

// A Dump is the functions of one process, over time. It is for one goroutine at a time.
type Dump struct {
	// Damage says why reading has ended for good, if it has.
	Damage error

	file    io.ReaderAt
	read    int64 // the offset of the next record
	machine elf.Machine
	isV8    bool
	// hasTimes says that the times are by the clock of the samples.
	hasTimes bool
	// isCut says that the file ends where a buffer did, so more has been written than it shows.
	isCut, isClosed bool
	lastTime        uint64

	vainSearches int // for a repeat

	// next has what the records since the last load say of the coming one.
	next    Load
	byIndex map[uint64]*Load
	index   index
	times   []uint64 // of all loads and moves
}

// New reads nothing yet. isMonotonic says that the samples' times are by CLOCK_MONOTONIC, which JITs use.
func New(file io.ReaderAt, isMonotonic bool) *Dump {
	return &Dump{file: file, hasTimes: isMonotonic, byIndex: map[uint64]*Load{}, index: index{}}
}

// HasTimes is false if nothing tells which of the functions that have been at an address a sample is in.
func (d *Dump) HasTimes() bool { return d.hasTimes }

// Covers reports whether the file has all that had been loaded by a time. JITs write through a large buffer.
func (d *Dump) Covers(time uint64) bool {
	return d.read > 0 && (!d.isCut && d.Damage == nil || d.hasTimes && time <= d.lastTime)
}

// Update reads the records that have been added.
func (d *Dump) Update() {
	if d.Damage != nil {
		return
	}
	err := d.readOn()
	for errors.Is(err, errRepeat) {
		err = d.readOn()
	}
	// A full buffer may end just where a record does.
	const bufferUnit = 4096
	isWhole := errors.Is(err, io.EOF) && (d.isClosed || d.read%bufferUnit != 0)
	d.isCut = !isWhole
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		d.Damage = fmt.Errorf("at offset %#x: %w", d.read, err)
	}
}

// readOn returns io.EOF at the end of a record that is the last.
func (d *Dump) readOn() (err error) {
	in := bufio.NewReaderSize(io.NewSectionReader(d.file, d.read, math.MaxInt64-d.read), 64<<10)
	if d.read == 0 {
		err = d.readHeader(in)
	}
	var body []byte
	for err == nil {
		body, err = d.readRecord(in, body)
	}
	return err
}

var errRepeat = errors.New("a repeated stretch has been passed over")

// skipRepeat returns errRepeat if the file goes on with a copy of its last bytes, and nil if it does not. At a fork
// both processes have the JIT's buffer, and CPython's child writes it out ahead of the parent.
func (d *Dump) skipRepeat() error {
	const largestBuffer, shortestRepeat = 4 << 20, 32
	start := max(d.read-largestBuffer, 0)
	window := make([]byte, 2*(d.read-start))
	n, _ := d.file.ReadAt(window, start) // What follows is compared as far as it has been written.
	before, after := window[:min(int(d.read-start), n)], window[min(int(d.read-start), n):n]
	for len(after) >= shortestRepeat {
		at := bytes.Index(before, after[:shortestRepeat])
		if at < 0 {
			break
		}
		before = before[at:]
		switch {
		case bytes.HasPrefix(after, before):
			d.read += int64(len(before))
			return errRepeat
		case bytes.HasPrefix(before, after):
			return io.ErrUnexpectedEOF
		}
		before = before[1:]
	}
	return nil
}

func (d *Dump) readHeader(in *bufio.Reader) error {
	var header [headerSize]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return err
	}
	c := cursor.New("the header", header[:], false)
	if c.U32() != magic {
		return errors.New("it is no jitdump of a little-endian machine")
	}
	c.Skip(4) // The version has never changed the layout.
	size := c.U32()
	d.machine, d.isV8 = elf.Machine(c.U32()), c.U32() == v8Mark
	c.Skip(12)
	d.hasTimes = d.hasTimes && c.U64()&flagArchTime == 0
	if size < headerSize || size > maxRecord {
		return fmt.Errorf("the header is said to take %d bytes", size)
	}
	if _, err := in.Discard(int(size - headerSize)); err != nil {
		return err
	}
	d.read = int64(size)
	return nil
}

// readRecord returns the buffer, for the next call.
func (d *Dump) readRecord(in io.Reader, buffer []byte) ([]byte, error) {
	var header [recordHeaderSize]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return buffer, err
	}
	c := cursor.New("a record", header[:], false)
	kind, size, time := c.U32(), int(c.U32()), c.U64()
	const threadsMayDiffer, longPause = 10e6, 100e9 // nanoseconds
	isOfRightSize := size >= recordHeaderSize && size <= maxRecord
	isOutOfTime := d.lastTime != 0 && time+threadsMayDiffer-d.lastTime > longPause
	isOdd := kind > recordUnwind || isOutOfTime
	if !isOfRightSize || isOdd && d.vainSearches < maxVainSearches {
		if err := d.skipRepeat(); err != nil {
			return buffer, err
		}
		d.vainSearches++
	}
	if !isOfRightSize {
		return buffer, fmt.Errorf("a record is said to take %d bytes, and the limits are %d and %d", size, recordHeaderSize, maxRecord)
	}
	buffer = append(buffer[:0], make([]byte, size-recordHeaderSize)...)
	if _, err := io.ReadFull(in, buffer); errors.Is(err, io.EOF) {
		return buffer, io.ErrUnexpectedEOF
	} else if err != nil {
		return buffer, err
	}
	body := cursor.New("a record", buffer, false)
	whole := part{d.read + recordHeaderSize, len(buffer)}
	// Threads may take their times in another order than they write. The index needs them in order.
	time = max(time, d.lastTime)
	switch kind {
	case recordLoad:
		d.readLoad(&body, whole, time)
	case recordMove:
		d.readMove(&body, time)
	case recordLines:
		d.next.linesAddress, d.next.lineRecord = body.U64(), whole
	case recordClose:
		d.isClosed = true
	case recordUnwind:
		d.next.unwindRecord = whole
	}
	if body.Err() != nil {
		return buffer, body.Err()
	}
	d.read, d.lastTime = d.read+int64(size), time
	return buffer, nil
}

func (d *Dump) readLoad(c *cursor.Cursor, whole part, time uint64) {
	l := new(d.next)
	d.next = Load{}
	c.Skip(16) // the PID, the TID, and a second address that is the same
	l.dump, l.time, l.Start = d, time, c.U64()
	size, number := c.U64(), c.U64()
	l.Name = c.CString()
	c.Skip(size)
	if c.Err() != nil {
		return
	}
	// V8 pads no load, and perf takes the code from the record's end.
	l.End, l.code = l.Start+size, part{whole.offset + int64(whole.size) - int64(size), int(size)}
	if l.linesAddress != l.Start {
		l.lineRecord = part{}
	}
	d.byIndex[number] = l
	d.index.add(l)
	d.times = append(d.times, time)
}

func (d *Dump) readMove(c *cursor.Cursor, time uint64) {
	c.Skip(24) // the PID, the TID, a second new address, and the old one
	start := c.U64()
	c.Skip(8) // The size cannot change.
	number := c.U64()
	old := d.byIndex[number]
	if old == nil || c.Err() != nil {
		return
	}
	moved := new(*old)
	moved.time, moved.Start, moved.End, moved.table = time, start, start+(old.End-old.Start), nil
	old.movedAt, d.byIndex[number] = time, moved
	d.index.add(moved)
	d.times = append(d.times, time)
}

// part is a stretch of the file.
type part struct {
	offset int64
	size   int
}

// bytes returns nil if they can no longer be read.
func (d *Dump) bytes(p part) []byte {
	content := make([]byte, p.size)
	if n, _ := d.file.ReadAt(content, p.offset); n < p.size {
		return nil
	}
	return content
}
