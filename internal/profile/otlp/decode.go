// Package otlp reads, names, makes and sends the profiles of OpenTelemetry's protocol, v1development.
package otlp

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"

	collector "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/unwindd/unwindd/internal/profile/naming"
)

// A Request has profiles, and one dictionary of all that they refer to.
type Request = collector.ExportProfilesServiceRequest

// A Response may say that some of the profiles were rejected.
type Response = collector.ExportProfilesServiceResponse

// Path is where HTTP takes profiles.
const Path = "/v1development/profiles"

// ProtobufType is the content type of the binary encoding.
const ProtobufType = "application/x-protobuf"

// ErrMalformed means that a request is damaged, or is of a release of the protocol that has other fields.
var ErrMalformed = errors.New("not valid OTLP profiles, as of opentelemetry-proto 1.11")

// maxDepth bounds the nesting of attributes' values.
const maxDepth = 100

// Decode reads the dictionary of a request in protobuf, and keeps all other fields as unknown ones, for the next hop.
// Releases of the protocol number a sample's fields differently, so parsing them could cut a value short.
func Decode(wire []byte, limits naming.Limits) (*Request, error) {
	if err := limits.Take(len(wire)); err != nil {
		return nil, err
	}
	const dictionaryField = 2
	var dictionary, others []byte
	for len(wire) > 0 {
		number, _, length := protowire.ConsumeField(wire)
		if length < 0 {
			return nil, fmt.Errorf("%w: %w", ErrMalformed, protowire.ParseError(length))
		}
		if number == dictionaryField {
			dictionary = append(dictionary, wire[:length]...)
		} else {
			others = append(others, wire[:length]...)
		}
		wire = wire[length:]
	}
	req := new(Request)
	if err := limits.Take(partsOf(dictionary, req.ProtoReflect().Descriptor(), maxDepth)); err != nil {
		return nil, err
	}
	req.ProtoReflect().SetUnknown(others)
	if err := (proto.UnmarshalOptions{Merge: true, RecursionLimit: maxDepth}).Unmarshal(dictionary, req); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return req, nil
}

// partsOf returns what the parts of an encoded message count as. Faults are left for the parser to find.
func partsOf(wire []byte, message protoreflect.MessageDescriptor, depth int) (size int) {
	const numberBytes = 4 // A byte of a list may be a whole number.
	for len(wire) > 0 && depth > 0 {
		number, kind, length := protowire.ConsumeField(wire)
		if length < 0 {
			break
		}
		switch field := message.Fields().ByNumber(number); {
		case field == nil:
		case field.Message() != nil && kind == protowire.BytesType:
			_, _, tagLength := protowire.ConsumeTag(wire)
			content, _ := protowire.ConsumeBytes(wire[tagLength:])
			size += naming.PartBytes + partsOf(content, field.Message(), depth-1)
		case field.IsList() && field.Kind() == protoreflect.StringKind:
			size += naming.PartBytes
		case field.IsList():
			size += numberBytes * length
		}
		wire = wire[length:]
	}
	return size
}

// earlierSamples is the field that releases before ours have for "samples". To ignore it would drop them all.
var earlierSamples = regexp.MustCompile(`"sample"\s*:\s*\[`)

// DecodeJSON reads a request in OTLP's JSON. As the protocol asks, it ignores the fields that it does not know.
func DecodeJSON(text []byte, limits naming.Limits) (*Request, error) {
	const elementBytes = 8
	if err := limits.Take(len(text) + naming.PartBytes*bytes.Count(text, []byte("{")) + elementBytes*bytes.Count(text, []byte(","))); err != nil {
		return nil, err
	}
	if earlierSamples.Match(text) {
		return nil, fmt.Errorf(`%w: it has the field "sample" of an earlier release`, ErrMalformed)
	}
	req := new(Request)
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}).Unmarshal(text, req); err != nil {
		return nil, fmt.Errorf("%w: %.300s", ErrMalformed, err.Error())
	}
	for _, link := range req.GetDictionary().GetLinkTable() {
		link.TraceId, link.SpanId = fromHex(link.GetTraceId(), 16), fromHex(link.GetSpanId(), 8)
	}
	for p := range profilesOf(req) {
		p.ProfileId = fromHex(p.GetProfileId(), 16)
	}
	return req, nil
}

// fromHex mends an ID that OTLP's JSON has in hex, and that protobuf's JSON has read as base64.
func fromHex(misread []byte, size int) []byte {
	id, err := hex.DecodeString(base64.StdEncoding.EncodeToString(misread))
	if err != nil || len(id) != size {
		return misread
	}
	return id
}
