package server

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"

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
	// scopeCrash is for a token that ships inside an app, so it is no part of anyToken.
	scopeCrash
	// scopeProfile writes to the next hop with the server's credentials. It is for agents, which need nothing else.
	scopeProfile

	anyToken = scopeQuery | scopeUpload | scopeDownload | scopeDelete
	// everyone needs no token.
	everyone scope = 1 << 7
)

var scopeNames = []string{"query", "upload", "download", "delete", "crash", "profile"}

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
type Tokens struct{ current atomic.Pointer[grantList] }

type grantList struct {
	grants   []grant
	replaced chan struct{} // closed once another list is current
}

// Replace puts the tokens of other in force, for a server that is running. It ends the streams whose tokens no longer allow them.
func (t *Tokens) Replace(other *Tokens) {
	close(t.current.Swap(&grantList{other.current.Load().grants, make(chan struct{})}).replaced)
}

type grant struct {
	digest [sha256.Size]byte // of the token, so that all compare in the same time
	scopes scope
	name   string // for the log
}

// ReadTokens reads lines of the form "TOKEN SCOPE[,SCOPE…] [name=NAME]", the scopes
// being query, upload, download, delete, crash and profile. It skips blank lines and those that start
// with #. An error names the line, but never quotes it.
func ReadTokens(r io.Reader) (*Tokens, error) {
	var grants []grant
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
		g.name = cmp.Or(g.name, fmt.Sprint("line-", number))
		grants = append(grants, g)
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(grants) == 0 {
		return nil, errors.New("there is no token in it")
	}
	tokens := &Tokens{}
	tokens.current.Store(&grantList{grants, make(chan struct{})})
	return tokens, nil
}

func readGrant(token, rest string) (grant, error) {
	g := grant{digest: sha256.Sum256([]byte(token))}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return g, errors.New("the token has a character that a header cannot carry: use printable ASCII")
	}
	rest, _, _ = strings.Cut(rest, "#")
	for word := range strings.FieldsSeq(strings.ReplaceAll(rest, ",", " ")) {
		if name, isName := strings.CutPrefix(word, "name="); isName {
			if name == "" || name == token || g.name != "" {
				return g, errors.New("write name=NAME once, with a name that is not the token: the log shows it")
			}
			g.name = name
			continue
		}
		i := slices.Index(scopeNames, strings.ToLower(word))
		if i < 0 {
			return g, fmt.Errorf("a word after the token is neither name=NAME nor one of the scopes %s", strings.Join(scopeNames, ", "))
		}
		g.scopes |= 1 << i
	}
	if g.scopes == 0 {
		return g, errors.New("the token has no scope: write TOKEN SCOPE[,SCOPE…]")
	}
	return g, nil
}

// find returns a token's scopes, and the name on its first line. It looks at every grant, whichever matches.
func (t *Tokens) find(token string) (scopes scope, name string) {
	digest, grants, first := sha256.Sum256([]byte(token)), t.current.Load().grants, 0
	for i := len(grants) - 1; i >= 0; i-- {
		matches := subtle.ConstantTimeCompare(digest[:], grants[i].digest[:])
		scopes |= scope(subtle.ConstantTimeSelect(matches, int(grants[i].scopes), 0))
		first = subtle.ConstantTimeSelect(matches, i, first)
	}
	if scopes == 0 {
		return 0, ""
	}
	return scopes, grants[first].name
}
