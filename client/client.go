// Package client talks to an unwindd server over gRPC: it uploads binaries,
// and turns a PC and registers into the caller's frame or a whole stack.
//
// Requests and answers are the messages of package unwindv1. Build IDs may be
// in any spelling that the server reads, and may be aliases. The server's
// errors are gRPC statuses: status.Code(err) tells them apart.
package client

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

const defaultPort = "7420"

// DefaultAddress is where a server listens unless it is told otherwise.
const DefaultAddress = "127.0.0.1:" + defaultPort

// Client is a connection to one server. It is safe for concurrent use.
type Client struct {
	conn *grpc.ClientConn
	api  unwindv1.UnwindServiceClient

	supplying singleflight.Group // by build ID
}

// New returns a client for the server at an http or https URL, or at
// HOST[:PORT]. It connects on first use, and again whenever the connection is
// lost. The options override its own.
func New(server string, options ...grpc.DialOption) (*Client, error) {
	address, useTLS, err := parseServer(server)
	if err != nil {
		return nil, fmt.Errorf("server address: %w; write HOST:PORT or http://HOST:PORT", err)
	}
	transport := insecure.NewCredentials()
	if useTLS {
		transport = credentials.NewTLS(nil)
	}
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithDisableServiceConfig(), // or each connection waits for a DNS TXT look-up
		// A profiler should be back soon after its server; the default waits up to two minutes.
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retryBackoff, MinConnectTimeout: 20 * time.Second}),
		// A host that freezes or vanishes closes no connection, and calls would wait for ever.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 30 * time.Second}),
		grpc.WithWriteBufferSize(256 << 10),
	}
	conn, err := grpc.NewClient("dns:///"+address, append(defaults, options...)...)
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, api: unwindv1.NewUnwindServiceClient(conn)}, nil
}

// Close ends the connection and the calls in progress.
func (c *Client) Close() error { return c.conn.Close() }

func parseServer(server string) (address string, useTLS bool, err error) {
	server = strings.TrimSpace(server)
	if !strings.Contains(server, "://") {
		server = "//" + server
	}
	u, err := url.Parse(server)
	if err != nil {
		return "", false, errors.Unwrap(err) // the wrapper would quote a password
	}
	port, knownScheme := map[string]string{"": defaultPort, "http": "80", "https": "443"}[u.Scheme]
	switch {
	case !knownScheme:
		return "", false, fmt.Errorf("the scheme %q is not http or https", u.Scheme)
	case u.Host == "":
		return "", false, errors.New("no host")
	case u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "":
		return "", false, fmt.Errorf("%q has more than a host and a port", strings.TrimPrefix(u.Redacted(), "//"))
	case u.Port() != "":
		port = u.Port()
	}
	return net.JoinHostPort(u.Hostname(), port), u.Scheme == "https", nil
}
