/* A riscv64 function whose directives stop after the prologue, as Clang 19's do. */
#include "common.h"

	.text
function framed
	addi sp, sp, -16
	.cfi_def_cfa_offset 16
	sd ra, 8(sp)
	.cfi_offset ra, -8
	jalr a0
	ld ra, 8(sp)
	addi sp, sp, 16
	ret
end framed
