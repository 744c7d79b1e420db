//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// KernelFunction asks the kernel for the name at one of its addresses, which is "" if it has none.
// For all of a profile that is quicker than reading /proc/kallsyms. It is for one goroutine at a time.
func (p *Program) KernelFunction(address uint64) (string, error) {
	if err := p.objects.AskedAddress.Set(address); err != nil {
		return "", err
	}
	if _, err := p.objects.NameAddress.Run(&ebpf.RunOptions{}); err != nil {
		return "", err
	}
	var text [bpfLimitMAX_NAME]byte
	err := p.objects.FoundName.Get(text[:])
	name, _, _ := strings.Cut(unix.ByteSliceToString(text[:]), " ") // A module's name may follow.
	if strings.HasPrefix(name, "0x") {
		return "", err
	}
	return name, err
}
