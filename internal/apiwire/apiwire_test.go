package apiwire

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// fuzzAgainstLibrary needs "ef" among the seed's strings.
func fuzzAgainstLibrary[M proto.Message](f *testing.F, seed M, parse func([]byte, M) error) {
	whole, err := proto.Marshal(seed)
	if err != nil {
		f.Fatal(err)
	}
	for _, wire := range [][]byte{bytes.Repeat(whole, 70), whole[:len(whole)-1], bytes.ReplaceAll(whole, []byte("ef"), []byte("e\xff"))} {
		f.Add(wire)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, want := seed.ProtoReflect().New().Interface().(M), seed.ProtoReflect().New().Interface()
		gotErr, wantErr := parse(wire, got), proto.Unmarshal(wire, want)
		if (gotErr == nil) != (wantErr == nil) || gotErr == nil && !proto.Equal(got, want) {
			t.Errorf("got %v, %v\nwant %v, %v", got, gotErr, want, wantErr)
		}
	})
}

func FuzzAddresses(f *testing.F) {
	fuzzAgainstLibrary(f, &unwindv1.SymbolizeRequest{Addresses: []*unwindv1.CodeAddress{
		{BuildId: "abcd", Place: &unwindv1.CodeAddress_Address{Address: 1 << 63}, IsReturnAddress: true},
		{BuildId: "abcd", Place: &unwindv1.CodeAddress_Offset{}},
		{},
		{BuildId: "ef", Place: &unwindv1.CodeAddress_Offset{Offset: 7}},
	}}, ParseAddresses)
}

func FuzzLocations(f *testing.F) {
	fuzzAgainstLibrary(f, &unwindv1.SymbolizeResponse{MissingBuildIds: []string{"abcd"}, Warnings: []string{"cut"}, Locations: []*unwindv1.Location{
		{Status: unwindv1.SymbolStatus_SYMBOL_STATUS_OK, Symbols: []*unwindv1.Symbol{
			{Function: "ef", File: "a.c", Line: new(uint32(300))}, {}, {Function: "g()", RawName: "_Z1gv", File: "a.c", FunctionStart: new(uint64(0))},
		}},
		{},
	}}, ParseLocations)
}
