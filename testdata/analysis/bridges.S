/* x86-64 functions with padding after them. That after runs_* is executed. */
#include "common.h"

.macro padded name, last:vararg
	.p2align 5
function \name
	cmp %rdx, %rcx
	\last
end \name
	.p2align 5
function after_\name
	ret
end after_\name
.endm

	.text
	padded runs_past_a_branch, jb fails
	padded runs_past_a_move, mov %rdi, %rax
	padded returns, ret
	padded jumps, jmp fails
	padded calls, call fails
	padded traps, ud2

/* Control would run on, but into traps. */
	.p2align 5
function meets_traps
	jb fails
end meets_traps
	.p2align 5, 0xcc
function fails
	ud2
end fails
