// Package flame shows a profile in a browser, as a flame graph and a table of functions.
//
// The view is one element, <flame-graph>, which carries its profile as base64 of
// gzipped JSON. No name is ever markup, and a page's policy need allow nothing inline.
package flame

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"

	pprof "github.com/google/pprof/profile"
)

var (
	//go:embed view/stacks.js
	stacksScript string
	//go:embed view/graph.js
	graphScript string
	//go:embed view/element.js
	elementScript string
	//go:embed view/flame.html
	markup string

	// Script is the module that a page with an Element must load.
	Script = stacksScript + graphScript + elementScript
	// Style is its style sheet.
	//go:embed view/flame.css
	Style string

	templates = template.Must(template.New("").Parse(markup))
)

// Element returns the view of a profile, for a page that has Script and Style.
func Element(p *pprof.Profile) (template.HTML, error) {
	d, err := dataOf(p)
	if err != nil {
		return "", err
	}
	packed, err := d.pack()
	if err != nil {
		return "", err
	}
	// Base64 needs no escaping, which would take long for megabytes.
	attribute := template.HTMLAttr(`data-profile="` + packed + `"`)
	var html strings.Builder
	err = templates.ExecuteTemplate(&html, "element", attribute)
	return template.HTML(html.String()), err
}

// WriteHTML writes a whole page, which needs no network and is allowed none.
func WriteHTML(w io.Writer, p *pprof.Profile, title string) error {
	element, err := Element(p)
	if err != nil {
		return err
	}
	return templates.ExecuteTemplate(w, "file", map[string]any{
		"Title":   text(title),
		"Policy":  fmt.Sprintf("default-src 'none'; img-src data:; script-src %s; style-src %s", policyHash(Script), policyHash(Style)),
		"Script":  template.JS(Script),
		"Style":   template.CSS(Style),
		"Element": element,
	})
}

// policyHash hashes as a browser does, which has by then dropped the carriage returns of a checkout on Windows.
func policyHash(inline string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(inline, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
