package web

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

// A curl writes commands that reach the server as the browser did.
type curl struct {
	origin    string
	hasTokens bool
}

func (s *Site) curl(r *http.Request) curl {
	if s.HasTLS || strings.EqualFold(r.Header.Get("X-Forwarded-Proto"), "https") {
		return curl{"https://" + r.Host, s.HasTokens}
	}
	return curl{"http://" + r.Host, s.HasTokens}
}

// command never holds the token, because pages get pasted and photographed.
func (c curl) command(target string, options ...string) string {
	line := "curl -sS"
	if c.hasTokens {
		line += ` -H "Authorization: Bearer $UNWINDD_TOKEN"`
	}
	for _, word := range append(options, c.origin+target) {
		line += " " + shellWord(word)
	}
	return line
}

func (c curl) about(buildID, format string, args ...any) string {
	return c.command("/v1/binaries/" + buildID + fmt.Sprintf(format, args...))
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
