//go:build conformance && linux

package record

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"
	"google.golang.org/protobuf/proto"

	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/internal/profile/otlp"
	"github.com/unwindd/unwindd/server"
)

// startBackend answers with each code in turn, and then with the last. It passes on the requests that it accepts.
func startBackend(t *testing.T, codes ...int) (url string, accepted chan *otlp.Request) {
	accepted = make(chan *otlp.Request, 64)
	early := make(chan int, len(codes))
	for _, code := range codes {
		early <- code
	}
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code := codes[len(codes)-1]
		select {
		case code = <-early:
		default:
		}
		req := new(otlp.Request)
		body, err := gzip.NewReader(r.Body)
		if err == nil {
			wire, _ := io.ReadAll(body)
			err = proto.Unmarshal(wire, req)
		}
		if err != nil {
			t.Error(err)
		}
		if code == http.StatusOK {
			accepted <- req
		}
		w.WriteHeader(code)
	}))
	t.Cleanup(backend.Close)
	return backend.URL, accepted
}

// startForwarder returns the address of a server that has the debug file of the program in dir.
func startForwarder(t *testing.T, dir, nextHop string) string {
	hop, err := server.OpenNextHop(nextHop, nil)
	must(t, err)
	t.Cleanup(hop.Close)
	s := servertest.StartWith(t, server.Options{NextHop: hop})
	run(t, dir, unwindd, "upload", "--server", s.Addr, "whole/app.debug")
	return s.Addr
}

// checkArrival holds a request against llvm-symbolizer, and against the stacks and counts of the recording.
func checkArrival(t *testing.T, dir string, req *otlp.Request, recorded *pprof.Profile) {
	t.Helper()
	d, arrived := req.GetDictionary(), new(pprof.Profile)
	text := func(index int32) string { return d.GetStringTable()[index] }
	for _, l := range d.GetLocationTable() {
		m := d.GetMappingTable()[l.GetMappingIndex()]
		location := &pprof.Location{Address: l.GetAddress(), Mapping: &pprof.Mapping{Start: m.GetMemoryStart(), Offset: m.GetFileOffset(), File: text(m.GetFilenameStrindex())}}
		for _, line := range l.GetLines() {
			f := d.GetFunctionTable()[line.GetFunctionIndex()]
			location.Line = append(location.Line, pprof.Line{Line: line.GetLine(), Function: &pprof.Function{Name: text(f.GetNameStrindex()), Filename: text(f.GetFilenameStrindex())}})
		}
		arrived.Location = append(arrived.Location, location)
	}
	checkNames(t, arrived, filepath.Join(dir, "whole/app.full"), isInApp, 0)

	var got, want []string
	for _, resource := range req.GetResourceProfiles() {
		for _, p := range resource.GetScopeProfiles()[0].GetProfiles() {
			for _, s := range p.GetSamples() {
				sample := fmt.Sprint(text(p.GetSampleType().GetTypeStrindex()), s.GetValues())
				for _, index := range d.GetStackTable()[s.GetStackIndex()].GetLocationIndices() {
					sample += fmt.Sprintf(" %#x", arrived.Location[index].Address)
				}
				got = append(got, sample)
			}
		}
	}
	for _, s := range recorded.Sample {
		for i, kind := range recorded.SampleType {
			sample := fmt.Sprint(kind.Type, s.Value[i:i+1])
			for _, l := range s.Location {
				sample += fmt.Sprintf(" %#x", l.Address)
			}
			want = append(want, sample)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("got the samples\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestAPushedRecordingIsNamedOnItsWay(t *testing.T) {
	dir := buildStripped(t, linkings["lld"])
	backend, accepted := startBackend(t, http.StatusServiceUnavailable, http.StatusOK)
	cmd := recorder(t, dir, "--push", "grpc://"+startForwarder(t, dir, backend), "./app")
	cmd.Env = append(cmd.Env, "OTEL_SERVICE_NAME=shop")
	recorded := finish(t, cmd)
	req := <-accepted
	checkArrival(t, dir, req, recorded.Profile)
	for _, want := range []string{"process.pid", "host.name", "service.name", "shop"} {
		if resource := req.GetResourceProfiles()[0].GetResource(); !strings.Contains(resource.String(), want) {
			t.Errorf("there is no %s in %v", want, resource)
		}
	}
}

func TestOnlyAProfileThatWasNotPushedStays(t *testing.T) {
	dir := buildStripped(t, "gcc")
	kept := func() []string {
		files, err := filepath.Glob(filepath.Join(dir, "unwindd-*.pb.gz"))
		must(t, err)
		return files
	}
	backend, accepted := startBackend(t, http.StatusBadRequest, http.StatusOK)
	said := run(t, dir, unwindd, "record", "--every", "1s", "--push", backend, "sh", "-c", "for i in 1 2 3 4 5; do ./app; done")
	if len(kept()) != 1 || len(accepted) == 0 || !strings.Contains(said, "not pushed, and is in "+filepath.Base(kept()[0])) || len(readProfile(t, kept()[0]).Sample) == 0 {
		t.Fatalf("%d were pushed, and %v are kept:\n%s", len(accepted), kept(), said)
	}
	backend, _ = startBackend(t, http.StatusUnauthorized)
	cmd := command(t, dir, unwindd, "record", "--push", backend, "./app")
	if said, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 1 || len(kept()) != 2 || !strings.Contains(string(said), "401") {
		t.Errorf("%v, and %v are kept:\n%s", cmd.ProcessState, kept(), said)
	}
}
