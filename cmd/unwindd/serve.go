package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/server"
	"github.com/unwindd/unwindd/store"
)

type serveFlags struct {
	listen, data string
	memory       byteSize
	maxUpload    byteSize
	maxRequest   byteSize
	drainTimeout time.Duration
	logLevel     slog.Level

	debuginfod        urlList
	debuginfodTimeout time.Duration
}

func newServeCommand() *cobra.Command {
	f := serveFlags{memory: 512 << 20, maxUpload: 8 << 30, maxRequest: 256 << 20}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service",
		Long: `Run the service, with gRPC and REST on one port.

SIGTERM or Ctrl-C lets the requests in progress finish; a second signal does not.
A flag overrides its variable.`,
		Example: `  unwindd serve
  unwindd serve --listen 127.0.0.1:9000 --data /var/lib/unwindd
  UNWINDD_DATA=/var/lib/unwindd UNWINDD_MEMORY=2GiB unwindd serve`,
		Args: withUsage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: f.logLevel}))
			return serve(cmd.Context(), f, log)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", client.DefaultAddress, "listen on `ADDR`, which is HOST:PORT")
	flags.StringVar(&f.data, "data", "unwindd-data", "keep uploads and their tables in `DIR`")
	flags.Var(&f.memory, "memory", "keep up to `SIZE` of tables in memory")
	flags.Var(&f.maxUpload, "max-upload", "refuse files larger than `SIZE`")
	flags.Var(&f.maxRequest, "max-request", "refuse other requests larger than `SIZE`")
	flags.Var(&f.debuginfod, "debuginfod", "fetch missing binaries and symbols from the debuginfod server at `URL`; may be repeated")
	flags.DurationVar(&f.debuginfodTimeout, "debuginfod-timeout", 90*time.Second, "give up on a file from debuginfod after `DURATION`")
	// Kubernetes kills a process 30 s after SIGTERM.
	flags.DurationVar(&f.drainTimeout, "drain-timeout", 25*time.Second, "at shutdown, wait up to `DURATION` for requests")
	flags.TextVar(&f.logLevel, "log-level", slog.LevelInfo, "log at `LEVEL` and above: debug, info, warn or error")
	flags.VisitAll(bindVariable)
	return cmd
}

func serve(ctx context.Context, f serveFlags, log *slog.Logger) (err error) {
	// An empty address would mean every interface, and is most likely an unset shell variable.
	if f.listen == "" || f.data == "" {
		return errors.New("--listen and --data cannot be empty")
	}
	ctx, restoreSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()

	// Listening comes first, so that a busy port leaves no data folder behind.
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return fmt.Errorf("%w; choose another HOST:PORT with --listen or UNWINDD_LISTEN", err)
	}
	defer listener.Close()
	st, err := store.Open(f.data, store.Options{MemoryBudget: int64(f.memory), Logger: log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close()) }()

	srv := server.New(st, server.Options{
		MaxUploadBytes:    int64(f.maxUpload),
		MaxRequestBytes:   int(min(f.maxRequest, math.MaxInt)),
		SpoolDir:          f.data,
		Debuginfod:        f.debuginfod,
		DebuginfodTimeout: f.debuginfodTimeout,
		Logger:            log,
	})
	served := make(chan error, 1)
	go func() { served <- srv.Serve(listener) }()
	log.Info("serving gRPC and REST", "address", listener.Addr(), "data", f.data)
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		log.Warn("there is no authentication: whoever reaches this address can upload and delete")
	}

	select {
	case err = <-served:
	case <-ctx.Done():
	}
	restoreSignals() // a second signal ends the process
	log.Info("draining", "timeout", f.drainTimeout)
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.drainTimeout)
	defer cancel()
	if drainErr := srv.Shutdown(drain); drainErr != nil {
		err = errors.Join(err, fmt.Errorf("requests were cut off after %s: %w", f.drainTimeout, drainErr))
	}
	return err
}
