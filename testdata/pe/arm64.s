// Every ARM64 unwind code and packed form.
	.text

	.macro function name
	.globl \name
	.seh_proc \name
\name:
	.endm

	.globl leaf
leaf:
	add x0, x0, #1
	ret

function two_epilogs
	pacibsp; .seh_pac_sign_lr
	stp x19, x20, [sp, #-96]!; .seh_save_r19r20_x 96
	stp x21, x22, [sp, #16]; .seh_save_next
	stp x23, x24, [sp, #32]; .seh_save_next
	str x25, [sp, #48]; .seh_save_reg x25, 48
	str d8, [sp, #56]; .seh_save_freg d8, 56
	stp d10, d11, [sp, #64]; .seh_save_fregp d10, 64
	stp x29, x30, [sp, #80]; .seh_save_fplr 80
	add x29, sp, #80; .seh_add_fp 80
	sub sp, sp, #32; .seh_stackalloc 32
	.seh_endprologue
	bl leaf
	cbz x0, 1f
	.seh_startepilogue
	add sp, sp, #32; .seh_stackalloc 32
	sub sp, x29, #80; .seh_add_fp 80
	ldp x29, x30, [sp, #80]; .seh_save_fplr 80
	ldp d10, d11, [sp, #64]; .seh_save_fregp d10, 64
	ldr d8, [sp, #56]; .seh_save_freg d8, 56
	ldr x25, [sp, #48]; .seh_save_reg x25, 48
	ldp x23, x24, [sp, #32]; .seh_save_next
	ldp x21, x22, [sp, #16]; .seh_save_next
	ldp x19, x20, [sp], #96; .seh_save_r19r20_x 96
	autibsp; .seh_pac_sign_lr
	.seh_endepilogue
	ret
1:
	.seh_startepilogue
	add sp, sp, #32; .seh_stackalloc 32
	ldp x29, x30, [sp, #80]; .seh_save_fplr 80
	ldp d10, d11, [sp, #64]; .seh_save_fregp d10, 64
	ldr d8, [sp, #56]; .seh_save_freg d8, 56
	ldr x25, [sp, #48]; .seh_save_reg x25, 48
	ldp x23, x24, [sp, #32]; .seh_save_next
	ldp x21, x22, [sp, #16]; .seh_save_next
	ldp x19, x20, [sp], #96; .seh_save_r19r20_x 96
	autibsp; .seh_pac_sign_lr
	.seh_endepilogue
	b leaf
	.seh_endproc

function lowering
	stp x21, x22, [sp, #-48]!; .seh_save_regp_x x21, 48
	stp x25, x26, [sp, #16]; .seh_save_regp x25, 16
	stp x27, x30, [sp, #32]; .seh_save_lrpair x27, 32
	str x19, [sp, #-16]!; .seh_save_reg_x x19, 16
	stp d8, d9, [sp, #-32]!; .seh_save_fregp_x d8, 32
	stp d10, d11, [sp, #16]; .seh_save_next
	str d14, [sp, #-16]!; .seh_save_freg_x d14, 16 // Wine misreads an odd register
	mov x15, #1; .seh_nop
	sub sp, sp, #2048; .seh_stackalloc 2048
	sub sp, sp, #65536; .seh_stackalloc 65536
	.seh_endprologue
	bl leaf
	.seh_startepilogue
	add sp, sp, #65536; .seh_stackalloc 65536
	add sp, sp, #2048; .seh_stackalloc 2048
	mov x15, #1; .seh_nop
	ldr d14, [sp], #16; .seh_save_freg_x d14, 16
	ldp d10, d11, [sp, #16]; .seh_save_next
	ldp d8, d9, [sp], #32; .seh_save_fregp_x d8, 32
	ldr x19, [sp], #16; .seh_save_reg_x x19, 16
	ldp x27, x30, [sp, #32]; .seh_save_lrpair x27, 32
	ldp x25, x26, [sp, #16]; .seh_save_regp x25, 16
	ldp x21, x22, [sp], #48; .seh_save_regp_x x21, 48
	.seh_endepilogue
	ret
	.seh_endproc

function any_register
	stp q8, q9, [sp, #-96]!; .seh_save_any_reg_px q8, 96
	stp q10, q11, [sp, #32]; .seh_save_next
	str q12, [sp, #64]; .seh_save_any_reg q12, 64
	str d13, [sp, #88]; .seh_save_any_reg d13, 88
	str x9, [sp, #-32]!; .seh_save_any_reg_x x9, 32
	stp x20, x21, [sp, #16]; .seh_save_any_reg_p x20, 16
	stp x29, x30, [sp, #-16]!; .seh_save_fplr_x 16
	mov x29, sp; .seh_set_fp
	.seh_endprologue
	bl leaf
	.seh_startepilogue
	mov sp, x29; .seh_set_fp
	ldp x29, x30, [sp], #16; .seh_save_fplr_x 16
	ldp x20, x21, [sp, #16]; .seh_save_any_reg_p x20, 16
	ldr x9, [sp], #32; .seh_save_any_reg_x x9, 32
	ldr d13, [sp, #88]; .seh_save_any_reg d13, 88
	ldr q12, [sp, #64]; .seh_save_any_reg q12, 64
	ldp q10, q11, [sp, #32]; .seh_save_next
	ldp q8, q9, [sp], #96; .seh_save_any_reg_px q8, 96
	.seh_endepilogue
	ret
	.seh_endproc

function machine_frame
	.seh_pushframe
	sub sp, sp, #16; .seh_stackalloc 16
	.seh_endprologue
	brk #1
	.seh_endproc

function context_frame
	.seh_context
	sub sp, sp, #16; .seh_stackalloc 16
	.seh_endprologue
	brk #1
	.seh_endproc

function trap_frame
	.seh_trap_frame
	.seh_endprologue
	brk #2 // which tells the test that Wine lacks this code
	.seh_endproc

function pops_for_caller
	.seh_endprologue
	nop
	.seh_startepilogue
	add sp, sp, #16; .seh_stackalloc 16
	.seh_clear_unwound_to_call
	.seh_endepilogue
	ret
	.seh_endproc

	.globl one_and_lr
one_and_lr:				// packed, with RegI 1 and CR 1
	sub sp, sp, #16
	stp x19, x30, [sp]
	bl leaf
	ldp x19, x30, [sp]
	add sp, sp, #16
	ret
	.section .pdata, "dr"
	.rva one_and_lr
	.long 1 | 6 << 2 | 1 << 16 | 1 << 21 | 1 << 23

// The oracle needs no instructions, so these entries are spelled out over filler.
	.macro filler name, length
	.text
	.globl \name
\name:
	.rept \length
	nop
	.endr
	.section .pdata, "dr"
	.rva \name
	.endm
	.macro packed name, form, length, regf, regi, h, cr, frame
	filler \name, \length
	.long \form | \length << 2 | \regf << 13 | \regi << 16 | \h << 20 | \cr << 21 | \frame / 16 << 23
	.endm

	packed only_locals,   1,  5, 0,  0, 0, 0, 32
	packed only_lr,       1,  5, 0,  0, 0, 1, 16
	packed odd_and_lr,    1,  9, 0,  3, 0, 1, 64
	packed even_and_lr,   1, 11, 1,  2, 0, 1, 64
	packed only_floats,   1,  7, 2,  0, 0, 0, 32
	packed chain,         1,  8, 0,  1, 0, 3, 48
	packed signed_chain,  1, 26, 7, 10, 0, 2, 160
	packed middle_chain,  1,  8, 0,  0, 0, 3, 1024
	packed large_chain,   1, 12, 0,  2, 0, 3, 8000
	packed homes,         1, 12, 0,  2, 1, 3, 96
	packed fragment,      2,  3, 0,  2, 0, 3, 32

	filler shrink_wrapped, 5
	.rva shrink_wrapped_record
	filler epilog_only, 5
	.rva epilog_only_record

	.section .xdata, "dr"
	.p2align 2
shrink_wrapped_record:			// with the long header, and one scope
	.long 5, 1 | 2 << 16, 3
	.byte 0xc8, 0x82, 0xe5, 0xe1, 0x83, 0xe4, 0xe3, 0xe3
epilog_only_record:
	.long 5 | 1 << 21 | 1 << 22 | 1 << 27
	.byte 0xe5, 0xe1, 0x83, 0xe4
