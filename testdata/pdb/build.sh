#!/bin/sh
# Rebuilds frames.dll and frames.pdb. Needs clang-19 and lld-19.
set -eu
cd "$(dirname "$0")"
cc="clang-19 --target=i686-pc-windows-msvc -c"
$cc -O2 -g -gcodeview -gno-codeview-command-line -fdebug-compilation-dir=. frames.c -o frames.obj
$cc fpo.s -o fpo.obj
lld-link-19 /dll /noentry /nodefaultlib /noimplib /safeseh:no /debug /Brepro /base:0x10000000 \
	/pdbaltpath:frames.pdb '/pdbsourcepath:C:\src' frames.obj fpo.obj
rm frames.obj fpo.obj
