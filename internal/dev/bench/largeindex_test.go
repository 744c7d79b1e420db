package bench

import (
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/unwindd/unwindd/client"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// largeRounds is few, since a round takes many seconds.
const largeRounds = 3

// A freshUpload is a new server that has just taken a file, and has begun to index it.
type freshUpload struct {
	serverProcess
	client  *client.Client
	buildID string
}

func uploadToNewServer(b *testing.B, program, path string) freshUpload {
	server := startProgram(b, program)
	c := server.dial(b)
	uploaded, err := c.UploadFile(b.Context(), path, client.UploadOptions{})
	must(b, err)
	return freshUpload{server, c, uploaded.Binaries[0].GetBuildId()}
}

func (u freshUpload) symbolize(b *testing.B, place *unwindv1.CodeAddress) []*unwindv1.Symbol {
	place.BuildId = u.buildID
	response, err := u.client.Symbolize(b.Context(), &unwindv1.SymbolizeRequest{Addresses: []*unwindv1.CodeAddress{place}})
	must(b, err)
	return response.GetLocations()[0].GetSymbols()
}

// functionsOf returns some from all over a file's code.
func functionsOf(b *testing.B, path string, count int) (functions []elf.Symbol) {
	file, err := elf.Open(path)
	must(b, err)
	defer file.Close()
	all, err := file.Symbols()
	must(b, err)
	all = slices.DeleteFunc(all, func(s elf.Symbol) bool { return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 })
	slices.SortFunc(all, func(x, y elf.Symbol) int { return int(x.Value - y.Value) })
	for i := range count {
		functions = append(functions, all[len(all)*(2*i+1)/(2*count)])
	}
	return functions
}

func reportMedians(b *testing.B, unit, ratioUnit string, ours, peer []float64) {
	slices.Sort(ours)
	slices.Sort(peer)
	b.ReportMetric(ours[len(ours)/2], unit)
	b.ReportMetric(peer[len(peer)/2], "peer-"+unit)
	b.ReportMetric(ours[len(ours)/2]/peer[len(peer)/2], ratioUnit)
	b.ReportMetric(0, "ns/op")
}

// Each round asks for another address as the upload ends, and both sides must find the same number of calls there.
func BenchmarkFirstAddress(b *testing.B) {
	program, path := buildProgram(b), largestDebugFile(b)
	var ours, peer []float64
	for b.Loop() {
		for _, f := range functionsOf(b, path, 5) {
			address := f.Value + f.Size/2
			server := uploadToNewServer(b, program, path)
			start := time.Now()
			found := server.symbolize(b, &unwindv1.CodeAddress{Place: &unwindv1.CodeAddress_Address{Address: address}})
			ours = append(ours, time.Since(start).Seconds())
			server.stop()

			start = time.Now()
			output, err := exec.CommandContext(b.Context(), "llvm-symbolizer-19", "--no-debuginfod", "--obj="+path, fmt.Sprintf("%#x", address)).Output()
			peer = append(peer, time.Since(start).Seconds())
			must(b, err)
			if strings.Count(string(output), "\n") != 2*len(found)+1 {
				b.Fatalf("at %#x are %v, but the peer finds\n%s", address, found, output)
			}
		}
	}
	reportMedians(b, "s", "x-its-time", ours, peer)
}

// Ours runs from the end of the upload until a function is found by its name, which needs the whole
// index, saved. Memory is each process's peak: anonymous, and resident with the pages of mapped files.
func BenchmarkWholeIndex(b *testing.B) {
	program, path := buildProgram(b), largestDebugFile(b)
	name := functionsOf(b, path, 1)[0].Name
	var seconds, anonymous, resident [2][]float64
	measure := func(side int, p serverProcess, work func(), end func() *os.ProcessState) {
		ctx, stop := context.WithCancel(b.Context())
		peak := make(chan float64)
		go func() {
			mebibytes, _ := p.peakMiB(ctx) // The peer's end is no failure.
			peak <- mebibytes
		}()
		start := time.Now()
		work()
		seconds[side] = append(seconds[side], time.Since(start).Seconds())
		stop()
		anonymous[side] = append(anonymous[side], <-peak)
		usage, _ := end().SysUsage().(*syscall.Rusage)
		resident[side] = append(resident[side], float64(usage.Maxrss)/1024)
	}
	for b.Loop() {
		for range largeRounds {
			server := uploadToNewServer(b, program, path)
			measure(0, server.serverProcess, func() {
				if len(server.symbolize(b, &unwindv1.CodeAddress{Place: &unwindv1.CodeAddress_Symbol{Symbol: name}})) == 0 {
					b.Fatalf("%s is not found", name)
				}
			}, server.stop)

			peer := exec.CommandContext(b.Context(), "llvm-gsymutil-19", "--quiet", "--convert", path, "-o", filepath.Join(b.TempDir(), "gsym"))
			must(b, peer.Start())
			measure(1, serverProcess{pid: peer.Process.Pid}, func() { must(b, peer.Wait()) }, func() *os.ProcessState { return peer.ProcessState })
		}
	}
	reportMedians(b, "s", "x-its-time", seconds[0], seconds[1])
	reportMedians(b, "anonymous-MiB", "x-its-anonymous", anonymous[0], anonymous[1])
	reportMedians(b, "resident-MiB", "x-its-resident", resident[0], resident[1])
}
