package main

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	_ "net/http/pprof" // only startPprof serves the default mux
	"time"
)

// startPprof serves Go's profiles on a port of their own, since they take no token.
func startPprof(address string, log *slog.Logger) (stop func() error, err error) {
	at, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--pprof: %w", err)
	}
	if !at.IP.IsLoopback() {
		return nil, fmt.Errorf("--pprof: %s is not on loopback; write 127.0.0.1:PORT", address)
	}
	listener, err := net.ListenTCP("tcp", at)
	if err != nil {
		return nil, fmt.Errorf("--pprof: %w", err)
	}
	log.Info("profiles are at /debug/pprof/", "address", listener.Addr().String())
	s := &http.Server{ReadHeaderTimeout: time.Minute}
	go func() { _ = s.Serve(listener) }() // returns only once it is closed
	return s.Close, nil
}
