/* For both arm64 and riscv64, whose functions differ only in their spelling. */
#include "common.h"

#ifdef __aarch64__
#define RA x30
#define FP x29
#define KEPT x19
#define ARG x0
#define LIMIT x12
#define CALL bl
#define JUMP b
#define MOVE mov
#define IF_ZERO cbz
#define TRAP brk #0
#define STORE(reg, offset) str reg, [sp, offset]
#define LOAD(reg, offset) ldr reg, [sp, offset]
#else
#define RA ra
#define FP s0
#define KEPT s1
#define ARG a0
#define LIMIT t1
#define CALL call
#define JUMP j
#define MOVE mv
#define IF_ZERO beqz
#define TRAP ebreak
#define STORE(reg, offset) sd reg, offset(sp)
#define LOAD(reg, offset) ld reg, offset(sp)
#endif

.macro grow bytes
	add sp, sp, -\bytes
	.cfi_adjust_cfa_offset \bytes
.endm

.macro save reg, offset
	STORE(\reg, \offset)
	.cfi_rel_offset \reg, \offset
.endm

.macro open_frame
#ifdef __aarch64__
	stp x29, x30, [sp, -32]!
	.cfi_def_cfa_offset 32
	.cfi_offset x29, -32
	.cfi_offset x30, -24
#else
	grow 32
	save FP, 0
	save RA, 8
#endif
.endm

.macro close_frame
#ifdef __aarch64__
	ldp x29, x30, [sp], 32
#else
	LOAD(FP, 0)
	LOAD(RA, 8)
	add sp, sp, 32
#endif
	.cfi_def_cfa_offset 0
	.cfi_restore FP
	.cfi_restore RA
.endm

	.text
	.globl _start
function _start
	.cfi_undefined RA
	MOVE ARG, sp
	CALL main
	CALL abort
end _start

function main
	open_frame
	CALL stores
	CALL shrink_wrapped
	CALL with_alloca
	CALL probed
	CALL switched
	CALL tail_calls
	CALL with_cold_part
	CALL calls_fatal
	CALL with_landing_pad
	IF_ZERO ARG, 1f
	CALL disagreeing
1:	CALL invalid
	CALL external
	close_frame
	ret
end main

function leaf
	add ARG, ARG, 1
	ret
end leaf

function stores
	open_frame
	save KEPT, 16
	MOVE KEPT, ARG
	CALL leaf
	LOAD(KEPT, 16)
	close_frame
	.cfi_restore KEPT
	ret
end stores

function shrink_wrapped
	IF_ZERO ARG, 1f
	open_frame
	CALL leaf
	close_frame
1:	ret
end shrink_wrapped

function with_alloca
	open_frame
	MOVE FP, sp
	sub sp, sp, ARG
	.cfi_def_cfa_register FP
	CALL leaf
	MOVE sp, FP
	.cfi_def_cfa_register sp
	close_frame
	ret
end with_alloca

function probed
	add LIMIT, sp, -2048
1:	.cfi_def_cfa LIMIT, 2048
	add sp, sp, -256
	STORE(ARG, 0)
#ifdef __aarch64__
	cmp sp, LIMIT
	b.ne 1b
#else
	bne sp, LIMIT, 1b
#endif
	.cfi_def_cfa_register sp
	grow -1024
	grow -1024
	ret
end probed

function switched
	open_frame
#ifdef __aarch64__
	cmp w0, 2
	b.hi 3f
	adrp x1, cases
	add x1, x1, :lo12:cases
	ldrb w1, [x1, w0, uxtw]
	adr x2, 1f
	add x1, x2, w1, sxtb 2
	br x1
#define CASE(label) .byte (label - 1b) / 4
#else
	li a1, 2
	bgtu a0, a1, 3f
	lla a1, cases
	slli a0, a0, 2
	add a0, a0, a1
	lw a0, 0(a0)
	add a0, a0, a1
	jr a0
#define CASE(label) .word label - cases
#endif
1:	CALL leaf
	JUMP 3f
2:	grow 16
	CALL leaf
	grow -16
3:	close_frame
	ret
end switched
	.section .rodata
cases:	CASE(1b); CASE(2b); CASE(3b)
	.text

function tail_calls
	open_frame
	CALL leaf
	close_frame
	JUMP only_jumped_to
end tail_calls

function with_cold_part
	open_frame
	IF_ZERO ARG, with_cold_part.cold
.Lwarm:	close_frame
	ret
end with_cold_part

function only_jumped_to
	grow 16
	grow -16
	ret
end only_jumped_to

function fatal
	open_frame
	CALL abort
end fatal

/* What follows the call has another frame. */
function calls_fatal
	IF_ZERO ARG, 1f
	.cfi_remember_state
	open_frame
	CALL fatal
	.cfi_restore_state
1:	ret
end calls_fatal

function with_landing_pad
	open_frame
	CALL external
	.cfi_remember_state
	close_frame
	ret
	.cfi_restore_state
	CALL leaf
	CALL _Unwind_Resume
end with_landing_pad

function only_pointed_at
	open_frame
	CALL leaf
	close_frame
	ret
end only_pointed_at

function with_cold_part.cold
	.cfi_def_cfa_offset 32
	.cfi_offset FP, -32
	.cfi_offset RA, -24
	CALL leaf
	JUMP .Lwarm
end with_cold_part.cold

function constructor
	grow 16
	grow -16
	ret
end constructor

function disagreeing
	IF_ZERO ARG, 1f
	add sp, sp, -16
end disagreeing
1:	add ARG, ARG, 1
	TRAP

function invalid
	add ARG, ARG, 1
end invalid
	.4byte 0xffffffff

NAME(sigreturn)
#ifdef __aarch64__
	mov x8, 139
	svc 0
#else
	li a7, 139
	ecall
#endif
	.size sigreturn, . - sigreturn

	.data
	.quad only_pointed_at, sigreturn
	.section .init_array, "aw"
	.quad constructor
