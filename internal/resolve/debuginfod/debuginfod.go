// Package debuginfod fetches files from servers that speak elfutils' debuginfod
// protocol, and from symbol servers: once however many ask, and not again soon after a miss.
//
// The next server is asked as soon as one has failed or has sent nothing for 2 s, and the first whole file
// wins. From the third failure in a row, a file is asked for after a pause that doubles up to 10 minutes. A Via
// header ends a circle of servers that point at each other.
package debuginfod

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/unwindd/unwindd/internal/resolve/symbolserver"
)

// Artifact is a kind of file, by its name in the protocol.
type Artifact string

// The artifacts that are whole files of a build.
const (
	Executable Artifact = "executable"
	Debuginfo  Artifact = "debuginfo"
)

const (
	maxDownloads = 16
	maxPending   = 1024
	// longestHeadStart is how long a server may send nothing before the next one is asked too.
	longestHeadStart = 2 * time.Second
)

// ErrUnusable is for Keep to wrap when the fault is the file's, so that another download would end the same way.
var ErrUnusable = errors.New("the file cannot be used")

// Options configure a Fetcher. All are required, but for one of the lists of servers.
type Options struct {
	// Servers speak debuginfod. They are asked in order, and then SymbolServers are.
	Servers, SymbolServers []*url.URL
	Timeout                time.Duration // for one file from one server
	MaxBytes               int64
	Logger                 *slog.Logger
	// Keep checks a download and stores it. It must not hold the content in memory.
	Keep func(context.Context, Download) error
}

// A Download is a file as it arrives.
type Download struct {
	ID       string
	Artifact Artifact
	Name     string // on the server
	Content  io.Reader
}

// A Fetcher is safe for concurrent use.
type Fetcher struct {
	opts      Options
	life      context.Context
	via       string // marks this fetcher's requests
	downloads *semaphore.Weighted
	history   *history

	mu      sync.Mutex
	pending map[key]chan struct{}
}

type key struct {
	symbolserver.Binary
	artifact Artifact
}

// withoutNames is all that a debuginfod server is told, and all that matters once a file is kept.
func (k key) withoutNames() key { return key{symbolserver.Binary{ID: k.ID}, k.artifact} }

// keyOf copies the texts, which may point into a request's buffer.
func (f *Fetcher) keyOf(b symbolserver.Binary, artifact Artifact) key {
	if len(f.opts.SymbolServers) == 0 {
		b = symbolserver.Binary{ID: b.ID, OS: cmp.Or(b.OS, "linux")}
	}
	b.ID, b.Name, b.DebugName = strings.Clone(b.ID), strings.Clone(b.Name), strings.Clone(b.DebugName)
	return key{b, artifact}
}

// addresses returns where a server may have a file, the best first.
func (f *Fetcher) addresses(server *url.URL, k key) (addresses []*url.URL) {
	if slices.Contains(f.opts.Servers, server) {
		if len(k.ID)%2 != 0 || k.OS != "" && k.OS != "linux" {
			return nil
		}
		return []*url.URL{server.JoinPath("buildid", k.ID, string(k.artifact))}
	}
	kinds := []symbolserver.Kind{symbolserver.Executable}
	if k.artifact == Debuginfo {
		kinds = []symbolserver.Kind{symbolserver.DWARF, symbolserver.PDB, symbolserver.Breakpad}
	}
	for _, kind := range kinds {
		for _, path := range k.Paths(kind) {
			addresses = append(addresses, server.JoinPath(path[:]...))
		}
	}
	return addresses
}

// worthAsking returns the servers that could have a file, and have not lately failed to give it.
func (f *Fetcher) worthAsking(k key) []*url.URL {
	servers := append(f.history.worthAsking(f.opts.Servers, k.withoutNames()), f.history.worthAsking(f.opts.SymbolServers, k)...)
	return slices.DeleteFunc(servers, func(server *url.URL) bool { return len(f.addresses(server, k)) == 0 })
}

// New returns a fetcher whose downloads stop when life ends.
func New(life context.Context, opts Options) *Fetcher {
	return &Fetcher{
		opts: opts, life: life, via: "1.1 unwindd-" + rand.Text(),
		downloads: semaphore.NewWeighted(maxDownloads),
		history:   newHistory(),
		pending:   map[key]chan struct{}{},
	}
}

// Wait returns once the downloads have stopped. Call it after the fetcher's life has ended.
func (f *Fetcher) Wait() {
	f.mu.Lock()
	pending := slices.Collect(maps.Values(f.pending))
	f.mu.Unlock()
	for _, done := range pending {
		<-done
	}
}

// Forget lets a build ID be fetched again at once.
func (f *Fetcher) Forget(id string) { f.history.forget(id) }

// IsFutile reports whether Fetch would fail without asking any server.
func (f *Fetcher) IsFutile(b symbolserver.Binary, artifact Artifact) bool {
	k := f.keyOf(b, artifact)
	return !f.history.isKept(k) && len(f.worthAsking(k)) == 0
}

// Fetch reports whether a file has been kept, now or lately. If ctx ends first, the
// download goes on. via is the Via header of the request
// that is being answered: in a ring of servers, it stops the second lap.
func (f *Fetcher) Fetch(ctx context.Context, b symbolserver.Binary, artifact Artifact, via string) bool {
	if hasEnded(ctx) || strings.Contains(via, f.via) {
		return false
	}
	k := f.keyOf(b, artifact)
	if done := f.start(k, strings.TrimPrefix(via+", "+f.via, ", ")); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	return f.history.isKept(k)
}

// hasEnded reads the clock too: a download's timeout can fire just before the earlier deadline of its request.
func hasEnded(ctx context.Context) bool {
	deadline, hasDeadline := ctx.Deadline()
	return ctx.Err() != nil || hasDeadline && time.Now().After(deadline)
}

// start returns a channel that is closed when the fetch is over, or nil if there is none.
func (f *Fetcher) start(k key, via string) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if done, ok := f.pending[k]; ok {
		return done
	}
	if f.history.isKept(k) || len(f.worthAsking(k)) == 0 || len(f.pending) >= maxPending || f.life.Err() != nil {
		return nil
	}
	done := make(chan struct{})
	f.pending[k] = done
	go func() {
		f.fetch(k, via)
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.pending, k)
		close(done)
	}()
	return done
}

// fetch asks the servers in order. It turns to the next as soon as one has failed or has
// fallen silent, so that a stalled server does not use up the time of those after it.
func (f *Fetcher) fetch(k key, via string) {
	// Whoever asked for the file has stopped waiting by then.
	queued, cancel := context.WithTimeout(f.life, f.opts.Timeout)
	defer cancel()
	if f.downloads.Acquire(queued, 1) != nil {
		return
	}
	defer f.downloads.Release(1)

	ctx, stop := context.WithCancel(f.life)
	defer stop()
	var queries sync.WaitGroup
	for _, server := range f.worthAsking(k) {
		turn, endTurn := context.WithCancel(ctx)
		q := &query{Fetcher: f, server: server, key: k, addresses: f.addresses(server, k), via: via}
		if slices.Contains(f.opts.Servers, server) {
			q.key = k.withoutNames()
		}
		q.silence = time.AfterFunc(f.headStart(), endTurn)
		queries.Go(func() {
			defer endTurn()
			defer q.silence.Stop()
			if q.run(ctx) {
				stop()
			}
		})
		<-turn.Done()
		if ctx.Err() != nil {
			break
		}
	}
	queries.Wait()
}

func (f *Fetcher) headStart() time.Duration {
	return min(longestHeadStart, f.opts.Timeout/time.Duration(2*(len(f.opts.Servers)+len(f.opts.SymbolServers))))
}
