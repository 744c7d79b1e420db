package decoder

import (
	"context"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis"
	"github.com/unwindd/unwindd/internal/analysis/timing"
	"github.com/unwindd/unwindd/internal/format/breakpad"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/format/compact"
	"github.com/unwindd/unwindd/internal/format/dwarfcfi"
	"github.com/unwindd/unwindd/internal/format/ehabi"
	"github.com/unwindd/unwindd/internal/format/ia64"
	"github.com/unwindd/unwindd/internal/format/orc"
	"github.com/unwindd/unwindd/internal/format/pclntab"
	"github.com/unwindd/unwindd/internal/format/pdata"
	"github.com/unwindd/unwindd/internal/format/pdb"
	"github.com/unwindd/unwindd/internal/format/sframe"
	"github.com/unwindd/unwindd/internal/format/sigtramp"
	"github.com/unwindd/unwindd/internal/objfile"
)

// format is one source of rows.
type format struct {
	source table.Source
	// decode adds f's rows to out, and does nothing if f lacks the format.
	// known holds the rows of the formats before it, and only the analysis changes it.
	decode func(ctx context.Context, f *objfile.File, known, out *builder.Builder) error
	// fromCode marks a source that reads the instructions. It needs only one
	// file, and where it overlaps known it is correcting it.
	fromCode bool
	// corrects marks another source whose rows replace those of known.
	corrects bool
}

// formats is in order of standing: each counts only where those before it have no row.
var formats = []format{
	{source: table.SourceGoPclntab, decode: pclntab.Decode},
	{source: table.SourceEHFrame, decode: dwarfcfi.DecodeEHFrame},
	{source: table.SourceDebugFrame, decode: dwarfcfi.DecodeDebugFrame},
	{source: table.SourceSFrame, decode: sframe.Decode},
	{source: table.SourceIA64, decode: ia64.Decode},
	{source: table.SourceARMExidx, decode: ehabi.Decode},
	{source: table.SourceCompactUnwind, decode: compact.Decode},
	{source: table.SourcePEPdata, decode: pdata.Decode},
	{source: table.SourcePDB, decode: pdb.Decode},
	{source: table.SourceORC, decode: orc.Decode, corrects: true},
	{source: table.SourceBreakpad, decode: breakpad.Decode},
	{source: table.SourceSignal, decode: sigtramp.Decode, fromCode: true},
	{source: table.SourceAnalysis, decode: analysis.Decode, fromCode: true},
	{source: table.SourceAnalysis, decode: timing.Decode, fromCode: true},
}
