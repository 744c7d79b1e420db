//go:build conformance

package page

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
)

func TestATokenThatLacksAScopeIsToldSoInPlainWords(t *testing.T) {
	b, _ := visit(t, withTokens(t))
	b.expected = []string{"401", "403"}
	b.see("#token:focus", "")
	b.press("writer" + enter)
	b.see("#failure", "This token may not see the pages: it lacks the scope query. Sign in with another.")
	b.drop("h1", fixture.Path(t, "captures/tiny.core.gz"))
	b.see(".failed", "this token may not have files read: it lacks the scope query")
	b.press("reader" + enter)
	b.see("h1", "No binaries yet")
	b.drop("h1", fixture.Path(t, "elf/push.so"))
	b.see(".failed", "this token may not add binaries: it lacks the scope upload. Sign out, and sign in with another")
}

func TestACommandThatIsRunWithoutATokenNamesTheVariable(t *testing.T) {
	b, _ := visit(t, withTokens(t))
	b.expected = []string{"401"}
	b.see("#token:focus", "")
	b.press("s3cret" + enter)
	b.see("h1", "No binaries yet")
	b.drop("h1", fixture.Path(t, "elf/push.so"))
	b.see("h1", "push.so")
	b.search("10007")
	b.see(".frame", "return address")
	b.check(`document.body.innerText.split("export UNWINDD_TOKEN=").length == 2`)
	shell := exec.CommandContext(t.Context(), "sh", "-c", b.texts("pre")[0])
	shell.Env = []string{"PATH=" + os.Getenv("PATH")}
	if out, err := shell.CombinedOutput(); err != nil || !strings.Contains(string(out), "$UNWINDD_TOKEN, set that first") {
		t.Errorf("%v: %s", err, out)
	}
}
