package server

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/unwindd/unwindd/internal/api/apiwire"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// transportStream is what gRPC's own RecvMsg reads a call through. That holds a message whole, and
// expands it, before anyone can count or refuse it. So the server reads its messages itself.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

func transportOf(ctx context.Context) transportStream {
	return grpc.ServerTransportStreamFromContext(ctx).(transportStream)
}

// receivedPiece is how much of a message is claimed ahead of its arrival.
const receivedPiece = 256 << 10

// A receiver reads the messages of one call, and holds them to the limits.
type receiver struct {
	from  transportStream
	claim *claim
	opts  *Options
}

// receive returns the message's size as it was sent, or io.EOF after the last.
func (r *receiver) receive(message any) (size int, err error) {
	// See "Length-Prefixed-Message" in gRPC's PROTOCOL-HTTP2.md.
	var header [5]byte
	if err := r.from.ReadMessageHeader(header[:]); err != nil {
		return 0, cutShort(err, io.ErrUnexpectedEOF)
	}
	length := binary.BigEndian.Uint32(header[1:])
	if int64(length) > int64(r.opts.MaxRequestBytes) {
		return 0, tooLarge(int64(r.opts.MaxRequestBytes))
	}
	tally := &claimTally{claim: r.claim}
	data, err := r.read(int(length), tally)
	defer func() { data.Free() }()
	if err == nil && header[0] != 0 {
		data, err = r.expand(data, header[0], tally)
	}
	if err != nil {
		return 0, err
	}
	return int(length), r.parse(data, message, tally)
}

// receiveOnly reads the request of a call that takes just one.
func (r *receiver) receiveOnly(message any) error {
	if _, err := r.receive(message); err != nil {
		return cutShort(err, io.EOF)
	}
	err := r.from.ReadMessageHeader(make([]byte, 1))
	if err == nil {
		return fmt.Errorf("%w: this call takes one message, and got more", errBody)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// cutShort blames the client if err is the end of its data.
func cutShort(err, end error) error {
	if errors.Is(err, end) {
		return fmt.Errorf("%w: it ends before its message does", errBody)
	}
	return err
}

func (r *receiver) read(length int, tally *claimTally) (data mem.BufferSlice, err error) {
	for length > 0 {
		size := min(length, receivedPiece)
		if err := tally.grow(size); err != nil {
			return data, err
		}
		piece, err := r.from.Read(size)
		if err != nil {
			return data, cutShort(cutShort(err, io.EOF), io.ErrUnexpectedEOF)
		}
		data = append(data, piece...)
		length -= size
	}
	return data, nil
}

// expand frees compressed.
func (r *receiver) expand(compressed mem.BufferSlice, flag byte, tally *claimTally) (data mem.BufferSlice, err error) {
	sent := compressed.Materialize()
	compressed.Free()
	compressor := encoding.GetCompressor(r.from.RecvCompress())
	if compressor == nil || flag != 1 {
		return nil, fmt.Errorf("%w: a message has the compression flag %d, and the call's grpc-encoding is %.32q", errBody, flag, r.from.RecvCompress())
	}
	content, err := compressor.Decompress(bytes.NewReader(sent))
	if err == nil {
		bounded := &boundedReader{r: io.TeeReader(content, tally), limit: int64(r.opts.MaxRequestBytes)}
		data, err = mem.ReadAll(bounded, mem.DefaultBufferPool())
	}
	if err != nil && !errors.Is(err, errTooLarge) && !errors.Is(err, errBusy) {
		err = fmt.Errorf("%w as %s: %w", errBody, compressor.Name(), err)
	}
	return data, err
}

// A claimTally counts what one message adds to the claim of its call.
type claimTally struct {
	claim   *claim
	claimed int
}

func (t *claimTally) grow(n int) error {
	err := t.claim.grow(n)
	if err == nil {
		t.claimed += n
	}
	return err
}

func (t *claimTally) release() { t.claim.release(t.claimed) }

// Write claims the memory for p.
func (t *claimTally) Write(p []byte) (int, error) { return len(p), t.grow(len(p)) }

func (r *receiver) parse(data mem.BufferSlice, message any, tally *claimTally) error {
	if wire, ok := message.(*[]byte); ok { // The handler parses it.
		*wire = data.Materialize()
		return nil
	}
	items := itemCounter{opts: r.opts, claim: tally.grow}
	// On the profilers' stream most of the cost is copying stack bytes, so there they stay in a reused buffer.
	if m, ok := message.(*streamMessage); ok {
		m.claim, m.streamBuffers = tally, spareBuffers.Get().(*streamBuffers)
		m.wire = slices.Grow(m.wire[:0], data.Len())[:data.Len()]
		data.CopyTo(m.wire)
		if err := items.addWire(m.wire, m.request.ProtoReflect().Descriptor()); err != nil {
			return err
		}
		return malformed(m.samples.Parse(m.wire, &m.request))
	}
	m := message.(proto.Message)
	wire := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer wire.Free()
	if err := items.addWire(wire.ReadOnlyData(), m.ProtoReflect().Descriptor()); err != nil {
		return err
	}
	if err := proto.Unmarshal(wire.ReadOnlyData(), m); err != nil {
		return malformed(err)
	}
	return items.addParsed(m)
}

func malformed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w as protobuf: %w", errBody, err)
}

const maxKeptBuffer, maxKeptSamples = 8 << 20, 1 << 14

// streamMessage is a request whose samples last until it is released.
type streamMessage struct {
	request unwindv1.UnwindStreamRequest
	err     error
	claim   *claimTally
	*streamBuffers
}

type streamBuffers struct {
	wire    []byte
	samples apiwire.SampleParser
}

// Streams share their buffers, since no claim counts what an idle one would keep.
var spareBuffers = sync.Pool{New: func() any { return new(streamBuffers) }}

// release ends the message's claim, and gives up its buffers.
func (m *streamMessage) release() {
	m.claim.release()
	if cap(m.wire) <= maxKeptBuffer && cap(m.samples) <= maxKeptSamples {
		spareBuffers.Put(m.streamBuffers)
	}
	*m = streamMessage{}
}

// frameSize is the most data that an HTTP/2 frame of gRPC's holds.
const frameSize = 16 << 10

// framePool is gRPC's pool of buffers, except that it does not clear those for
// full frames. Every stack byte passes through one, which is filled before it is read.
// It needs an experimental option of gRPC's, but without it the stream takes 3% to 6% more CPU time.
type framePool struct{ frames sync.Pool }

func (p *framePool) Get(length int) *[]byte {
	if length != frameSize {
		return mem.DefaultBufferPool().Get(length)
	}
	if frame, ok := p.frames.Get().(*[]byte); ok {
		return frame
	}
	return new(make([]byte, frameSize))
}

func (p *framePool) Put(buffer *[]byte) {
	if len(*buffer) == frameSize {
		p.frames.Put(buffer)
	} else {
		mem.DefaultBufferPool().Put(buffer)
	}
}
