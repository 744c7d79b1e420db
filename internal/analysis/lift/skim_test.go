package lift

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
)

// A Skimmer shares no decoding with the lifter, so each checks the other.
func TestASkimmerAgreesWithTheLifter(t *testing.T) {
	for a, nop := range map[*arch.Arch]string{arch.X86_64: "\x90", arch.X86: "\x90", arch.ARM64: "\x1f\x20\x03\xd5"} {
		random, lifter, skimmer := rand.New(rand.NewPCG(1, 2)), For(a).NewLifter(), NewSkimmer(a)
		watched := uint32(1) << a.SP
		for _, r := range a.Preserved {
			watched |= 1 << r
		}
		skimmer.Watch(watched)
		passed, failures := 0, 0
		for try := 0; try < 200_000 && failures < 10; try++ {
			code := make([]byte, 16)
			for i := range code {
				code[i] = byte(random.Uint32())
			}
			if a != arch.ARM64 && try%2 == 0 {
				copy(code, []string{"\x0f", "\x48", "\x66", "\x66\x0f", "\x41\x0f", "\xc5", "\xc4\xe2", "\xc4\xe3", "\x62\xf1"}[try/2%9])
			}
			in := lifter(code, 0)
			if in == nil || in.Padding {
				continue
			}
			// With the right length, it comes to the first no-op and then to a return.
			stop := int(in.Len) + len(nop)
			code = slices.Concat(code[:in.Len], []byte(nop), slices.Repeat([]byte{0xc3, 0xc3, 0xc3, 0xc3}, SkimSlack))
			if a == arch.ARM64 {
				copy(code[stop:], "\xc0\x03\x5f\xd6")
			} else {
				code[in.Len] = 0x98 // Unlike a no-op, this shows where it was met.
				stop = int(in.Len)
			}
			end := stop + len(nop)
			got := skimmer.Skim(code, 0, end)
			if got == 0 {
				continue
			}
			passed++
			var targets []int
			if (in.Flow == Jump || in.Flow == Branch) && in.Via == PC {
				targets = append(targets, int(in.Offset))
			}
			writes := slices.ContainsFunc(in.Ops, func(op Op) bool {
				return op.Kind != Store && op.Kind != Compare && op.Dst < Temp && watched>>op.Dst&1 != 0
			})
			if got != stop || writes || in.Flow == Return || !slices.Equal(skimmer.Targets, targets) {
				failures++
				t.Errorf("%s: passed % x (%s) to %d, with targets %v", a.Name, code[:in.Len], For(a).Disassemble(code, 0), got, skimmer.Targets)
			}
		}
		if passed < 10_000 {
			t.Errorf("%s: only %d instructions were passed", a.Name, passed)
		}
	}
}

func TestAGlanceFindsWhereAnInstructionStores(t *testing.T) {
	random, lifter := rand.New(rand.NewPCG(3, 4)), For(arch.X86_64).NewLifter()
	stores := 0
	for try := range 50_000 {
		var code [SkimSlack]byte
		for i := range code {
			code[i] = byte(random.Uint32())
		}
		copy(code[:], []string{"", "\x0f", "\x48", "\x49", "\x66", "\x66\x41\x0f"}[try%6])
		g, in := GlanceX86(&code, true, WithOperands), lifter(code[:], 0)
		if g.Kind == Unread || in == nil || len(in.Ops) != 1 || in.Ops[0].Kind != Store || in.Ops[0].A >= Temp {
			continue
		}
		stores++
		if op := in.Ops[0]; g.Uses>>BaseShift != uint32(X86Set(1<<op.A)) || int64(g.Offset) != op.Imm {
			t.Fatalf("% x: got %+v, want %+v", code[:in.Len], g, op)
		}
	}
	if stores < 1000 {
		t.Errorf("only %d stores were compared", stores)
	}
}
