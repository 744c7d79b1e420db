package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// version reads what the go command stamped, so that it is right however the program was built.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return describeBuild(info)
}

// describeBuild gives "v1.2.0 (commit 44742d6f0a1b, go1.26.8, linux/amd64)". The
// go command adds "+dirty" to the version of a modified checkout.
func describeBuild(info *debug.BuildInfo) string {
	release := info.Main.Version
	if release == "" || release == "(devel)" {
		release = "devel"
	}
	var details []string
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			details = append(details, fmt.Sprintf("commit %.12s", setting.Value))
		}
	}
	details = append(details, runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
	return fmt.Sprintf("%s (%s)", release, strings.Join(details, ", "))
}
