package profile

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/resolve/local"
	"github.com/unwindd/unwindd/internal/symbol"
)

// This file reads symbols that are lines of text. The kernel's are here, and a JIT's in jit.go.

// textModule is a module whose only part is names. The function fills them in for sorted addresses.
func textModule(read func(wanted []uint64, names engine.SymbolsByAddress) error) *engine.Module {
	return &engine.Module{Symbols: func(_ context.Context, wanted []uint64) (*engine.Symbols, error) {
		names := engine.SymbolsByAddress{}
		symbols := &engine.Symbols{Lookup: names.Lookup}
		slices.Sort(wanted)
		if err := read(wanted, names); err != nil {
			symbols.Warnings = []string{err.Error()}
		}
		return symbols, nil
	}}
}

func named(name string) []symbol.Symbol { return []symbol.Symbol{{Function: name, RawName: name}} }

// between returns those of the sorted addresses that are in a range.
func between(sorted []uint64, start, size uint64) []uint64 {
	first, _ := slices.BinarySearch(sorted, start)
	sorted = sorted[first:]
	return sorted[:sort.Search(len(sorted), func(i int) bool { return sorted[i]-start >= size })]
}

func cutField(text string) (field, rest string) {
	text = strings.TrimSpace(text)
	if at := strings.IndexAny(text, " \t"); at >= 0 {
		return text[:at], strings.TrimSpace(text[at:])
	}
	return text, ""
}

func parseHex(text string) (uint64, error) {
	return strconv.ParseUint(strings.TrimPrefix(strings.ToLower(text), "0x"), 16, 64)
}

func (bs *binaries) kernelModule(info *perfdata.Info) *engine.Module {
	return textModule(func(wanted []uint64, names engine.SymbolsByAddress) error {
		if bs.IsForeign {
			return errors.New("a recording does not hold the kernel's symbols: run 'unwindd perf' on its machine")
		}
		if bs.askKernel != nil {
			if err := nameEach(bs.askKernel, wanted, names); !errors.Is(err, errAmbiguousName) {
				return err
			}
		}
		if info.IsLive {
			return bs.running.name(wanted, names)
		}
		return bs.nameFromKallsyms(info, wanted, names)
	})
}

var errAmbiguousName = errors.New("the kernel's own names do not tell 32-bit system calls from the others")

// nameEach asks the kernel. Of the aliases of a system call without arguments, it gives the 32-bit one.
func nameEach(ask func(address uint64) (string, error), wanted []uint64, names engine.SymbolsByAddress) error {
	for _, address := range wanted {
		name, err := ask(address)
		if err != nil {
			return err
		}
		if strings.Contains(name, "_syscall_32") || strings.Contains(name, "int80") {
			clear(names)
			return errAmbiguousName
		}
		if name != "" {
			names[address] = kernelName(strings.Replace(name, "__ia32_sys_", "__x64_sys_", 1))
		}
	}
	return nil
}

// kernelName drops the prefix of the aliases that the kernel's start-up code calls functions by.
func kernelName(name string) []symbol.Symbol { return named(strings.TrimPrefix(name, "__pi_")) }

func (bs *binaries) isOfThisKernel(info *perfdata.Info) bool {
	return bs.ownKallsyms != nil && info.Release == bs.release && info.Host == bs.host
}

// prefetchKallsyms reads the running kernel's list beside the walks, since the kernel is slow to write it.
func (bs *binaries) prefetchKallsyms(info *perfdata.Info) {
	if bs.IsForeign || bs.ownKallsyms != nil {
		return
	}
	anchor := strings.TrimPrefix(bs.kernelText.Path, kernelPath)
	bs.ownKallsyms = sync.OnceValues(func() ([]kernelSymbol, uint64) { return readKallsymsFile("/proc/kallsyms", anchor) })
	if bs.Format != PCs && bs.isOfThisKernel(info) {
		go bs.ownKallsyms()
	}
}

// nameFromKallsyms uses the running kernel's list if it is the recorded kernel,
// at the same address, and otherwise the copy in perf's cache.
func (bs *binaries) nameFromKallsyms(info *perfdata.Info, wanted []uint64, names engine.SymbolsByAddress) error {
	anchor := strings.TrimPrefix(bs.kernelText.Path, kernelPath)
	if bs.isOfThisKernel(info) {
		if symbols, at := bs.ownKallsyms(); at != 0 && at == bs.kernelText.FileOffset {
			nameFromKernelSymbols(symbols, 0, wanted, names)
			return nil
		}
	}
	if entry := local.ByBuildID(bs.Cache, bs.kernel.Ref.BuildID); entry != "" {
		if symbols, at := readKallsymsFile(filepath.Join(entry, "kallsyms"), anchor); at != 0 && bs.kernelText.FileOffset != 0 {
			slide := bs.kernelText.FileOffset - at
			if slide != 0 { // the list is from another boot, when the modules were elsewhere
				wanted = between(wanted, bs.kernelText.Start, bs.kernelText.End-bs.kernelText.Start)
			}
			nameFromKernelSymbols(symbols, slide, wanted, names)
			return nil
		}
	}
	if info.Damage != nil && info.Release == "" && bs.kernel.Ref.BuildID == "" {
		return errors.New("the recording has lost its end, which says what kernel it is from")
	}
	return fmt.Errorf("the recorded kernel's symbols cannot be read: run this on that machine, as root, or bring its %s", cmp.Or(bs.Cache, "build-ID cache"))
}

// runningKernel keeps the kernel's list from one profile to the next, since reading it takes a tenth of a second.
type runningKernel struct {
	symbols []kernelSymbol
	modules string // their names and addresses when the list was read
}

func (k *runningKernel) name(wanted []uint64, names engine.SymbolsByAddress) error {
	modules := loadedModules()
	if k.symbols == nil || modules != k.modules {
		symbols, at := readKallsymsFile("/proc/kallsyms", "_stext")
		if at == 0 {
			return errors.New("the kernel hides its addresses: run as root, and see the setting kernel.kptr_restrict")
		}
		k.symbols, k.modules = symbols, modules
	}
	nameFromKernelSymbols(k.symbols, 0, wanted, names)
	// Other programs may have taken the place of these by the next time.
	for i := range k.symbols {
		if strings.HasPrefix(k.symbols[i].name, "bpf_prog_") && k.symbols[i].isLoaded {
			k.symbols[i].name = ""
		}
	}
	return nil
}

// loadedModules leaves out the counts of users in /proc/modules, which change all the time.
func loadedModules() string {
	const addressField = 5
	text, _ := os.ReadFile("/proc/modules") // A kernel without modules has no such file.
	var modules strings.Builder
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > addressField {
			fmt.Fprintln(&modules, fields[0], fields[addressField])
		}
	}
	return modules.String()
}

type kernelSymbol struct {
	address  uint64
	name     string // empty for data, which only ends a function
	isLoaded bool   // it is not of the kernel's own image
}

func readKallsymsFile(path, anchor string) (symbols []kernelSymbol, anchorAddress uint64) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0
	}
	defer file.Close()
	return readKallsyms(file, anchor)
}

// readKallsyms reads lines of "ADDRESS TYPE name [module]". Without privilege all addresses are 0.
func readKallsyms(r io.Reader, anchor string) (symbols []kernelSymbol, anchorAddress uint64) {
	for lines := bufio.NewScanner(r); lines.Scan(); {
		addressText, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		kind, rest, _ := bytes.Cut(rest, []byte(" "))
		name, _, isLoaded := bytes.Cut(rest, []byte("\t"))
		address, err := strconv.ParseUint(string(addressText), 16, 64)
		if err != nil {
			continue
		}
		if string(name) == anchor {
			anchorAddress = address
		}
		switch string(kind) {
		case "t", "T", "w", "W":
			symbols = append(symbols, kernelSymbol{address, string(name), isLoaded})
		default:
			// Data that follows other data ends no function.
			if last := len(symbols) - 1; last < 0 || symbols[last].name != "" || isLoaded {
				symbols = append(symbols, kernelSymbol{address, "", isLoaded})
			}
		}
	}
	slices.SortStableFunc(symbols, func(a, b kernelSymbol) int { return cmp.Compare(a.address, b.address) })
	return symbols, anchorAddress
}

func nameFromKernelSymbols(symbols []kernelSymbol, slide uint64, wanted []uint64, names engine.SymbolsByAddress) {
	// The list has no sizes. Code this far from a symbol was loaded after the list was made.
	const maxFunctionSize = 256 << 10
	for _, recorded := range wanted {
		address := recorded - slide
		i := sort.Search(len(symbols), func(i int) bool { return symbols[i].address > address }) - 1
		if i >= 0 && symbols[i].name != "" && address-symbols[i].address < maxFunctionSize {
			names[recorded] = kernelName(symbols[i].name)
		}
	}
}
