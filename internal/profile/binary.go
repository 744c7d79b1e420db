package profile

import (
	"cmp"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/unwindd/unwindd/internal/capture"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/procfs"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/unwind"
)

const (
	vdsoPath   = "[vdso]"
	kernelPath = "[kernel.kallsyms]"
)

// binaries turns what a recording says of its mappings into the engine's binaries.
type binaries struct {
	*Options
	tracer        *engine.Tracer
	byKey         map[binaryKey]*engine.Binary
	recorded      map[*engine.Binary][]unwind.FileMapping // the first mapping of each part of a file
	all           []*engine.Binary                        // in the order of their first mappings
	host, release string                                  // of this machine
	// firstTime stands in for the time of what was mapped before the recording began, which has none.
	firstTime atomic.Uint64
	lastJITs  map[uint32]*jit // by PID
	started   uint64          // the time at which a live recording did
	round     uint64          // counts the batches of records, since a JIT's files may have grown with each
	clock     *clock          // nil until the first mapping
	// mappedLately has those that a process has had since the last sweep. It is nil if there are no sweeps.
	mappedLately map[*engine.Binary]bool
	// wrongIDs has the paths' IDs that an earlier reading has found to be of other builds than ran.
	wrongIDs map[string]bool

	kernel     *engine.Binary
	kernelText perfdata.Mapping // Its Path ends with a symbol, and its FileOffset is that symbol's address.
	running    runningKernel
	// askKernel names an address of the running kernel. It is nil without eBPF.
	askKernel func(address uint64) (string, error)
	// ownKallsyms is nil until the kernel is mapped.
	ownKallsyms func() (symbols []kernelSymbol, anchorAddress uint64)
}

type binaryKey struct {
	path, buildID string
	inode         engine.Inode  // tells apart the files that have been at one path
	archiveOffset uint64        // tells apart the libraries in one archive
	held          engine.Opener // takes the place of inode
}

func newBinaries(tracer *engine.Tracer, opts *Options) *binaries {
	bs := &binaries{Options: opts, tracer: tracer, byKey: map[binaryKey]*engine.Binary{}, lastJITs: map[uint32]*jit{}}
	bs.recorded = map[*engine.Binary][]unwind.FileMapping{}
	bs.kernel = engine.Provided(engine.ModuleRef{Path: kernelPath}, &engine.Module{})
	if opts.IsForeign {
		return bs
	}
	// If these are unknown, the recording counts as another machine's.
	bs.host, _ = os.Hostname()
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	bs.release = strings.TrimSpace(string(release))
	return bs
}

// withKernel lists all the binaries, the kernel last.
func (bs *binaries) withKernel() []*engine.Binary { return append(slices.Clip(bs.all), bs.kernel) }

// remove forgets binaries that no process maps and no stack refers to.
func (bs *binaries) remove(gone map[*engine.Binary]bool) {
	bs.tracer.Remove(gone)
	bs.all = slices.DeleteFunc(bs.all, func(b *engine.Binary) bool { return gone[b] })
	maps.DeleteFunc(bs.byKey, func(_ binaryKey, b *engine.Binary) bool { return gone[b] })
	maps.DeleteFunc(bs.recorded, func(b *engine.Binary, _ []unwind.FileMapping) bool { return gone[b] })
	maps.DeleteFunc(bs.lastJITs, func(_ uint32, j *jit) bool { return gone[j.binary] })
}

func (bs *binaries) addKernel(info *perfdata.Info, m *perfdata.Mapping) {
	if strings.HasPrefix(m.Path, kernelPath) {
		bs.kernelText = *m
		bs.kernel.Ref.BuildID = cmp.Or(m.BuildID, info.BuildIDs[kernelPath])
		bs.prefetchKallsyms(info)
	}
}

// isLocal reports whether a recording may be from this machine. One that has lost its end no longer says.
func (bs *binaries) isLocal(info *perfdata.Info) bool {
	return !bs.IsForeign && (info.Host == "" || info.Host == bs.host)
}

func (bs *binaries) clockOf(info *perfdata.Info) *clock {
	if bs.clock == nil {
		bs.clock = newClock(info, bs.Written)
	}
	return bs.clock
}

// isJIT reports whether a mapping is code that has no file.
func isJIT(info *perfdata.Info, m *perfdata.Mapping) bool {
	return m.Path != vdsoPath && m.BuildID == "" && info.BuildIDs[m.Path] == "" && m.IsAnonymous()
}

// mappedFile returns a process's mapping as the tracer takes it.
func (bs *binaries) mappedFile(info *perfdata.Info, r *perfdata.Record) (unwind.Mapping, *engine.Binary) {
	from := r.Mapping
	m := unwind.Mapping{Start: from.Start, End: from.End, Placement: unwind.ByFileOffset, FileOffset: from.FileOffset}
	key := binaryKey{path: from.Path, buildID: from.BuildID, held: from.Held}
	if from.Held == nil {
		key.inode = inodeOf(from)
	}
	if captured(from).IsInArchive() {
		key.archiveOffset = from.FileOffset
	}
	if from.Path == vdsoPath {
		m.FileOffset = 0
		if is32Bit := from.End <= 1<<32; is32Bit {
			key.path = "[vdso32]"
		}
		key.buildID = cmp.Or(from.BuildID, info.BuildIDs[key.path]) // It cannot be replaced.
	}
	if bs.byKey[key] == nil {
		bs.byKey[key] = bs.tracer.Add(bs.refOf(info, r, key))
		bs.all = append(bs.all, bs.byKey[key])
	}
	b := bs.byKey[key]
	if bs.mappedLately != nil {
		bs.mappedLately[b] = true
	}
	bs.noteExtent(b, unwind.FileMapping{Start: m.Start, End: m.End, Offset: m.FileOffset})
	return m, b
}

func (bs *binaries) noteExtent(b *engine.Binary, m unwind.FileMapping) {
	const most = 16 // A binary has one or two.
	isSamePart := func(other unwind.FileMapping) bool {
		return other.Offset == m.Offset && other.End-other.Start == m.End-m.Start
	}
	if known := bs.recorded[b]; len(known) < most && !slices.ContainsFunc(known, isSamePart) {
		// Later ones come first: a loader that maps the whole file at once then maps each segment over that.
		bs.recorded[b] = slices.Insert(known, 0, m)
	}
}

func inodeOf(m *perfdata.Mapping) engine.Inode {
	return engine.Inode{Major: m.Major, Minor: m.Minor, Number: m.Inode, Generation: m.Generation}
}

func (bs *binaries) refOf(info *perfdata.Info, r *perfdata.Record, key binaryKey) engine.ModuleRef {
	ref := engine.ModuleRef{BuildID: key.buildID, ArchiveOffset: key.archiveOffset, Held: key.held, Compare: capture.CompareWith(captured(r.Mapping))}
	ref.Path, ref.IsDeleted = strings.CutSuffix(key.path, procfs.DeletedSuffix)
	if key.buildID == "" {
		mapping := r.Mapping
		ref.LaterID = info.BuildIDs[key.path]
		ref.IsLastAtPath = func() bool { return info.IsLastAtItsPath(mapping) }
	}
	if bs.wrongIDs[ref.LaterID] {
		ref.WrongID, ref.LaterID = ref.LaterID, ""
	}
	// Away from the recording's machine, the recording itself is all that can speak against that ID.
	if bs.IsForeign && ref.LaterID != "" && ref.IsLastAtPath() {
		ref.BuildID = ref.LaterID
	}
	if ref.Path == vdsoPath && !bs.IsForeign && (ref.BuildID != "" || info.Release == bs.release) {
		ref.Content = ownVDSO()
	}
	if !bs.isLocal(info) {
		return ref
	}
	clock, mapped := bs.clockOf(info), r.Time
	ref.PID, ref.Address = int(r.PID), r.Mapping.Start
	ref.IsTooLate = func(changed time.Time) bool { return clock.isAfter(changed, cmp.Or(mapped, bs.firstTime.Load())) }
	if r.Mapping.Inode != 0 {
		ref.Inode = new(inodeOf(r.Mapping))
	}
	if info.Release == "" || info.Release == bs.release {
		ref.Recorded = bs.Written
	}
	return ref
}

func captured(m *perfdata.Mapping) procfs.Mapping {
	return procfs.Mapping{Start: m.Start, End: m.End, FileOffset: m.FileOffset, Path: strings.TrimSuffix(m.Path, procfs.DeletedSuffix)}
}

// ownVDSO returns nil if this process has none.
func ownVDSO() []byte {
	file, err := procfs.OwnVDSO()
	if err != nil {
		return nil
	}
	content, _ := io.ReadAll(file) // It is in memory.
	return content
}

// pathOf returns a binary's path as the recording has it.
func pathOf(b *engine.Binary) string {
	if b.Ref.IsDeleted {
		return b.Path() + procfs.DeletedSuffix
	}
	return b.Path()
}
