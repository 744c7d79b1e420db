package server

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

func FuzzAddressesParseAsTheLibraryDoes(f *testing.F) {
	seed, err := proto.Marshal(&unwindv1.SymbolizeRequest{Addresses: []*unwindv1.CodeAddress{
		{BuildId: "abcd", Place: &unwindv1.CodeAddress_Address{Address: 1 << 63}, IsReturnAddress: true},
		{BuildId: "abcd", Place: &unwindv1.CodeAddress_Offset{}},
		{},
		{BuildId: "ef", Place: &unwindv1.CodeAddress_Offset{Offset: 7}},
	}})
	if err != nil {
		f.Fatal(err)
	}
	for _, wire := range [][]byte{bytes.Repeat(seed, 40), seed[:len(seed)-1], bytes.ReplaceAll(seed, []byte("ef"), []byte("e\xff"))} {
		f.Add(wire)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var got, want unwindv1.SymbolizeRequest
		gotErr, wantErr := parseAddresses(wire, &got), proto.Unmarshal(wire, &want)
		if (gotErr == nil) != (wantErr == nil) || gotErr == nil && !proto.Equal(&got, &want) {
			t.Errorf("got %v, %v\nwant %v, %v", &got, gotErr, &want, wantErr)
		}
	})
}
