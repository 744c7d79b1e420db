#!/bin/sh
# Rebuilds the fixtures, with Debian 12's clang-19, lld-19 and llvm-19.
set -eu
cd "$(dirname "$0")"
tmp=$(mktemp -d)
trap 'rm -r "$tmp"' EXIT
link="lld-link-19 /nodefaultlib /brepro /noimplib"

for pair in x64:x86_64 arm64:aarch64 x86:i686; do
	name=${pair%:*}
	clang-19 --target="${pair#*:}-pc-windows-msvc" -c "$name.s" -o "$tmp/$name.obj"
	exports=$(llvm-nm-19 -gj --defined-only "$tmp/$name.obj" | sed 's,^_*,/export:,')
	$link /dll /noentry /safeseh:no $exports "$tmp/$name.obj" "/out:$name.dll"
done

# program NAME TARGET DLLTOOL-MACHINE CFLAGS LDFLAGS
program() {
	printf 'LIBRARY kernel32.dll\nEXPORTS\nSleep@4\nMulDiv@12\nExitProcess@4\n' >"$tmp/kernel32.def"
	[ "$3" = i386 ] || sed -i 's/@.*//' "$tmp/kernel32.def"
	llvm-dlltool-19 -k -m "$3" -d "$tmp/kernel32.def" -l "$tmp/kernel32.lib"
	clang-19 --target="$2" -O2 -mno-stack-arg-probe $4 -c program.c -o "$tmp/program.obj"
	$link /entry:start /subsystem:console /safeseh:no /build-id $5 "$tmp/program.obj" "$tmp/kernel32.lib" "/out:$1"
}
program program-x64.exe x86_64-pc-windows-msvc i386:x86-64 "" /debug:symtab
program program-arm64.exe aarch64-pc-windows-msvc arm64 "" /debug:symtab
program program-x86.exe i686-w64-windows-gnu i386 "-fomit-frame-pointer -fasynchronous-unwind-tables" "/lldmingw /debug:symtab"
chmod -x ./*.dll ./*.exe
