package server

import (
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc/codes"

	"github.com/unwindd/unwindd/internal/api"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/store"
)

// metrics are those of /metrics. No label has a value that a client chose.
type metrics struct {
	handler   http.Handler
	requests  *prometheus.CounterVec
	latency   *prometheus.HistogramVec
	samples   prometheus.Counter
	stops     []prometheus.Counter // by Stop
	frames    []prometheus.Counter // by Source
	locations *prometheus.CounterVec
}

func newMetrics(st *store.Store, l *load) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(prometheus.WrapRegistererWithPrefix("unwindd_", registry))
	byEnum := func(name, help, label string, values map[int32]string) []prometheus.Counter {
		vec := add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		counters := make([]prometheus.Counter, len(values))
		for number, value := range values {
			if number != 0 {
				counters[number] = vec.WithLabelValues(strings.TrimPrefix(strings.ToLower(value), label+"_"))
			}
		}
		return counters
	}
	counter := func(name, help string, value func() float64) {
		add.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, value)
	}
	gauge := func(name, help string, value func() int64) {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	counter("memory_hits_total", "Tables found in memory.", func() float64 { return float64(st.Stats().MemoryHits) })
	counter("cache_hits_total", "Tables read from Badger.", func() float64 { return float64(st.Stats().CacheHits) })
	counter("decodes_total", "Decodes of tables and symbols, and verifications.", func() float64 { return float64(st.Stats().Decodes) })
	counter("decode_seconds_total", "Time that decodes took.", func() float64 { return st.Stats().DecodeSeconds })
	gauge("decodes_running", "Decodes, indexes and verifications that run.", func() int64 { return int64(st.Stats().DecodesRunning) })
	gauge("decodes_waiting", "Those that wait for their turn.", func() int64 { return int64(st.Stats().DecodesWaiting) })
	gauge("decode_memory_bytes", "Memory set aside for those that run.", func() int64 { return st.Stats().DecodeMemoryBytes })
	gauge("uploads_to_index", "Uploads whose symbols wait to be indexed in the background.", func() int64 { return int64(st.Stats().UploadsToIndex) })
	gauge("memory_bytes", "Tables and symbols in memory.", func() int64 { return st.Stats().MemoryBytes })
	gauge("cache_bytes", "Tables and symbols in Badger.", func() int64 { return st.Stats().CacheBytes })
	gauge("originals", "Original files that are stored.", func() int64 { return st.Stats().Originals })
	gauge("originals_bytes", "Size of the original files.", func() int64 { return st.Stats().OriginalBytes })
	counter("damaged_originals_total", "Times that an original was found damaged.", func() float64 { return float64(st.Stats().DamagedOriginals) })
	gauge("disk_free_bytes", "Free space in the data folder's file system.", func() int64 { return st.Stats().DiskFreeBytes })
	gauge("bucket_down", "1 while the bucket does not answer.", func() int64 {
		if st.Stats().BucketDown {
			return 1
		}
		return 0
	})
	gauge("expand_memory_bytes", "Memory set aside for the windows of zstd and xz.", l.windowBytes.Load)
	gauge("requests_in_flight", "Requests being answered.", l.requests.Load)
	gauge("request_bytes", "Size of the requests being answered.", l.requestBytes.Load)
	gauge("streams", "Open streams of profilers.", l.streams.Load)
	return &metrics{
		handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests: add.NewCounterVec(prometheus.CounterOpts{Name: "requests_total", Help: "Requests answered."}, []string{"call", "transport", "code"}),
		latency: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "request_seconds", Help: "Time from a request's arrival to its answer.", Buckets: prometheus.ExponentialBuckets(25e-6, 4, 12),
		}, []string{"call"}),
		samples:   add.NewCounter(prometheus.CounterOpts{Name: "samples_total", Help: "Samples and threads walked."}),
		stops:     byEnum("stops_total", "Walks, by why they ended.", "stop", unwindv1.Stop_name),
		frames:    byEnum("frames_total", "Frames, by how they were found.", "source", unwindv1.Source_name),
		locations: add.NewCounterVec(prometheus.CounterOpts{Name: "otlp_locations_total", Help: "Native locations that came without a name."}, []string{"outcome"}),
	}
}

func (m *metrics) countRequest(req request, code codes.Code, took time.Duration) {
	m.requests.WithLabelValues(req.call, req.transport, code.String()).Inc()
	m.latency.WithLabelValues(req.call).Observe(took.Seconds())
}

// A tally gathers the walks of one answer, so that frames cost no atomic additions.
type tally struct {
	stops, frames [32]int
}

func (t *tally) add(frames []*unwindv1.Frame, stop unwindv1.Stop) {
	t.stops[stop]++
	for _, f := range frames {
		t.frames[f.GetSource()]++
	}
}

func (t *tally) addPacked(stacks []*unwindv1.PackedStack) {
	for _, stack := range stacks {
		t.stops[stack.GetStop()]++
		for _, source := range stack.GetSources() {
			t.frames[source&^api.ReturnAddressBit]++
		}
	}
}

func (m *metrics) countWalks(t *tally) {
	for stop, counter := range m.stops {
		if n := float64(t.stops[stop]); n > 0 && counter != nil {
			counter.Add(n)
			m.samples.Add(n)
		}
	}
	for source, counter := range m.frames {
		if n := float64(t.frames[source]); n > 0 && counter != nil {
			counter.Add(n)
		}
	}
}
