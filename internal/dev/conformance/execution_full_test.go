//go:build conformance && conformance_full && linux && amd64

package conformance

import "testing"

// matrix is every program at every level of optimisation, as whole processes
// unless C++ has a start. An empty cxx leaves C++ out.
func matrix(cc, cxx, cxxStart string) []execution {
	var all []execution
	for _, level := range []string{" -O0", " -O2", " -Os"} {
		all = append(all,
			execution{command: cc + level + " -fstack-clash-protection", source: "shapes.c"},
			execution{command: cc + level, source: "escapes.c"})
		if cxx != "" {
			all = append(all, execution{command: cxx + level, source: "exceptions.cc", start: cxxStart})
		}
	}
	return all
}

func TestExecutionMatrix(t *testing.T) {
	t.Run("x86_64", func(t *testing.T) {
		checkAccuracy(t, append(matrix("gcc", "g++", ""), matrix("clang-19", "clang++-19", "")...), nativeTargets...)
	})
	t.Run("musl", func(t *testing.T) { checkAccuracy(t, matrix("musl-gcc -static", "", ""), framesOnly) })
	for _, triple := range emulatedTriples {
		t.Run(triple, func(t *testing.T) {
			cross := " --target=" + triple
			// Stepping qemu through the loading of libstdc++ would take minutes for each build.
			gcc, clang := matrix(triple+"-gcc", triple+"-g++", "main"), matrix("clang-19"+cross, "clang++-19"+cross, "main")
			checkAccuracy(t, append(gcc, clang...), framesOnly)
		})
	}
}

func TestExecutionOfCodeThatIsNotAnalysed(t *testing.T) {
	for triple, goal := range mistimedTargets {
		t.Run(triple, func(t *testing.T) {
			var all []execution
			for _, cc := range []string{triple + "-gcc", "clang-19 -fasynchronous-unwind-tables --target=" + triple} {
				for _, flags := range []string{" -O0", " -O2", " -Os", " -O2 -fstack-clash-protection"} {
					all = append(all, execution{cc + " -static" + flags, "shapes.c", "main"})
				}
			}
			checkAccuracy(t, all, goal)
		})
	}
}

func TestExecutionOfInstalledPrograms(t *testing.T) {
	const text = " ../../../testdata/programs/common.h"
	checkAccuracy(t, []execution{
		{command: "ls -ln ../../../testdata/programs"},
		{command: `sed -E s/([A-Z]+)\(/<\1>/g` + text},
		{command: "gzip -9c" + text},
	}, nativeTargets...)
}
