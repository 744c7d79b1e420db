package client

import (
	"strings"
	"testing"
)

func TestParseServer(t *testing.T) {
	for server, want := range map[string]string{
		"127.0.0.1:9000":          "127.0.0.1:9000",
		"localhost:9000\r\n":      "localhost:9000",
		":9000":                   ":9000",
		"[::1]:9000":              "[::1]:9000",
		"[::1]":                   "[::1]:7420",
		"unwind.test":             "unwind.test:7420",
		"http://unwind.test":      "unwind.test:80",
		"HTTP://unwind.test:81/":  "unwind.test:81",
		"https://unwind.test":     "unwind.test:443 with TLS",
		"https://unwind.test:444": "unwind.test:444 with TLS",
	} {
		got, useTLS, err := parseServer(server)
		if useTLS {
			got += " with TLS"
		}
		if got != want || err != nil {
			t.Errorf("%q is %q, %v; want %q", server, got, err, want)
		}
	}
}

func TestBadServerAddress(t *testing.T) {
	for server, want := range map[string]string{
		"":                                "no host",
		"ftp://unwind.test":               `scheme "ftp"`,
		"unwind.test:http":                "invalid port",
		"http://unwind.test/v1/binaries":  "more than a host and a port",
		"http://me:secret@unwind.test":    "more than a host and a port",
		"http://me:secret@unwind.test:no": "invalid port",
	} {
		_, err := New(server)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v, want %q and no password", server, err, want)
		}
	}
}
