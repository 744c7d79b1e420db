// A function for each mode of compact unwind. As in Apple's compilers, the CFI
// comes after the prologue and leaves out epilogues.
	.subsections_via_symbols
	.p2align 2

	.globl _main
_main:	.cfi_startproc
	stp d9, d8, [sp, #-48]!
	stp x20, x19, [sp, #16]
	stp x29, x30, [sp, #32]
	add x29, sp, #32
	.cfi_def_cfa w29, 16
	.cfi_offset w30, -8
	.cfi_offset w29, -16
	.cfi_offset w19, -24
	.cfi_offset w20, -32
	.cfi_offset b8, -40
	.cfi_offset b9, -48
	bl _escaped
	ldp x29, x30, [sp, #32]
	ldp x20, x19, [sp, #16]
	ldp d9, d8, [sp], #48
	ret
	.cfi_endproc

_frameless:
	.cfi_startproc
	cbz x0, 1f
	sub sp, sp, #64
	stp x20, x19, [sp, #48]
	.cfi_def_cfa_offset 64
	.cfi_offset w19, -8
	.cfi_offset w20, -16
	mov x19, x0
	ldp x20, x19, [sp, #48]
	add sp, sp, #64
1:	ret
	.cfi_endproc

// No encoding saves x30 without a frame pointer, so this one escapes to __eh_frame.
_escaped:
	.cfi_startproc
	sub sp, sp, #32
	stp x29, x30, [sp, #16]
	.cfi_def_cfa_offset 32
	.cfi_offset w30, -8
	.cfi_offset w29, -16
	bl _frameless
	ldp x29, x30, [sp, #16]
	add sp, sp, #32
	b _outside
	.cfi_endproc

_signed:
	.cfi_startproc
	pacibsp
	stp x29, x30, [sp, #-16]!
	mov x29, sp
	.cfi_def_cfa w29, 16
	.cfi_offset w30, -8
	.cfi_offset w29, -16
	bl _outside
	ldp x29, x30, [sp], #16
	retab
	.cfi_endproc

_undescribed:
	stp x29, x30, [sp, #-16]!
	bl _abort

	.section __DATA,__mod_init_func,mod_init_funcs
	.p2align 3
	.quad _undescribed
	.data
	.p2align 3
	.quad _signed
