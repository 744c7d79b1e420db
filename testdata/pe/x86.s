# Calls that move their caller's SP, as on 32-bit Windows.
	.intel_syntax noprefix
	.text

	.macro function name
	.p2align 4, 0xcc
	.globl _\name
_\name:
	.endm
	# Notes in a section what the CFA is here: the RVA, then 12 bytes of text.
	.macro cfa rule
	.section .cfa, "dr"
	.rva .Lcfa\@
	.ascii "\rule"
	.p2align 4, 0
	.text
.Lcfa\@:
	.endm

function methods
	push esi
	push 1
	cfa "esp+12"
	call eax
	cfa "none"			# nothing says how much each of the two popped
	push 2
	call edx
	cfa "esp+8"
	pop esi
	ret

function on_one_path
	push esi
	jz 1f
	push 1
	call eax
	cfa "esp+8"
	xor eax, eax
1:	push 2
	cfa "esp+12"
	call edx
	pop esi
	ret

function through_a_thunk
	push esi
	push 1
	call thunk
	cfa "esp+8"
	pop esi
	ret

function probed
	mov eax, 0x2000
	call probe
	cfa "esp+8196"
	add esp, 0x2000
	ret

function with_helpers
	push 32
	cfa "esp+8"
	call enter_frame
	cfa "ebp+8"
	push 1
	call eax
	cfa "ebp+8"
	call leave_frame
	cfa "esp+4"
	ret

function gives_up
	push ebp
	mov ebp, esp
	call _through_a_thunk
	cfa "ebp+8"
	inc eax
	jmp forever

function calls_forever
	call forever

	.p2align 4, 0xcc
forever:
	jmp forever

thunk:	jmp [slot]

probe:	jz 1f
	test [esp], eax
1:	mov edx, [esp]
	sub esp, eax
	mov [esp], edx
	ret

enter_frame:
	mov edx, [esp + 4]
	mov [esp + 4], ebp
	lea ebp, [esp + 4]
	sub esp, edx
	push dword ptr [ebp - 4]
	ret

leave_frame:
	pop edx
	leave
	push edx
	ret

	.data
slot:	.long 0
