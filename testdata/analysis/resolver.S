/* A loader's lazy resolver, with the faults that glibc's has in its directives. */
#include "common.h"

	.text
	.p2align 4
function resolver
#ifdef __aarch64__
	/* The PLT has pushed x16 and x30, which the CFA leaves out. */
	.cfi_rel_offset x30, 8
	sub sp, sp, #32
	.cfi_adjust_cfa_offset 32
	bl bind
	.globl returned
returned:
	add sp, sp, #32
	.cfi_adjust_cfa_offset -32
	ldp x17, x30, [sp], #16
	.cfi_adjust_cfa_offset -16
	br x0
#else
	/* No directive tells of the frame. */
	addi sp, sp, -32
	sd ra, 8(sp)
	jal bind
	.globl returned
returned:
	ld ra, 8(sp)
	addi sp, sp, 32
	jr a0
#endif
end resolver

/* Like compiled code on riscv64, it has no CFI. */
NAME(bind)
	.rept 64
#ifdef __aarch64__
	add x0, x0, #1
#else
	addi a0, a0, 1
#endif
	.endr
	ret

	.data
	.quad resolver
