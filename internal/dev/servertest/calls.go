package servertest

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/unwindd/unwindd/internal/api/apijson"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// A RESTCall is a request, whose target is a path and a query.
type RESTCall struct{ Method, Target, Body string }

// A GRPCCall is a method's full name and one message for it, in wire form.
type GRPCCall struct {
	Method string
	Wire   []byte
}

// requests returns a sound request in JSON for each method, about an address in a binary.
func requests(buildID string, address uint64) map[protoreflect.Name]string {
	var stack []byte
	for i := range uint64(32) { // frame pointers and return addresses, by turns
		stack = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(stack, 0x7010+16*i), address+1+i)
	}
	fill := strings.NewReplacer("$ID", `"`+buildID+`"`, "$PC", fmt.Sprintf(`"%#x"`, address), "$STACK", `"`+base64.StdEncoding.EncodeToString(stack)+`"`)
	const (
		sample   = `"pc":$PC,"registers":{"sp":"0x7000","fp":"0x7020"},"stack":{"data":$STACK},"memory":[{"address":16,"data":"AAAA"}]`
		mappings = `"mappings":[{"pid":1,"start":0,"end":"0xffffffffffffffff","bias":0,"buildId":$ID,"name":"a"},{"pid":2,"start":4096,"end":8192,"fileOffset":4096,"buildId":$ID}]`
		unwind   = `{` + mappings + `,"samples":[{"pid":1,` + sample + `},{"pid":2,"pc":4101}],"maxFrames":64,"guess":"scan","withRegisters":true,"symbolize":true}`
	)
	texts := map[protoreflect.Name]string{
		"UploadBinary":        `{"name":"a","buildId":$ID,"data":"f0VMRgIBAQ=="}`,
		"ListBinaries":        `{"pageSize":1}`,
		"GetBinary":           `{"buildId":$ID}`,
		"DeleteBinary":        `{"buildId":"0123456789"}`,
		"FindMissingBinaries": `{"buildIds":[$ID,"{AB-cd}"],"need":"symbols"}`,
		"GetRow":              `{"buildId":$ID,"address":$PC}`,
		"ListRows":            `{"buildId":$ID,"start":1,"end":$PC,"source":"eh_frame","pageSize":2}`,
		"DownloadTable":       `{"buildId":$ID,"format":"text"}`,
		"VerifyBinary":        `{"buildId":$ID,"limit":5}`,
		"Step":                `{"buildId":$ID,"bias":0,` + sample + `}`,
		"Unwind":              unwind,
		"UnwindInParts":       unwind,
		"UnwindCapture":       `{"symbolize":true,"maxFrames":9,"guess":"none","data":"TURNUA=="}`,
		"UnwindStream": `{"options":{"arch":"x86_64","registers":["pc","sp"],"maxFrames":64},` + mappings +
			`,"endedPids":[3],"samples":[{"pid":1,"registers":[$PC,28672],"stack":$STACK}]}`,
		"SymbolizeText":    fmt.Sprintf(`{"buildId":$ID,"text":"#1 0x1 (a+%#x) (BuildId: %s)\nb(f+0x1) [0x10001]\n f+0x1/0x9"}`, address, buildID),
		"SymbolizeProfile": `{"buildId":$ID,"profile":"` + base64.StdEncoding.EncodeToString(Profile(buildID, address)) + `"}`,
		"Symbolize":        `{"addresses":[{"buildId":$ID,"address":$PC,"isReturnAddress":true},{"buildId":$ID,"offset":4112}]}`,
	}
	for method, text := range texts {
		texts[method] = fill.Replace(text)
	}
	return texts
}

// Profile returns a pprof file, not compressed, with one sample at an address in a binary.
func Profile(buildID string, address uint64) []byte {
	mapping := &pprof.Mapping{ID: 1, BuildID: buildID}
	location := &pprof.Location{ID: 1, Mapping: mapping, Address: address}
	p := &pprof.Profile{
		SampleType: []*pprof.ValueType{{Type: "samples", Unit: "count"}}, Mapping: []*pprof.Mapping{mapping}, Location: []*pprof.Location{location},
		Sample: []*pprof.Sample{{Value: []int64{1}, Location: []*pprof.Location{location, location}}},
	}
	var file bytes.Buffer
	_ = p.WriteUncompressed(&file) // A buffer takes all.
	return file.Bytes()
}

// RESTCalls returns a sound query of each kind about an address in a binary.
func RESTCalls(buildID string, address uint64) []RESTCall {
	bodies, path := requests(buildID, address), "/v1/binaries/"+buildID
	calls := []RESTCall{
		{"GET", "/v1/binaries?pageSize=1&pageToken=", ""},
		{"GET", path, ""},
		{"GET", path + "/rows?start=0x1&end=0xffffffffffffffff&pageSize=200&pageToken=&source=", ""},
		{"GET", fmt.Sprintf("%s/rows/%#x", path, address), ""},
		{"GET", path + "/verification?limit=20", ""},
		{"GET", "/buildid/" + buildID + "/executable", ""},
		{"POST", "/v1/binaries:findMissing", bodies["FindMissingBinaries"]},
		{"POST", path + ":step", bodies["Step"]},
		{"POST", "/v1/unwind", bodies["Unwind"]},
		{"POST", "/v1/unwind?format=text", bodies["Unwind"]},
		{"POST", "/v1/symbolize", bodies["Symbolize"]},
		{"POST", "/v1/symbolize:text?buildId=" + buildID, fmt.Sprintf("%#x\n[%#x]\n", address, address+1)},
		{"POST", "/v1/symbolize:profile", string(Profile(buildID, address))},
	}
	for _, format := range []string{"text", "packed", "bpf", "breakpad"} {
		calls = append(calls, RESTCall{"GET", path + "/table?format=" + format, ""})
	}
	return calls
}

// GRPCCalls returns a call of every method of the service, about an address in a binary.
func GRPCCalls(t testing.TB, buildID string, address uint64) (calls []GRPCCall) {
	t.Helper()
	texts, service := requests(buildID, address), unwindv1.File_unwind_v1_unwind_proto.Services().Get(0)
	for i := range service.Methods().Len() {
		method := service.Methods().Get(i)
		request := dynamicpb.NewMessage(method.Input())
		if texts[method.Name()] == "" {
			t.Fatalf("there is no request for %s", method.Name())
		}
		parseErr := apijson.Decode(strings.NewReader(texts[method.Name()]), request)
		wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(request)
		if err := errors.Join(parseErr, err); err != nil {
			t.Fatalf("%s: %v", method.Name(), err)
		}
		calls = append(calls, GRPCCall{fmt.Sprintf("/%s/%s", service.FullName(), method.Name()), wire})
	}
	return calls
}

// Send makes the call, whether or not its message is well formed, and reads all of the answer.
func (c GRPCCall) Send(ctx context.Context, conn *grpc.ClientConn) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, c.Method)
	if err != nil {
		return err
	}
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(c.Wire)          // which is sent as it is
	_, _ = stream.SendMsg(message), stream.CloseSend() // the answer has the cause of a failure
	for err == nil {
		err = stream.RecvMsg(message)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// IsServersFault tells a gRPC error that REST would send as a 5xx from a refusal.
func IsServersFault(err error) bool {
	switch status.Code(err) {
	case codes.OK, codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.ResourceExhausted:
		return false
	default:
		return true
	}
}
