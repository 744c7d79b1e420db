package server

import (
	"slices"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/unwindd/unwindd/internal/apiwire"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// requestCodec is gRPC's own codec, with limits on what it parses. On the profilers'
// stream most of the cost is copying stack bytes, so there they stay in one reused buffer.
type requestCodec struct{ encoding.CodecV2 }

func newRequestCodec() requestCodec { return requestCodec{encoding.GetCodecV2(grpcproto.Name)} }

func (requestCodec) Unmarshal(data mem.BufferSlice, v any) error {
	in := v.(*incoming)
	in.size = data.Len()
	if in.verdict = in.claim.grow(in.size); in.verdict == nil {
		in.verdict = in.parse(data)
	}
	return nil
}

func (in *incoming) parse(data mem.BufferSlice) error {
	items := itemCounter{opts: in.opts}
	if m, ok := in.message.(*streamMessage); ok {
		m.wire = slices.Grow(m.wire[:0], data.Len())[:data.Len()]
		data.CopyTo(m.wire)
		if err := items.addWire(m.wire, m.request.ProtoReflect().Descriptor()); err != nil {
			return err
		}
		return malformed(m.parse())
	}
	m, wire := in.message.(proto.Message), data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer wire.Free()
	if err := items.addWire(wire.ReadOnlyData(), m.ProtoReflect().Descriptor()); err != nil {
		return err
	}
	if req, ok := m.(*unwindv1.SymbolizeRequest); ok {
		return malformed(apiwire.ParseAddresses(wire.ReadOnlyData(), req))
	}
	return malformed(proto.Unmarshal(wire.ReadOnlyData(), m))
}

const maxKeptBuffer, maxKeptSamples = 8 << 20, 1 << 14

// streamMessage is a request whose samples last until it is released.
type streamMessage struct {
	request unwindv1.UnwindStreamRequest
	err     error
	claim   *claim // which counts wire

	wire    []byte
	samples []*unwindv1.PackedSample
}

// release ends the message's claim, and drops buffers too large for an idle stream to keep.
func (m *streamMessage) release() {
	m.claim.release(int64(len(m.wire)))
	if cap(m.wire) > maxKeptBuffer || len(m.samples) > maxKeptSamples {
		*m = streamMessage{}
	}
}

const (
	samplesField = 4

	idField, pidField, registersField, stackField = 1, 2, 3, 4
)

// parse leaves all but the usual fields of samples to the proto library.
func (m *streamMessage) parse() error {
	m.request.Reset()
	count := 0
	err := apiwire.EachField(m.wire, &m.request, func(number protowire.Number, kind protowire.Type, value []byte) (bool, error) {
		if number != samplesField || kind != protowire.BytesType {
			return false, nil
		}
		if count == len(m.samples) {
			m.samples = append(m.samples, new(unwindv1.PackedSample))
		}
		count++
		content, _ := protowire.ConsumeBytes(value)
		return true, parseSample(content, m.samples[count-1])
	})
	m.request.Samples = m.samples[:count]
	return err
}

func parseSample(wire []byte, s *unwindv1.PackedSample) error {
	registers := s.Registers[:0]
	s.Reset()
	s.Registers = registers
	return apiwire.EachField(wire, s, func(number protowire.Number, kind protowire.Type, value []byte) (bool, error) {
		switch {
		case number == idField && kind == protowire.VarintType:
			s.Id, _ = protowire.ConsumeVarint(value)
		case number == pidField && kind == protowire.VarintType:
			pid, _ := protowire.ConsumeVarint(value)
			s.Pid = uint32(pid)
		case number == stackField && kind == protowire.BytesType:
			s.Stack, _ = protowire.ConsumeBytes(value)
		case number == registersField && kind == protowire.BytesType:
			words, _ := protowire.ConsumeBytes(value)
			for ; len(words) >= 8; words = words[8:] {
				word, _ := protowire.ConsumeFixed64(words)
				s.Registers = append(s.Registers, word)
			}
			return len(words) == 0, nil
		default:
			return false, nil
		}
		return true, nil
	})
}
