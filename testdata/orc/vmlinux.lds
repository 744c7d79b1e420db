SECTIONS {
	.data..percpu 0 : { QUAD(0) }
	.text 0xffffffff81000000 : { *(.text .text.*) . = ALIGN(16); elsewhere = .; BYTE(0xc3) }
	.init.text : { *(.init.text) *(.exit.text) }
	__param : { QUAD(0) }
	.orc_header : { *(.orc_header) }
	.orc_unwind_ip : { *(.orc_unwind_ip) }
	.orc_unwind : { *(.orc_unwind) }
	.note.gnu.build-id : { *(.note.gnu.build-id) }
	/DISCARD/ : { *(.modinfo .gnu.linkonce.this_module .comment) }
}
