package analysis

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/workers"
)

// Decode adds rows for the code that known does not cover, and for the
// instructions at which a known row that is true at calls only does not hold.
// Where no row can hold, it takes that one out of known.
func Decode(ctx context.Context, f *objfile.File, known, out *builder.Builder) error {
	p, err := analyse(ctx, f, known, false)
	if errors.Is(err, errTooComplex) && p.correcting { // Nothing tells where these rows hold.
		known.Withdraw(p.extents())
	}
	if err != nil || p == nil {
		return err
	}
	p.withdrawUnfollowed()
	p.emit(out)
	return nil
}

// analyse returns nil if there is nothing that it can analyse. With errTooComplex, it returns the unfinished program.
func analyse(ctx context.Context, f *objfile.File, known *builder.Builder, auditing bool) (*program, error) {
	c := newABI(f.Arch, f.Image().AlsoPreserved)
	if c == nil || !f.HasCode || c.thumbBit != 0 && f.BigEndian { // whose instructions may be in either order
		return nil, nil
	}
	c.calleesPop = f.PE != nil && c.word == 4
	known.RulesAt(0) // settles it, so that workers can share it
	p := &program{abi: c, image: &image{file: f}, known: known, auditing: auditing, atEntry: c.entryRules()}
	if err := p.findRegions(ctx); err != nil || len(p.regions)+len(p.bridges) == 0 {
		return nil, err
	}
	if len(p.regions) == 0 { // bridges need no symbols or relocations
		return p, nil
	}
	if err := p.markEntries(ctx); err != nil {
		return nil, err
	}
	if err := p.follow(ctx, wholeFile); err != nil {
		return p, err
	}
	if err := cmp.Or(p.image.err, p.links.Err()); err != nil {
		return nil, err
	}
	return p, nil
}

// stages is how much follow does beyond the functions' own paths.
type stages uint8

const (
	pathsOnly stages = iota
	withCallees
	wholeFile // names the registers that helpers carry, too
)

// follow runs the stages that find the rows of the regions, once their entries are marked.
func (p *program) follow(ctx context.Context, wanted stages) error {
	ctx = p.memory.start(ctx)
	defer p.memory.stop(nil)
	_ = p.runStages(ctx, wanted) // Only the context can fail, and its cause says more.
	return context.Cause(ctx)
}

func (p *program) runStages(ctx context.Context, wanted stages) error {
	callees, err := p.sweep(ctx)
	if err != nil {
		return err
	}
	if wanted >= withCallees {
		if err := p.classify(ctx, callees); err != nil {
			return err
		}
	}
	if err := p.analyseEntries(ctx); err != nil {
		return err
	}
	if err := p.analyseOrphans(ctx); err != nil {
		return err
	}
	if wanted == wholeFile {
		p.nameCarriedRegisters(ctx)
	}
	return ctx.Err()
}

// markEntries marks what the file itself says of its functions.
func (p *program) markEntries(ctx context.Context) error {
	f := p.image.file
	var group workers.Group
	group.Go(func() (err error) {
		p.links, err = f.Links(p.contains)
		return err
	})
	symbols, err := f.Functions(p.contains)
	if err := cmp.Or(err, group.Wait()); err != nil {
		return err
	}
	var named []uint64
	for _, s := range symbols {
		named = append(named, s.Address)
		// GCC names the part that it splits off a function, which is no function itself.
		if strings.HasSuffix(s.Name, ".cold") {
			p.mark(s.Address&^p.thumbBit, markTarget|markFar)
		} else {
			p.mark(s.Address&^p.thumbBit, markNamed)
		}
	}
	for _, address := range p.links.Starts {
		p.mark(address&^p.thumbBit, markCalled)
	}
	if p.links.EntryIsRoot {
		p.mark(f.Entry&^p.thumbBit, markNamed)
		named = append(named, f.Entry)
	}
	if p.thumbBit != 0 {
		return p.layOut(ctx, named)
	}
	return nil
}
