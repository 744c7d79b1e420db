// _start calls outer, which calls recurse, which calls itself and then leaf.
	.explicit
	.text
	.global _start
	.proc _start
_start:				// 0x10000
	.prologue
	.save rp, r0
	.body
{ .mii;	alloc r2 = ar.pfs, 0, 2, 1, 0; nop.i 0; nop.i 0 ;; }
{ .mib;	nop.m 0; nop.i 0; br.call.sptk b0 = outer ;; }	// the last instruction
	.endp _start

	.proc outer
outer:				// 0x10020
	.prologue
{ .mii;	.save ar.pfs, r34
	alloc r34 = ar.pfs, 1, 4, 1, 0
	.fframe 32
	adds sp = -32, sp
	.save rp, r33
	mov r33 = b0 ;; }
{ .mii;	.save.g 1, r36
	mov r36 = r4
	.save pr, r35
	mov r35 = pr
	mov r37 = 8 ;; }
	.body
{ .mib;	mov r4 = 1
	nop.i 0
	br.call.sptk b0 = recurse ;; }
{ .mii;	mov r4 = r36		// 0x10050
	mov pr = r35, -1
	mov b0 = r33 }
{ .mib;	.restore sp
	adds sp = 32, sp
	mov ar.pfs = r34
	br.ret.sptk b0 ;; }
	.endp outer

	.proc recurse
recurse:			// 0x10070, with no frame in memory
	.prologue
{ .mii;	.save ar.pfs, r34
	alloc r34 = ar.pfs, 1, 2, 1, 0
	.save rp, r33
	mov r33 = b0
	cmp.ne p6, p7 = 0, r32 ;; }
	.body
{ .mbb;	adds r35 = -1, r32
(p7)	br.call.sptk b0 = leaf
(p6)	br.call.sptk b0 = recurse ;; }
{ .mii;	nop.m 0			// 0x10090
	mov ar.pfs = r34
	mov b0 = r33 ;; }
{ .mib;	nop.m 0; nop.i 0; br.ret.sptk b0 ;; }
	.endp recurse

leaf:				// 0x100b0, with no entry
{ .mib;	nop.m 0; nop.i 0; br.ret.sptk b0 ;; }
