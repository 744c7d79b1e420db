//go:build conformance

package page

import (
	"encoding/base64"
	"flag"
	"os"
	"testing"

	"github.com/unwindd/unwindd/server"
)

var update = flag.Bool("update", false, "retake docs/page.png")

func TestAFunctionOfTheCLibrary(t *testing.T) {
	b, _ := visit(t, server.Options{})
	b.prefer("light")
	b.resize(1200, 770)
	b.drop("h1", systemLibc)
	b.see("h1", "libc.so.6")
	b.press(tab + tab + "qsort_r+0x40" + enter)
	b.see(".frame", "saved rbx")
	if *update {
		png, err := base64.StdEncoding.DecodeString(b.devtools("Page.captureScreenshot", object{})["data"].(string))
		b.must(err)
		b.must(os.WriteFile("../../../../docs/page.png", png, 0o644))
	}
}
