package analysis

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
	"github.com/unwindd/unwindd/internal/objfile"
)

// What the budget is charged for each thing that is kept.
const (
	pieceBytes    = 16 // packed, and later as a row in a builder and in the table
	ownerBytes    = 44 // with the run of its rows in a builder
	functionBytes = 200
	outcomeBytes  = 1024 // with the state of its remedy
	guestBytes    = 48
	visitBytes    = 64
	calleeBytes   = 112
	mapEntryBytes = 32
	addressBytes  = 8
	// A record is a piece or the like, as a flow or an outcome has it.
	recordBytes                       = 32
	recordsInDispute, recordsInLabels = 4, 8
)

// allowedBytes is the budget for some code. Compiled code needs under one byte for each of
// its own. A small file may need many more, since it can be all tiny functions or assembly.
func allowedBytes(code int64) int64 { return min(8<<20+24*code, 192<<20+code) }

// MostMemory returns the most that Decode keeps of a file's code, with the rows that it makes of it.
func MostMemory(f *objfile.File) int64 {
	if !f.HasCode || f.Kernel || lift.For(f.Arch) == nil {
		return 0
	}
	var code int64
	for _, r := range f.Code() {
		code = min(code+int64(min(r.End-r.Start, uint64(f.Size()))), f.Size())
	}
	marks, resident := code*5/8, min(code, maxResidentCode)
	if f.Arch == arch.ARM { // It has all of the code, a layout and hints.
		resident = code * 7 / 2
	}
	return allowedBytes(code) + marks + resident
}

// budget limits the memory that depends on what the code holds. It is safe for concurrent use.
type budget struct {
	allowed int64
	spent   atomic.Int64
	stop    context.CancelCauseFunc
}

// start returns a context that ends once the budget is exceeded. Call stop afterwards.
func (b *budget) start(ctx context.Context) context.Context {
	ctx, b.stop = context.WithCancelCause(ctx)
	b.spend(0)
	return ctx
}

// spend may be called before start, which then finds any excess.
func (b *budget) spend(bytes int) {
	if b.spent.Add(int64(bytes)) > b.allowed && b.stop != nil {
		b.exhaust()
	}
}

func (b *budget) refund(bytes int) { b.spent.Add(-int64(bytes)) }

func (b *budget) exhaust() { b.stop(errTooComplex) }

var errTooComplex = fmt.Errorf("%w: following the code takes more memory than its size allows, so it gets no rows", table.ErrUnsupported)
