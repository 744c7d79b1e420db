//go:build conformance

package page

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// WebDriver's codes for keys.
const (
	tab        = "\ue004"
	enter      = "\ue007"
	arrowRight = "\ue014"
	escape     = "\ue00c"
	endKey     = "\ue010"
	arrowDown  = "\ue015"
)

type object = map[string]any

// A browser is one WebDriver session. It can reach 127.0.0.1 alone.
type browser struct {
	t       testing.TB
	session string
	// expected are the HTTP codes that the test provokes. Any other message in the console fails it.
	expected []string
}

func startDriver(t testing.TB) (url string) {
	driver := exec.Command("chromedriver", "--port=0")
	out, err := driver.StdoutPipe()
	if err == nil {
		err = driver.Start()
	}
	if err != nil {
		t.Fatalf("%v: install chromium-driver", err)
	}
	t.Cleanup(func() {
		_ = driver.Process.Kill() // it may have ended
		_ = driver.Wait()
	})
	started := regexp.MustCompile(`started successfully on port (\d+)`)
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if port := started.FindStringSubmatch(lines.Text()); port != nil {
			go func() { _, _ = io.Copy(io.Discard, out) }()
			return "http://127.0.0.1:" + port[1]
		}
	}
	t.Fatal("chromedriver ended without naming its port")
	return ""
}

func newBrowser(t testing.TB) *browser {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--no-proxy-server", "--disable-dev-shm-usage", "--hide-scrollbars", "--disable-lcd-text", "--user-data-dir=" + t.TempDir(),
		"--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // or it will not start
	}
	b := &browser{t: t, session: startDriver(t) + "/session"}
	b.session += "/" + call[struct{ SessionID string }](b, "POST", "", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": object{"binary": chromium, "args": args}, "goog:loggingPrefs": object{"browser": "ALL"},
	}}}).SessionID
	t.Cleanup(func() { call[any](b, "DELETE", "", object{}) })
	t.Cleanup(b.checkConsole)
	b.resize(1200, 800)
	return b
}

func call[T any](b *browser, method, path string, body object) T {
	b.t.Helper()
	sent, err := json.Marshal(body)
	b.must(err)
	req, err := http.NewRequest(method, b.session+path, bytes.NewReader(sent))
	b.must(err)
	resp, err := http.DefaultClient.Do(req)
	b.must(err)
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	b.must(err)
	var answer struct{ Value T }
	if resp.StatusCode != http.StatusOK || json.Unmarshal(content, &answer) != nil {
		b.t.Fatalf("%s %.300s: %.600s", path, sent, content)
	}
	return answer.Value
}

func (b *browser) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) checkConsole() {
	for _, entry := range call[[]struct{ Message string }](b, "POST", "/se/log", object{"type": "browser"}) {
		if !slices.ContainsFunc(b.expected, func(code string) bool { return strings.Contains(entry.Message, "responded with a status of "+code) }) {
			b.t.Errorf("in the console: %s", entry.Message)
		}
	}
}

func (b *browser) devtools(command string, params object) object {
	b.t.Helper()
	return call[object](b, "POST", "/goog/cdp/execute", object{"cmd": command, "params": params})
}

func eval[T any](b *browser, expression string, args ...any) T {
	b.t.Helper()
	return call[T](b, "POST", "/execute/sync", object{"script": "return " + expression, "args": append([]any{}, args...)})
}

func (b *browser) open(url string) { call[any](b, "POST", "/url", object{"url": url}) }
func (b *browser) back()           { call[any](b, "POST", "/back", object{}) }
func (b *browser) reload()         { call[any](b, "POST", "/refresh", object{}) }

func (b *browser) resize(width, height int) {
	b.devtools("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

func (b *browser) prefer(scheme string) {
	b.devtools("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

// see waits until no page is loading and an element has some text.
func (b *browser) see(selector, text string) {
	b.t.Helper()
	const isThere = `!document.querySelector("body.loading") && [...document.querySelectorAll(arguments[0])].some(e => e.textContent.includes(arguments[1]))`
	for end := time.Now().Add(30 * time.Second); !eval[bool](b, isThere, selector, text); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(end) {
			b.t.Fatalf("no %s has %q in:\n%s", selector, text, eval[string](b, "document.body.innerText"))
		}
	}
}

func (b *browser) element(selector string) (path string) {
	b.t.Helper()
	const idKey = "element-6066-11e4-a52e-4f735466cecf" // as the WebDriver standard has it
	return "/element/" + call[map[string]string](b, "POST", "/element", object{"using": "css selector", "value": selector})[idKey]
}

func (b *browser) click(selector string) {
	b.t.Helper()
	call[any](b, "POST", b.element(selector)+"/click", object{})
}

// press types into whatever has the focus.
func (b *browser) press(keys string) {
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	call[any](b, "POST", "/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}})
}

func (b *browser) tabTo(selector string) {
	b.t.Helper()
	for range 25 {
		if b.press(tab); eval[bool](b, "document.activeElement.matches(arguments[0])", selector) {
			return
		}
	}
	b.t.Fatalf("Tab does not soon reach %s", selector)
}

// choose answers the file dialog of an input.
func (b *browser) choose(selector, path string) {
	call[any](b, "POST", b.element(selector)+"/value", object{"text": path})
}

// drop drags files onto an element, as from a file manager.
func (b *browser) drop(selector string, paths ...string) {
	b.t.Helper()
	at := eval[struct{ X, Y float64 }](b, `(e => (e.scrollIntoView({block: "nearest"}), e.getBoundingClientRect().toJSON()))(document.querySelector(arguments[0]))`, selector)
	for _, event := range []string{"dragEnter", "dragOver", "drop"} {
		b.devtools("Input.dispatchDragEvent", object{"type": event, "x": at.X + 9, "y": at.Y + 9, "data": object{"items": []any{}, "files": paths, "dragOperationsMask": 1}})
	}
}
