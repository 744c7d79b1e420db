#include "textflag.h"

// func prefetch(b []byte)
TEXT ·prefetch(SB), NOSPLIT, $0-24
	MOVQ b_base+0(FP), AX
	MOVQ b_len+8(FP), CX
	ADDQ AX, CX
next:
	CMPQ AX, CX
	JAE  done
	PREFETCHT0 (AX) // on Intel, the non-temporal hint gains almost nothing
	ADDQ $64, AX
	JMP  next
done:
	RET
