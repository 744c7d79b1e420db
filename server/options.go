package server

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net/url"
	"os"
	"time"

	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/objfile/unpack"
)

// Options adjust a Server. The zero value gives the defaults.
type Options struct {
	// Tokens, unless nil, are required of every call but the health checks.
	Tokens *Tokens
	// AllowAnonymous lets a server without tokens answer on loopback under any
	// host name, as behind a proxy. Otherwise it takes that for DNS rebinding.
	AllowAnonymous bool
	// TLS, unless nil, is required of every connection.
	TLS *tls.Config

	// MaxUploadBytes bounds an uploaded file or capture, after decompression. The default is 8 GiB.
	MaxUploadBytes int64
	// MaxMemory is what the process may take. It gives the defaults below, and requests are
	// refused when the heap comes close to it. The default is the cgroup's limit, or else half of the machine.
	MaxMemory int64
	// MaxRequestBytes bounds a JSON body or a gRPC message, after decompression.
	// The default is 256 MiB, or RequestMemory if that is less.
	MaxRequestBytes int
	// MaxAnswerBytes bounds an answer to Unwind or Symbolize, as protobuf. The
	// default is MaxRequestBytes if that is set, and otherwise 1 GiB.
	MaxAnswerBytes int
	// RequestMemory bounds the sum of the requests being answered, which take about three
	// times their size. The default is a twelfth of MaxMemory, and it is never below MaxRequestBytes.
	RequestMemory int64
	// ExpandMemory bounds the windows of zstd and xz, for request bodies, uploads and captures. Each counts
	// as 128 MiB, or as half of this if that is less. The default is an eighth of MaxMemory, and at least 128 MiB.
	ExpandMemory int64
	// MaxSamples bounds the samples of a request, and likewise its memory regions,
	// addresses or build IDs. The default is 500,000.
	MaxSamples int
	// MaxMappings bounds the mappings of a request. The default is 500,000.
	MaxMappings int
	// MaxInFlight bounds the requests in progress. The default is 4,096.
	MaxInFlight int
	// MaxStreams bounds the profilers' streams, which do not count as requests. The default is 10,000.
	MaxStreams int
	// ClientTimeout is how long a client may take to send or to read its next
	// 64 KiB, or a whole gRPC message. The default is a minute.
	ClientTimeout time.Duration

	// SpoolDir holds captures and large answers for a while, in files without names.
	// They leave the store's reserve free there. The default is the system's temporary folder.
	SpoolDir string
	// Debuginfod lists servers to ask, in order, for the binaries and the debug
	// files that a query needs and the store lacks. By default none is asked.
	Debuginfod []*url.URL
	// SymbolServers are asked after those, at the paths of Breakpad, Microsoft and SSQP.
	SymbolServers []*url.URL
	// DebuginfodTimeout bounds a request's wait for all its downloads, and each download. The default is 90 s.
	DebuginfodTimeout time.Duration
	// Reports, from OpenReports, gets the reports of the crashes that are sent. Without it they are refused.
	Reports Reports
	// NextHop, from OpenNextHop, gets the OTLP profiles that are sent, with their names. Without it they are refused.
	NextHop *NextHop
	// Logger receives the failures that are not the client's fault and, at the
	// debug level, every request. The default is slog's.
	Logger *slog.Logger
}

// WithDefaults returns o with the default in place of each zero value.
func (o Options) WithDefaults() Options {
	o.MaxUploadBytes = cmp.Or(o.MaxUploadBytes, 8<<30)
	o.MaxMemory = cmp.Or(o.MaxMemory, capacity.Memory())
	o.MaxAnswerBytes = cmp.Or(o.MaxAnswerBytes, o.MaxRequestBytes, 1<<30)
	o.RequestMemory = max(cmp.Or(o.RequestMemory, o.MaxMemory/12), int64(o.MaxRequestBytes))
	o.MaxRequestBytes = cmp.Or(o.MaxRequestBytes, int(min(256<<20, o.RequestMemory)))
	o.ExpandMemory = cmp.Or(o.ExpandMemory, max(o.MaxMemory/8, unpack.MaxWindow))
	o.SpoolDir = cmp.Or(o.SpoolDir, os.TempDir())
	o.MaxSamples = cmp.Or(o.MaxSamples, 500_000)
	o.MaxMappings = cmp.Or(o.MaxMappings, 500_000)
	o.MaxInFlight = cmp.Or(o.MaxInFlight, 4096)
	o.MaxStreams = cmp.Or(o.MaxStreams, 10_000)
	o.ClientTimeout = cmp.Or(o.ClientTimeout, time.Minute)
	o.DebuginfodTimeout = cmp.Or(o.DebuginfodTimeout, 90*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o
}

// receiveWindow is what a client may send on one HTTP/2 stream before it is read. Sample batches and uploads
// are large, and the default windows are small. Every call can fill its window unasked, so a small server has small ones.
func (o *Options) receiveWindow() int {
	return int(min(max(o.MaxMemory/2048, 256<<10), 4<<20))
}
