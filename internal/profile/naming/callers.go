package naming

import "github.com/unwindd/unwindd/internal/engine"

// A callerKind is what a producer gives as the address of a frame that made a call. Both formats allow either.
type callerKind int

const (
	unknownKind callerKind = iota // The code is not at hand.
	afterCalls                    // the return address
	inCalls                       // the byte before it, or the call's start on a machine with 4-byte instructions
	notAtCalls
)

// callerKindOf reads the code at some of a mapping's callers. The majority
// decides, since a signal makes a caller of any instruction.
func callerKindOf(tracer *engine.Tracer, b *engine.Binary, callers []uint64) (callerKind, error) {
	const maxRead = 16
	callers = callers[:min(len(callers), maxRead)]
	votes := map[callerKind]int{}
	for _, address := range callers {
		kind, err := kindAt(tracer, b, address)
		if err != nil {
			return unknownKind, err
		}
		votes[kind]++
	}
	for kind, count := range votes {
		if count > len(callers)/2 {
			return kind, nil
		}
	}
	return unknownKind, nil
}

func kindAt(tracer *engine.Tracer, b *engine.Binary, address uint64) (callerKind, error) {
	for _, reading := range []struct {
		distance uint64 // to the return address
		kind     callerKind
	}{{1, inCalls}, {0, afterCalls}, {4, inCalls}} {
		if reading.distance == 4 && address%4 != 0 {
			break
		}
		site, err := tracer.SiteAt(b, address+reading.distance)
		switch {
		case err != nil || site == engine.UnknownSite || site == engine.SignalReturn:
			return unknownKind, err
		case site == engine.AfterCall:
			return reading.kind, nil
		}
	}
	return notAtCalls, nil
}
