package itanium

import (
	"strings"
	"testing"

	"github.com/ianlancetaylor/demangle"
)

var usualNames = strings.Fields(`
	_ZN4shop4Till4ringEi.isra.0.cold _ZNKR1a1bB5cxx11Ev _ZN12_GLOBAL__N_11aD2Ev _ZL1fPKcz _ZN1aIiEC2IlEET_ _ZNSaIcEC1ERKS_
	_ZStlsISt11char_traitsIcEERSt13basic_ostreamIcT_ES5_PKc _ZN1aixEm _Z1fILi5ELb1ELjn3ELc65EL1e2EEvv
	_ZSt7forwardIRiEOT_RNSt16remove_referenceIS1_E4typeE _Z1fIJRiOlA3_cEEvDpOT_DpRKS3_ _Z1fIJEEviDpPT_
	_Z1fPFviEM1aKFivEMS1_iRA5_KcSt8functionIS_EDn _ZZ1fIiEvT_ENKUlS0_iE0_clIlEEDaS0_i _ZZ4mainE1a_0 _Z1fIKiEvRKT_SsSo
	_Z1fI1aEvT_IiENS1_1bES3_`)

func TestUsualNamesAreAccepted(t *testing.T) {
	for _, name := range usualNames {
		if _, ok := Demangle(name); !ok {
			t.Errorf("%s is declined", name)
		}
	}
}

func TestGrowthIsBounded(t *testing.T) {
	doubling := "_Z1f1a1bIS_S_E"
	for _, id := range "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ" {
		doubling += "S0_IS" + string(id) + "_S" + string(id) + "_E"
	}
	for _, name := range []string{doubling, "_Z1f" + strings.Repeat("P", 1<<20) + "i"} {
		if text, ok := Demangle(name); ok {
			t.Errorf("%.40s gives %d bytes", name, len(text))
		}
	}
}

func FuzzAgainstTheLibrary(f *testing.F) {
	for _, name := range usualNames {
		f.Add(name)
	}
	f.Add("_Z1fDpZ1gIJiEEvT_E1x") // an expansion around the template that has the pack
	f.Add("_Z1fPZ1gvEUlPFivEE_")
	f.Add("_Z1fIJEEv1cIJDpT_iEE")
	f.Fuzz(func(t *testing.T, name string) {
		got, ok := Demangle(name)
		if !ok {
			return
		}
		if want, err := demangle.ToString(name, demangle.NoRust); got != want {
			t.Errorf("%s:\n got %s\nwant %s (%v)", name, got, want, err)
		}
	})
}
