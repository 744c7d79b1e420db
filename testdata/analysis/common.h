/* The fixtures' directives are the answer that the analysis must give without them.
   Code outside any function/end pair must get no row. */

#define NAME(name) .type name, %function; name:

.macro function name
	NAME(\name)
	.cfi_startproc
.endm

.macro end name
	.cfi_endproc
	.size \name, . - \name
.endm
