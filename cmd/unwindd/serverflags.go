package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/unwindd/unwindd/server"
)

// serverFlags are those of serve that become server.Options.
type serverFlags struct {
	tokenFile, tlsCert, tlsKey string
	allowAnonymous             bool

	maxUpload, maxRequest, requestMemory, expandMemory byteSize
	maxSamples, maxMappings, maxInFlight, maxStreams   count
	clientTimeout, debuginfodTimeout                   timeout
	debuginfod                                         urlList
}

func addServerFlags(flags *pflag.FlagSet) *serverFlags {
	f := &serverFlags{
		maxUpload: 8 << 30, maxRequest: 256 << 20, requestMemory: 1 << 30, expandMemory: 512 << 20,
		maxSamples: 500_000, maxMappings: 500_000, maxInFlight: 4096, maxStreams: 10_000,
		clientTimeout: timeout(time.Minute), debuginfodTimeout: timeout(90 * time.Second),
	}
	flags.StringVar(&f.tokenFile, "token-file", "", "require a token from `FILE`, whose lines are TOKEN SCOPE[,SCOPE…]")
	flags.BoolVar(&f.allowAnonymous, "allow-anonymous", false, "serve without tokens beyond loopback, or behind a proxy")
	flags.StringVar(&f.tlsCert, "tls-cert", "", "require TLS, with the certificate chain in the PEM `FILE`")
	flags.StringVar(&f.tlsKey, "tls-key", "", "the PEM `FILE` with the certificate's key")
	flags.Var(&f.maxUpload, "max-upload", "refuse uploads and captures larger than `SIZE`")
	flags.Var(&f.maxRequest, "max-request", "refuse a JSON body or gRPC message larger than `SIZE`")
	flags.Var(&f.requestMemory, "request-memory", "hold up to `SIZE` of JSON bodies and gRPC messages at once")
	flags.Var(&f.expandMemory, "expand-memory", "give zstd and xz up to `SIZE` of windows at once")
	flags.Var(&f.maxSamples, "max-samples", "refuse a request with over `N` samples, addresses or build IDs")
	flags.Var(&f.maxMappings, "max-mappings", "refuse a request with over `N` mappings")
	flags.Var(&f.maxInFlight, "max-in-flight", "answer up to `N` requests at once")
	flags.Var(&f.maxStreams, "max-streams", "keep up to `N` streams of profilers open")
	flags.Var(&f.clientTimeout, "client-timeout", "drop a client that moves under 64 KiB in `DURATION`")
	flags.Var(&f.debuginfod, "debuginfod", "fetch missing binaries and symbols from the debuginfod server at `URL`; may be repeated")
	flags.Var(&f.debuginfodTimeout, "debuginfod-timeout", "give up on a file from debuginfod after `DURATION`")
	return f
}

// options reads the files that the flags name, for a server that is to listen at address.
func (f *serverFlags) options(address *net.TCPAddr) (opts server.Options, err error) {
	opts = server.Options{
		AllowAnonymous: f.allowAnonymous,
		MaxUploadBytes: int64(f.maxUpload), MaxRequestBytes: int(min(f.maxRequest, math.MaxInt)), RequestMemory: int64(f.requestMemory),
		MaxSamples: int(f.maxSamples), MaxMappings: int(f.maxMappings), MaxInFlight: int(f.maxInFlight), MaxStreams: int(f.maxStreams),
		ExpandMemory: int64(f.expandMemory), ClientTimeout: time.Duration(f.clientTimeout),
		Debuginfod: f.debuginfod, DebuginfodTimeout: time.Duration(f.debuginfodTimeout),
	}
	switch {
	case f.tokenFile != "" && f.allowAnonymous:
		return opts, errors.New("--token-file and --allow-anonymous contradict each other: keep one")
	case f.tokenFile != "":
		if opts.Tokens, err = readTokens(f.tokenFile); err != nil {
			return opts, fmt.Errorf("--token-file: %w", err)
		}
	case !address.IP.IsLoopback() && !f.allowAnonymous:
		return opts, fmt.Errorf("whoever reaches %s could upload, download and delete: require tokens with --token-file, or pass --allow-anonymous", address)
	}
	if (f.tlsCert == "") != (f.tlsKey == "") {
		return opts, errors.New("--tls-cert and --tls-key go together")
	}
	if f.tlsCert != "" {
		certificate, err := tls.LoadX509KeyPair(f.tlsCert, f.tlsKey)
		if err != nil {
			return opts, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		opts.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	return opts, nil
}

func readTokens(path string) (*server.Tokens, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return server.ReadTokens(file)
}
