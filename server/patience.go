package server

import (
	"errors"
	"slices"
	"time"
)

var errSlow = errors.New("the client is too slow")

// headway is how much a client must move within the timeout. A timeout on each
// read would let a byte a minute hold a request for ever.
const headway = 64 << 10

// patience is the time left for a client to make its next headway. Only waits for the client use it up.
type patience struct {
	timeout, waited time.Duration
	moved           int
}

func (p *patience) left() time.Duration { return p.timeout - p.waited }

func (p *patience) spend(since time.Time, moved int) {
	p.waited += time.Since(since)
	if p.moved += moved; p.moved >= headway {
		p.waited, p.moved = 0, 0
	}
}

// An impatientConn gives up on a peer that stops reading.
type impatientConn struct {
	*greetedConn
	timeout time.Duration
}

func (c impatientConn) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, headway) {
		if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(part)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
