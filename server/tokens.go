package server

import (
	"bufio"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// scope is a set of things that a token may do.
type scope uint8

const (
	scopeQuery scope = 1 << iota
	scopeUpload
	scopeDownload
	scopeDelete

	anyToken = scopeQuery | scopeUpload | scopeDownload | scopeDelete
	// everyone needs no token.
	everyone scope = 1 << 7
)

var scopeNames = []string{"query", "upload", "download", "delete"}

func (s scope) String() string {
	var names []string
	for i, name := range scopeNames {
		if s&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// Tokens are the bearer tokens that a server accepts.
type Tokens struct{ grants []grant }

type grant struct {
	digest [sha256.Size]byte // of the token, so that all compare in the same time
	scopes scope
}

// ReadTokens reads lines of the form "TOKEN SCOPE[,SCOPE…]", the scopes being
// query, upload, download and delete. It skips blank lines and those that start
// with #. An error names the line, but never quotes it.
func ReadTokens(r io.Reader) (*Tokens, error) {
	tokens := &Tokens{}
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	for number := 1; lines.Scan(); number++ {
		words := strings.Fields(lines.Text())
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		g, err := readGrant(words[0], strings.Join(words[1:], " "))
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		tokens.grants = append(tokens.grants, g)
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(tokens.grants) == 0 {
		return nil, errors.New("there is no token in it")
	}
	return tokens, nil
}

func readGrant(token, scopes string) (grant, error) {
	g := grant{digest: sha256.Sum256([]byte(token))}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return g, errors.New("the token has a character that a header cannot carry: use printable ASCII")
	}
	scopes, _, _ = strings.Cut(scopes, "#")
	for name := range strings.FieldsSeq(strings.ReplaceAll(strings.ToLower(scopes), ",", " ")) {
		i := slices.Index(scopeNames, name)
		if i < 0 {
			return g, fmt.Errorf("a word after the token is not one of the scopes %s", strings.Join(scopeNames, ", "))
		}
		g.scopes |= 1 << i
	}
	if g.scopes == 0 {
		return g, errors.New("the token has no scope: write TOKEN SCOPE[,SCOPE…]")
	}
	return g, nil
}

// scopesOf looks at every grant, whichever matches.
func (t *Tokens) scopesOf(token string) (scopes scope) {
	digest := sha256.Sum256([]byte(token))
	for i := range t.grants {
		g := &t.grants[i]
		scopes |= scope(subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(digest[:], g.digest[:]), int(g.scopes), 0))
	}
	return scopes
}
