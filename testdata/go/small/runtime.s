// The kinds of assembly that Go's runtime has, spelled for every architecture.

#include "textflag.h"

#ifdef GOARCH_amd64
#define IF_ZERO CMPQ AX, $0; JEQ
#define MOVE MOVQ
#define MINUS SUBQ
#define STACK SP
#define A AX
#define B CX
#define KEPT R12
#define CALL_C CALL AX
#endif
#ifdef GOARCH_386
#define IF_ZERO CMPL AX, $0; JEQ
#define MOVE MOVL
#define MINUS SUBL
#define STACK SP
#define A AX
#define B CX
#define KEPT SI
#define CALL_C CALL AX
#endif
#ifdef GOARCH_arm64
#define IF_ZERO CBZ R1,
#define MOVE MOVD
#define MINUS SUB
#define STACK RSP
#define A R1
#define B R2
#define KEPT R19
#define CALL_C BL (R1)
#endif
#ifdef GOARCH_arm
#define IF_ZERO CMP $0, R1; BEQ
#define MOVE MOVW
#define MINUS SUB
#define STACK R13
#define A R1
#define B R2
#define KEPT R4
#define CALL_C BL (R1)
#endif
#ifdef GOARCH_riscv64
#define IF_ZERO BEQZ X10,
#define MOVE MOV
#define MINUS SUB
#define STACK X2
#define A X10
#define B X11
#define KEPT X9
#define CALL_C JALR X1, (X10)
#endif
#ifdef GOARCH_ppc64le
#define IF_ZERO CMP R3, $0; BEQ
#define MOVE MOVD
#define MINUS SUB
#define STACK R1
#define A R3
#define B R4
#define KEPT R14
#define CALL_C MOVD R3, CTR; BL (CTR)
#endif
#ifdef GOARCH_s390x
#define IF_ZERO CMPBEQ R2, $0,
#define MOVE MOVD
#define MINUS SUB
#define STACK R15
#define A R2
#define B R3
#define KEPT R6
#define CALL_C BL (R2)
#endif

GLOBL ·tls_g(SB), NOPTR, $8

TEXT main(SB), NOSPLIT|TOPFRAME, $0
	CALL ·start(SB)
#ifdef GOARCH_amd64
	MOVE $·sigreturn(SB), A
#endif
	RET

#ifdef GOARCH_386
// Windows spells it so.
TEXT _main(SB), NOSPLIT|TOPFRAME, $0
	JMP main(SB)
#endif

TEXT ·goexit(SB), NOSPLIT|TOPFRAME, $0
	CALL ·leaf(SB)
	RET

TEXT ·morestack_noctxt(SB), NOSPLIT|NOFRAME, $0
	JMP ·morestack(SB)

TEXT ·morestack(SB), NOSPLIT|NOFRAME, $0
	MOVE (A), B
	MOVE B, STACK
	CALL_C
	UNDEF

TEXT ·asyncPreempt(SB), NOSPLIT, $32
	CALL_C
	RET

// As in nanotime: a register that C preserves has the old SP.
TEXT ·keepsInRegister(SB), NOSPLIT, $32
	MOVE STACK, KEPT
	MOVE B, STACK
	CALL_C
	MOVE KEPT, STACK
	RET

// As in asmcgocall: the new stack has a pointer to the old one's top, and a depth.
TEXT ·keepsDepth(SB), NOSPLIT, $32
	MOVE B, STACK
#ifdef GOARCH_arm
	SUB $24, STACK // which the table counts from here to the end
#endif
	CALL_C
	MOVE 8(STACK), A
	MOVE (A), A
	MOVE 16(STACK), B
	MINUS B, A
	MOVE A, STACK
	RET

// Only the second time round is the loop on another stack.
TEXT ·switchesInLoop(SB), NOSPLIT, $32
again:
	CALL_C
	MOVE B, STACK
	IF_ZERO again
	UNDEF

#ifdef GOARCH_amd64
TEXT ·sigreturn(SB), NOSPLIT|NOFRAME, $0
	MOVQ $15, AX
	SYSCALL
	INT $3
#endif
