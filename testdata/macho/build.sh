#!/bin/sh
# Builds the Mach-O fixtures with Debian 12's clang-19, lld-19 and llvm-19.
# frames.cc is compiled by the conformance tests.
set -eu
cd "$(dirname "$0")"
tmp=$(mktemp -d)
trap 'rm -r "$tmp"' EXIT
link="ld64.lld-19 -platform_version macos 11.0 11.0 -undefined dynamic_lookup -no_adhoc_codesign"

for arch in x86_64 arm64; do
	clang-19 --target=$arch-apple-macos11 -march=$([ $arch = arm64 ] && echo armv8.3-a || echo core2) \
		-g -fdebug-compilation-dir=. -c modes-$arch.s -o "$tmp/$arch.o"
	$link -arch $arch -dylib -install_name @rpath/libmodes.dylib -oso_prefix "$tmp/" "$tmp/$arch.o" -o "$tmp/$arch"
done
dsymutil-19 --flat --oso-prepend-path="$tmp" "$tmp/x86_64" -o modes-x86_64.dwarf
llvm-strip-19 -x "$tmp/x86_64" "$tmp/arm64"

# The third slice is of an architecture that is not read.
clang-19 --target=i386-apple-macos10.13 -x c -c /dev/null -o "$tmp/i386"
llvm-lipo-19 -create "$tmp/i386" "$tmp/x86_64" "$tmp/arm64" -output modes-fat

# An executable with chained fixups.
$link -arch arm64 -fixup_chains -S "$tmp/arm64.o" -o modes-chained
chmod -x modes-fat modes-chained modes-x86_64.dwarf
