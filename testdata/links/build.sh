#!/bin/sh
# Rebuilds the fixtures of symbols and relocations, with Debian 12's gcc 12 and binutils 2.40.
set -eu
cd "$(dirname "$0")"
small="-O1 -nostdlib -fno-asynchronous-unwind-tables -Wl,-z,max-page-size=16,-z,common-page-size=16,-z,noseparate-code,-z,norelro"
library="$small -fPIC -shared -Wl,-z,lazy links.c"

gcc $library -Wl,--hash-style=gnu -o rela.so
gcc $library -Wl,--hash-style=gnu,-z,pack-relative-relocs -o relr.so
i686-linux-gnu-gcc $library -Wl,--hash-style=sysv -o rel.so
gcc $small -DPROGRAM -DSTATIC -fno-pie -static links.c -o static
gcc $small -DPROGRAM -DSTATIC -fPIE -static-pie links.c -o static-pie
