package apiconv

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/unwindd/unwindd/internal/symbols"
)

// The fields of SymbolizeResponse, of Location and of Symbol.
const (
	locationsField = 1

	symbolsField, statusField = 1, 2

	functionField, fileField, lineField, rawNameField, functionStartField = 1, 2, 3, 4, 5
)

// appendSymbol writes the fields that SymbolsAt sets. A test holds the two equal.
func appendSymbol(out []byte, s *symbols.Symbol) []byte {
	out = appendText(out, functionField, s.Function)
	out = appendText(out, fileField, s.File)
	out = appendNumber(out, lineField, uint64(s.Line))
	if s.RawName != s.Function {
		out = appendText(out, rawNameField, s.RawName)
	}
	if s.HasStart {
		out = protowire.AppendFixed64(protowire.AppendTag(out, functionStartField, protowire.Fixed64Type), s.Start)
	}
	return out
}

func appendText(out []byte, field protowire.Number, text string) []byte {
	if text == "" {
		return out
	}
	return protowire.AppendString(protowire.AppendTag(out, field, protowire.BytesType), text)
}

func appendNumber(out []byte, field protowire.Number, n uint64) []byte {
	if n == 0 {
		return out
	}
	return protowire.AppendVarint(protowire.AppendTag(out, field, protowire.VarintType), n)
}

func appendMessage(out []byte, field protowire.Number, encoded []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(out, field, protowire.BytesType), encoded)
}
