// Every descriptor format. The code is never run: each save is one slot, a nop,
// so that the times can be read off the page. "i" is a bundle of three.
	.explicit
	.macro i a, b, c
	{ .mii
	\a
	nop.m 0
	\b
	nop.i 0
	\c
	nop.i 0
	}
	.endm
	.macro idle n
	.rept \n
	i
	.endr
	.endm
	.macro begin name
	.global \name
	.proc \name
\name:
	.endm

	.text
	begin header		// R1, R2, P7, B2
	.prologue 12, 33
	i ".save ar.pfs, r34", ".fframe 48", ".save rp, r33"
	.body
	i
	i , ".restore sp"
	.endp header

	begin variable		// R3, P3
	.prologue
	i ".vframe r35", ".save pr, r36", ".save ar.unat, r37"
	i ".save ar.lc, r38", ".save ar.fpsr, r39", ".save @priunat, r40"
	i ".save ar.bsp, r41", ".save ar.bspstore, r42", ".save ar.rnat, r43"
	.body
	idle 12
	.endp variable

	begin from_sp		// P8
	.prologue
	i ".vframesp 16", ".savesp rp, 24", ".savesp ar.pfs, 32"
	i ".savesp pr, 40", ".savesp ar.lc, 48", ".savesp ar.unat, 56"
	i ".savesp ar.fpsr, 64", ".savesp ar.bsp, 72", ".savesp ar.bspstore, 80"
	i ".savesp ar.rnat, 88", ".savesp @priunat, 96"
	.body
	i ".restore sp"
	.endp from_sp

	begin from_psp		// P7, P8; an operand n means psp - n
	.prologue
	i ".fframe 96", ".savepsp rp, -8", ".savepsp ar.pfs, 0"
	i ".savepsp pr, 8", ".savepsp ar.lc, 16", ".savepsp ar.unat, 24"
	i ".savepsp ar.fpsr, 32", ".savepsp ar.bsp, 40", ".savepsp ar.bspstore, 48"
	i ".savepsp ar.rnat, 56", ".savepsp @priunat, 64"
	.body
	i ".restore sp"
	.endp from_psp

	begin spills		// P1, P4, P6
	.prologue
	i ".fframe 64", ".save.g 1", ".save.b 2"
	i ".save.f 1", ".save.g 4", ".save.f 8"
	.body
	i
	.endp spills

	begin wide_spills	// P5, and a spill area with a base
	.prologue
	.spill 32
	i ".fframe 128", ".save.gf 8, 0", ".save.gf 0, 0x10"
	i ".save.gf 0, 0x80000"
	.body
	i
	.endp wide_spills

	begin copies		// P2, P9, and a return address that comes in b7
	.prologue
	.altrp b7
	i ".save.g 5, r40", , ".save.b 0x11, r50"
	i
	.body
	i
	.endp copies

	begin exits		// B1, B4
	.prologue
	i ".fframe 32", ".save rp, r32"
	.body
	.label_state 1
	.label_state 300
	i ".restore sp"
	.body
	.copy_state 1
	i , ".restore sp"
	.body
	i
	.body
	.copy_state 300
	i
	.endp exits

	begin nested		// B3
	.prologue
	i ".save rp, r32"
	.body
	i
	.prologue
	i ".save ar.lc, r33"
	.body
	i , , ".restore sp, 0"
	.body
	i
	.rept 32
	.prologue
	.body
	.endr
	i , , ".restore sp, 32"
	.body
	i
	.endp nested

	begin general		// X1, X2
	.prologue
	i ".fframe 32", ".spillreg r4, r40"
	.body
	i ".spillsp b1, 16", ".spillpsp f16, 0", ".spillreg rp, b6"
	i ".spillreg r5, f6", ".restorereg r4", ".restorereg rp"
	i
	.endp general

	begin predicated	// X3, X4
	.prologue
	i ".spillsp r4, 16"
	.body
	i ".spillpsp.p p6, r4, -8", ".spillreg.p p7, rp, r40"
	i ".restorereg.p p7, rp", ".restorereg r4"
	.endp predicated

	begin trampoline	// P10, with the offsets of Linux's signal frame
	.prologue
	.unwabi 3, 's'
	.savesp rp, 200
	.savesp ar.pfs, 208
	.vframesp 456
	.body
	i
	.endp trampoline

	.global leaf
leaf:	i
