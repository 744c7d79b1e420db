# A function for each mode of compact unwind. As in Apple's compilers, the CFI leaves out epilogues.
	.subsections_via_symbols
	.macro function name
	.globl \name
	.p2align 4, 0x90
\name:	.cfi_startproc
	.endm
	.macro pushes register, size
	push \register
	.cfi_def_cfa_offset \size
	.cfi_offset \register, -\size
	.endm

	function _framed
	pushes %rbp, 16
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
	push %r14
	push %rbx
	.cfi_offset %rbx, -32
	.cfi_offset %r14, -24
	call _immediate
	pop %rbx
	pop %r14
	pop %rbp
	ret
	.cfi_endproc

	function _immediate
	push %r15
	.cfi_def_cfa_offset 16
	push %rbx
	.cfi_def_cfa_offset 24
	sub $24, %rsp
	.cfi_def_cfa_offset 48
	.cfi_offset %rbx, -24
	.cfi_offset %r15, -16
	call _outside
	add $24, %rsp
	pop %rbx
	pop %r15
	jmp _outside
	.cfi_endproc

	function _indirect
	pushes %rbx, 16
	sub $70000, %rsp
	.cfi_def_cfa_offset 70016
	call _outside
	add $70000, %rsp
	pop %rbx
	ret
	.cfi_endproc

# The encoding takes the probe's first bytes for the frame's size.
	function _probed
	pushes %rbx, 16
	mov $8192, %eax
	call ____chkstk_darwin
	sub %rax, %rsp
	.cfi_def_cfa_offset 8208
	call _outside
	add $8192, %rsp
	pop %rbx
	ret
	.cfi_endproc

# No encoding has a CFA in rbx, so this one escapes to __eh_frame.
	function _escaped
	pushes %rbx, 16
	mov %rsp, %rbx
	.cfi_def_cfa_register %rbx
	and $-64, %rsp
	call _outside
	mov %rbx, %rsp
	pop %rbx
	ret
	.cfi_endproc

# These rules are not a compiler's, and stand although the code does not bear them out.
	function _thread_start
	.cfi_undefined %rip
	call _framed
	ud2
	.cfi_endproc

# The landing pad is not reached from the entry, and makes no call.
	function _catching
	pushes %rbp, 16
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
	call _outside
	pop %rbp
	ret
	mov $1, %eax
	pop %rbp
	ret
	.cfi_endproc

	.p2align 4, 0x90
_undescribed:
	push %rbx
	call _abort

	.section __DATA,__mod_init_func,mod_init_funcs
	.p2align 3
	.quad _undescribed
	.data
	.quad _indirect
