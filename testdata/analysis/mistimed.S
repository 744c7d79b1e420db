/* CFI as Clang times it on ppc64le and s390x: early, or late, and never for an epilogue. */
	.text
#ifdef __powerpc64__
	.abiversion 2

	.cfi_startproc          /* 0x400: a frame on only one path */
	cmpldi 3, 0
	beq 1f
	mflr 0
	.cfi_def_cfa_offset 48
	.cfi_offset lr, 16
	.cfi_offset r30, -16
	std 30, -16(1)          /* 0x40c */
	stdu 1, -48(1)
	std 0, 64(1)
	bctrl                   /* 0x418 */
	addi 1, 1, 48
	ld 0, 16(1)             /* 0x420 */
	ld 30, -16(1)
	mtlr 0                  /* 0x428 */
	blr
1:	li 3, 0
	blr
	.cfi_endproc

	.cfi_startproc          /* 0x438: SP moves by a register, ahead of its directive */
	stdux 1, 1, 3
	mflr 0
	.cfi_def_cfa_offset 70000
	ld 1, 0(1)              /* 0x440 */
	blr
	.cfi_endproc

	.cfi_startproc          /* 0x448: SP moves in a way that is not read, so the rows stay */
	subf 1, 3, 1
	.cfi_def_cfa_offset 64
	blr
	.cfi_endproc
#else
	.cfi_startproc          /* 0x400: only a jump through a table reaches the epilogue */
	stmg %r14, %r15, 112(%r15)
	.cfi_offset %r14, -48
	.cfi_offset %r15, -40
	aghi %r15, -160         /* 0x406 */
	.cfi_def_cfa_offset 320
	br %r1                  /* 0x40a */
	lmg %r14, %r15, 272(%r15)
	br %r14                 /* 0x412 */
	.cfi_endproc
#endif
