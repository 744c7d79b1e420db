#!/bin/sh
# Builds the Go fixtures. They have a runtime of our own, so they are small and
# cannot run. $GO_1_18 and $GO_1_26 are the go commands of those releases.
set -eu
cd "$(dirname "$0")"
tmp=$(mktemp -d)
trap 'rm -r "$tmp"' EXIT
unset GOROOT
echo 'package main; func main() {}' >"$tmp/main.go"
echo "packagefile runtime=$tmp/runtime.a" >"$tmp/imports"

# build GO OS ARCH OUTPUT [LINKER FLAGS]
build() {
	go=$1 output=$4
	export GOOS="$2" GOARCH="$3"
	shift 4
	asm="$go tool asm -p runtime -trimpath $PWD -I $($go env GOROOT)/pkg/include -D GOARCH_$GOARCH"
	$asm -gensymabis -o "$tmp/abis" runtime.s
	$asm -o "$tmp/asm.o" runtime.s
	$go tool compile -p runtime -trimpath "$PWD" -symabis "$tmp/abis" -pack -o "$tmp/runtime.a" runtime.go
	GOOS= GOARCH= $go tool pack r "$tmp/runtime.a" "$tmp/asm.o"
	$go tool compile -p main -trimpath "$tmp" -o "$tmp/main.o" "$tmp/main.go"
	$go tool link -importcfg "$tmp/imports" -s -w -E main \
		-buildid Aa0_-Aa0_-Aa0_-Aa0_-/Bb1_-Bb1_-Bb1_-Bb1_- "$@" -o "$output" "$tmp/main.o"
	chmod -x "$output"
}

for arch in amd64 386 arm64 arm riscv64 ppc64le s390x; do
	build "$GO_1_26" linux $arch linux-$arch -R 4096
done
build "$GO_1_26" darwin arm64 darwin-arm64
build "$GO_1_26" windows amd64 windows-amd64
build "$GO_1_18" linux amd64 linux-amd64-1.18

# external OS ARCH TARGET FLAGS [SUFFIX] links with Debian 12's lld-19, and puts C ahead of Go's code.
external() {
	echo 'int _cgo_stub_export; int c_start(int n) { return n + 1; }' | clang-19 --target="$3" -O -x c -c - -o "$tmp/c.o"
	printf '#!/bin/sh\nexec clang-19 --target=%s -fuse-ld=lld -nostdlib %s "$@" %s\n' "$3" "$tmp/c.o" "$4" >"$tmp/cc"
	chmod +x "$tmp/cc"
	build "$GO_1_26" "$1" "$2" "$1-$2-external${5-}" -buildmode=pie -linkmode=external -debugtextsize=512 -extld "$tmp/cc"
}
external linux amd64 x86_64-linux-gnu -Wl,-e,c_start
external darwin arm64 arm64-apple-macos13 -Wl,-e,_c_start,-fixup_chains
for library in mingwex mingw32; do ar rc "$tmp/lib$library.a"; done # which Go asks for
external windows 386 i686-windows-gnu "-Wl,-e,c_start -L$tmp" .exe
