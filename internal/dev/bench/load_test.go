package bench

import (
	"bufio"
	"bytes"
	"context"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// largestDebugFile is that of Ceph's storage daemon: 230 MB, which expand to about 1 GB.
func largestDebugFile(b *testing.B) string {
	paths, err := filepath.Glob(filepath.Join(fixture.Debian(b, "bookworm", "ceph-osd-dbg"), "usr/lib/debug/.build-id/*/*.debug"))
	must(b, err)
	size := func(path string) int64 {
		info, err := os.Stat(path)
		must(b, err)
		return info.Size()
	}
	return slices.MaxFunc(paths, func(x, y string) int { return int(size(x) - size(y)) })
}

// A serverProcess is the real program, so that its memory and its scheduling are its own.
type serverProcess struct {
	address string
	pid     int
	stop    func() *os.ProcessState
}

func buildProgram(b *testing.B) string {
	program := filepath.Join(b.TempDir(), "unwindd")
	runIn(b, "../../..", "go", "build", "-o", program, "./cmd/unwindd")
	return program
}

func startProcess(b *testing.B, flags ...string) serverProcess {
	return startProgram(b, buildProgram(b), flags...)
}

func startProgram(b *testing.B, program string, flags ...string) serverProcess {
	dir := b.TempDir()
	cmd := exec.CommandContext(b.Context(), program, append([]string{"serve", "--listen", "127.0.0.1:0", "--data", filepath.Join(dir, "data"), "--log-format", "json"}, flags...)...)
	log, err := cmd.StderrPipe()
	must(b, err)
	must(b, cmd.Start())
	stop := func() *os.ProcessState {
		_, _ = cmd.Process.Kill(), cmd.Wait() // It may have been stopped before.
		return cmd.ProcessState
	}
	b.Cleanup(func() { stop() })
	lines := bufio.NewReader(log)
	var entry struct{ Address string }
	for entry.Address == "" {
		line, err := lines.ReadBytes('\n')
		must(b, err)
		must(b, json.Unmarshal(line, &entry))
	}
	go func() { _, _ = io.Copy(io.Discard, lines) }()
	return serverProcess{entry.Address, cmd.Process.Pid, stop}
}

func (p serverProcess) dial(b *testing.B) *client.Client {
	c, err := client.New(p.address)
	must(b, err)
	b.Cleanup(func() { c.Close() })
	return c
}

var anonymousMemory = regexp.MustCompile(`RssAnon:\s+(\d+) kB`)

// peakMiB samples the process's anonymous memory until ctx ends.
func (p serverProcess) peakMiB(ctx context.Context) (peak float64, _ error) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
		found := anonymousMemory.FindSubmatch(text)
		if found == nil {
			return peak, fmt.Errorf("the server has ended: %w", err)
		}
		kibibytes, _ := strconv.ParseFloat(string(found[1]), 64)
		peak = max(peak, kibibytes/1024)
	}
	return peak, nil
}

// addressesIn returns a request for addresses from all over a file's code.
func addressesIn(b *testing.B, path, id string, count int) *unwindv1.SymbolizeRequest {
	file, err := elf.Open(path)
	must(b, err)
	defer file.Close()
	text, random, req := file.Section(".text"), rand.New(rand.NewPCG(1, 2)), &unwindv1.SymbolizeRequest{}
	for range count {
		req.Addresses = append(req.Addresses, &unwindv1.CodeAddress{BuildId: id, Place: &unwindv1.CodeAddress_Address{Address: text.Addr + random.Uint64N(text.Size)}})
	}
	return req
}

// A symbolizer sends one request again and again. Anything but the whole answer or a 429 is an error.
type symbolizer func(context.Context) (isAnswered bool, _ error)

func overGRPC(c *client.Client, req *unwindv1.SymbolizeRequest) symbolizer {
	return func(ctx context.Context) (bool, error) {
		resp, err := c.Symbolize(ctx, req)
		if s := status.Convert(err); s.Code() == codes.ResourceExhausted && len(s.Details()) > 0 {
			return false, nil
		}
		if err == nil && len(resp.GetLocations()) != len(req.GetAddresses()) {
			err = fmt.Errorf("the answer has %d locations", len(resp.GetLocations()))
		}
		return true, err
	}
}

func overREST(b *testing.B, address string, req *unwindv1.SymbolizeRequest) symbolizer {
	body, err := protojson.Marshal(req)
	must(b, err)
	return func(ctx context.Context) (bool, error) {
		post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/v1/symbolize", bytes.NewReader(body))
		if err != nil {
			return false, err
		}
		resp, err := http.DefaultClient.Do(post)
		if err != nil {
			return false, err
		}
		defer resp.Body.Close()
		_, err = io.Copy(io.Discard, resp.Body)
		if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusTooManyRequests {
			err = fmt.Errorf("symbolize: %s", resp.Status)
		}
		return resp.StatusCode == http.StatusOK, err
	}
}

// medianStep asks for a step every 2 ms until ctx ends.
func medianStep(ctx context.Context, c *client.Client, req *unwindv1.StepRequest) (time.Duration, error) {
	var times []time.Duration
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		start := time.Now()
		if _, err := c.Step(context.WithoutCancel(ctx), req); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

// A server with 1 GiB takes Chromium and a huge debug file at once. Meanwhile eight clients ask for 100,000
// names at a time: in libc during the uploads, and then in the debug file. The peer of its steps is the same server when idle.
func BenchmarkUnderLoad(b *testing.B) {
	const limitMiB, clients, addresses = 1024, 8, 100_000
	// Or else the steps would be waiting for the other clients in this process.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4 * clients))
	chromium, huge, libc := installed(b, "/usr/lib/chromium/chromium", "chromium"), largestDebugFile(b), libcDebugFile(b)
	for b.Loop() {
		server := startProcess(b, "--max-memory", fmt.Sprint(limitMiB, "MiB"))
		upload := func(path string) (string, error) {
			result, err := server.dial(b).UploadFile(b.Context(), path, client.UploadOptions{})
			if err != nil {
				return "", err
			}
			return result.Binaries[0].GetBuildId(), nil
		}
		libcID, err := upload(libc)
		must(b, err)
		llvmID, err := upload(libLLVM(b))
		must(b, err)
		small, stepper := addressesIn(b, libc, libcID, addresses), server.dial(b)
		_, err = stepper.Symbolize(b.Context(), small)
		must(b, err)
		step := &unwindv1.StepRequest{
			BuildId: llvmID, Pc: new(addressesIn(b, libLLVM(b), "", 1).GetAddresses()[0].GetAddress()), Registers: map[string]uint64{"sp": 0x7000, "fp": 0x7100},
		}
		quiet, cancel := context.WithTimeout(b.Context(), 3*time.Second)
		idle, err := medianStep(quiet, stepper, step)
		cancel()
		must(b, err)

		var watchers errgroup.Group
		var loaded time.Duration
		var peak float64
		running, finish := context.WithCancel(b.Context())
		watchers.Go(func() (err error) { loaded, err = medianStep(running, stepper, step); return err })
		watchers.Go(func() (err error) { peak, err = server.peakMiB(running); return err })

		var answered, refused atomic.Int64
		// Each client goes on until it has had an answer and stop has ended.
		symbolize := func(req *unwindv1.SymbolizeRequest, stop context.Context) *errgroup.Group {
			var group errgroup.Group
			for i := range clients {
				send := overGRPC(server.dial(b), req)
				if i%2 == 1 {
					send = overREST(b, server.address, req)
				}
				group.Go(func() error {
					for {
						isAnswered, err := send(running)
						if err != nil {
							return err
						}
						if !isAnswered {
							refused.Add(1)
							time.Sleep(time.Second) // as Retry-After asks
						} else if answered.Add(1); stop.Err() != nil {
							return nil
						}
					}
				})
			}
			return &group
		}
		uploads, uploading := errgroup.WithContext(running)
		var hugeID string
		uploads.Go(func() (err error) { _, err = upload(chromium); return err })
		uploads.Go(func() (err error) { hugeID, err = upload(huge); return err })
		during := symbolize(small, uploading)
		must(b, uploads.Wait())
		must(b, during.Wait())
		must(b, symbolize(addressesIn(b, huge, hugeID, addresses), uploading).Wait())
		finish()
		must(b, watchers.Wait())

		b.ReportMetric(peak, "peak-MiB")
		b.ReportMetric(float64(answered.Load()), "answers")
		b.ReportMetric(float64(refused.Load()), "429s")
		b.ReportMetric(float64(idle.Microseconds()), "idle-µs/step")
		b.ReportMetric(loaded.Seconds()/idle.Seconds(), "x-idle-step")
		if peak > limitMiB {
			b.Errorf("the server took %.0f MiB", peak)
		}
	}
}
