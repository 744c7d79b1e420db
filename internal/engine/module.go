// Package engine takes mappings and samples to named frames: it finds each
// binary, places it, loads its table, walks and names. Requests, streams,
// captures and recordings all feed a Tracer, and differ in their Resolver.
//
//	ModuleRef ─▶ Resolver ─▶ Module ─▶ Tracer.Walk ─▶ frames ─▶ Tracer.Name ─▶ symbols
//
// It knows neither protobuf nor any file format.
package engine

import (
	"context"
	"io"
	"time"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/symbol"
	"github.com/unwindd/unwindd/internal/unwind"
)

// A ModuleRef is all that a source of samples knows of a binary. Any field may be unset.
type ModuleRef struct {
	// BuildID may be an alias, in any spelling.
	BuildID string
	// LaterID is that of the file which was at Path when a recording ended. It may not be the one that ran.
	LaterID string
	// WrongID takes its place once the recording has shown that it is not.
	WrongID string
	// IsLastAtPath is false if the recording shows that another file took this one's place. It may be slow.
	IsLastAtPath func() bool
	Arch         *arch.Arch
	// Path is the one that the process knew. IsDeleted says that it no longer led to the file.
	Path      string
	IsDeleted bool
	// MappedPath is set if Path has a library's soname in place of its file's name.
	MappedPath string
	// ArchiveOffset, unless it is 0, says that Path is of an archive such as an APK. It is that of a mapped byte of the binary.
	ArchiveOffset uint64
	// OS, DebugName and CodeID are what symbol servers need besides. DebugName
	// is that of a PDB, or what a request calls the file. CodeID is a Windows binary's time and size.
	OS, DebugName, CodeID string
	// ByName says that a report gives nothing but Path, so the one build with a file of that name will do; see FileNames.
	// With no Path either, it means the one file that the user has named.
	ByName bool
	// IsProgram marks the program itself, as opposed to a library.
	IsProgram bool
	// Content is the whole file, if it is one that no package has, like the vDSO.
	Content []byte

	// PID is of a process on this machine that may still have the file mapped at Address.
	PID     int
	Address uint64
	// Held is the file that was mapped, if it was opened while its process lived.
	Held Opener

	// The rest is evidence of which file ran, for where there is no BuildID.

	// Inode is nil unless the file was mapped on this machine.
	Inode *Inode
	// IsTooLate reports whether a change to the file at this time came after it was mapped.
	IsTooLate func(changed time.Time) bool
	// Recorded is when the recording that gives LaterID ended, if it did so under the kernel that runs here.
	Recorded time.Time
	// Compare holds a file against what the source shows of the one that ran. start is its offset in its archive, or 0.
	Compare func(file io.ReaderAt, start uint64) Likeness
}

// An Opener opens one and the same file at each call. It is safe for concurrent use.
type Opener interface {
	Open() (*diskfile.File, error)
}

// A Member is a binary that is mapped straight from an archive. It is empty for any other.
type Member struct {
	Name   string
	Offset uint64 // in the archive
}

// Inode identifies a file on this machine.
type Inode struct {
	Major, Minor uint32
	Number       uint64
	// Generation tells apart the files that have had one number. It is 0 if it is not known.
	Generation uint64
}

// Likeness is what a comparison shows of a file.
type Likeness int

const (
	// Inconclusive means that nothing contradicts the file, but little speaks for it.
	Inconclusive Likeness = iota
	// Same means that the source holds bytes of the file that ran, and they are this file's.
	Same
	// Different means that it cannot be the file that ran.
	Different
)

// A Resolver finds binaries. One that it lacks is no error, but an empty Module.
// It downloads nothing from other servers: the Module says what could be fetched.
type Resolver interface {
	Resolve(context.Context, *ModuleRef) (*Module, error)
}

// A RefError is a Resolver's refusal of a reference, as opposed to a failure to look it up.
type RefError struct{ Err error }

func (e *RefError) Error() string { return e.Err.Error() }
func (e *RefError) Unwrap() error { return e.Err }

// A Module is what is to be had of a binary. Its parts are loaded when they are
// first needed, and the function for a part that it lacks is nil.
type Module struct {
	BuildID string // the real one, where the reference has an alias
	Name    string
	Arch    *arch.Arch
	Member  Member
	// HasUnwind is false while the file to unwind with is still needed, though Table may have some rows.
	HasUnwind  bool
	HasSymbols bool
	// IsUnconfirmed says that it was found by the reference's LaterID, with nothing here to show that it ran.
	IsUnconfirmed bool
	// Warning says what is amiss with its files, and what to do about it.
	Warning string
	// Interpreter is the path of the dynamic linker that a program asks for, if that is known.
	Interpreter string
	// Layout is set if it costs less than Table, which has it too.
	Layout *table.Image

	// Table returns nil if the binary has gone.
	Table func(context.Context) (*table.Table, error)
	// Repair is set by Table if it has not checked its rows against the code; see unwind.Mapping.
	Repair func(address uint64, stated *table.Rules) *table.Rules
	// Code opens the instructions until the context ends. It returns nil if it cannot.
	Code func(context.Context) unwind.Reader
	// Symbols returns at least those of the wanted addresses, which are in
	// any order. If there are none, all are wanted. It returns nil if the binary has gone.
	Symbols func(ctx context.Context, wanted []uint64) (*Symbols, error)
	// IsRemote says that Symbols can give no more than the wanted addresses, and no Base.
	IsRemote bool
	// Sources returns at least the source files with the wanted paths. It may return nil.
	Sources func(ctx context.Context, wanted []string) (Excerpter, error)

	// FetchCode and FetchSymbols try to download the files that walking and naming lack, for the
	// next Resolve to find. They run on other goroutines, and must return when the context ends.
	FetchCode, FetchSymbols func(context.Context)

	// Close gives up its files ahead of the Resolver's own end.
	Close func()
}

// Symbols names the addresses of one binary.
type Symbols struct {
	// Lookup appends the calls in progress at an address, innermost first.
	Lookup func(found []symbol.Symbol, address uint64) []symbol.Symbol
	// Find returns the functions of each name, by address. It works only if all the symbols were wanted, and may be nil.
	Find func(ctx context.Context, names []string) (map[string][]symbol.Symbol, error)
	// Base is the address of the image's first byte.
	Base uint64
	// IsStripped says that no more than the exports have names.
	IsStripped bool
	// Missing has the build IDs of the supplementary files that were not at hand.
	Missing  []string
	Warnings []string
}

// SymbolsByAddress is for a source that has looked up the wanted addresses by itself.
type SymbolsByAddress map[uint64][]symbol.Symbol

// Lookup is that of Symbols.
func (s SymbolsByAddress) Lookup(found []symbol.Symbol, address uint64) []symbol.Symbol {
	return append(found, s[address]...)
}
