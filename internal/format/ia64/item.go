package ia64

import (
	"strconv"

	"github.com/unwindd/unwindd/decoder/arch"
)

// item is a value that descriptors can say is saved.
type item uint8

// The last eleven are in the order in which X descriptors number them.
const (
	itemR4       item = 0  // r4-r7
	itemB1       item = 4  // b1-b5
	itemF2       item = 9  // f2-f5
	itemF16      item = 13 // f16-f31
	itemPR       item = 29
	itemPSP      item = 30 // the previous SP, which is the CFA
	itemPriUNaT  item = 31
	itemRP       item = 32
	itemBSP      item = 33
	itemBSPStore item = 34
	itemRNaT     item = 35
	itemUNaT     item = 36
	itemFPSR     item = 37
	itemPFS      item = 38
	itemLC       item = 39
	itemCount    item = 40
)

func register(name string) arch.Reg {
	r, _ := arch.IA64.ParseReg(name)
	return r
}

var (
	r0, f0, b0    = register("r0"), register("f0"), register("b0")
	pr, cfm, pfs  = register("pr"), register("cfm"), register("ar.pfs")
	itemRegisters = listItemRegisters()
)

func listItemRegisters() []arch.Reg {
	var regs []arch.Reg
	for _, bank := range []struct {
		prefix      string
		first, last int
	}{{"r", 4, 7}, {"b", 1, 5}, {"f", 2, 5}, {"f", 16, 31}} {
		for n := bank.first; n <= bank.last; n++ {
			regs = append(regs, register(bank.prefix+strconv.Itoa(n)))
		}
	}
	for _, name := range []string{"pr", "r12", "priunat", "b0", "ar.bsp", "ar.bspstore", "ar.rnat", "ar.unat", "ar.fpsr", "ar.pfs", "ar.lc"} {
		regs = append(regs, register(name))
	}
	return regs
}
