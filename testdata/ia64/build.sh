#!/bin/sh
# Rebuilds the IA-64 fixtures, with Debian 12's binutils-ia64-linux-gnu.
# descriptors.changes is worked out from descriptors.s, not generated.
set -eu
cd "$(dirname "$0")"
tmp=$(mktemp -d)
trap 'rm -r "$tmp"' EXIT
for name in descriptors chain; do
	ia64-linux-gnu-as $name.s -o "$tmp/$name.o"
	ia64-linux-gnu-ld -e 0x10000 -Ttext=0x10000 -z max-page-size=4096 "$tmp/$name.o" -o $name
done
ia64-linux-gnu-ld -e 0x10000 -Ttext=0x10000 -z max-page-size=4096 -z separate-code "$tmp/chain.o" -o chain-separate-code
chmod -x descriptors chain chain-separate-code
