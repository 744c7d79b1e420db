package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/profile/otlp"
	"github.com/unwindd/unwindd/server"
	"github.com/unwindd/unwindd/store"
)

type serveFlags struct {
	listen, data     string
	reports          string
	otlpForward      string
	store            *store.Options
	server           *serverFlags
	maxMemory        int64
	helpAll          bool
	drainTimeout     time.Duration
	logLevel         slog.Level
	logFormat, pprof string
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service",
		Long: `Run the service, with gRPC and REST on one port.

SIGTERM or Ctrl-C lets the requests in progress finish; a second signal does not.
SIGHUP reads the tokens and the certificate again. A flag overrides its variable.`,
		Example: `  unwindd serve
  unwindd serve --listen 127.0.0.1:9000 --data /var/lib/unwindd
  UNWINDD_DATA=/var/lib/unwindd UNWINDD_MAX_MEMORY=2GiB unwindd serve`,
		Args: withUsage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.helpAll {
				return cmd.Help()
			}
			logging := &slog.HandlerOptions{Level: f.logLevel}
			switch strings.ToLower(f.logFormat) {
			case "text":
				return serve(cmd.Context(), f, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), logging)))
			case "json":
				return serve(cmd.Context(), f, slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), logging)))
			}
			return usageError(cmd, errors.New("--log-format is text or json"))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", client.DefaultAddress, "listen on `ADDR`, which is HOST:PORT")
	flags.StringVar(&f.data, "data", "unwindd-data", "keep uploads and their tables in `DIR`")
	addShare(flags, &f.maxMemory, "max-memory", "keep the process within `SIZE` of memory", "the cgroup's limit, or else half of the machine")
	flags.StringVar(&f.reports, "reports", "", "take crashes from Crashpad and Breakpad, and put their reports in `DIR|URL`")
	flags.StringVar(&f.otlpForward, "otlp-forward", "", "take OTLP profiles, name them, and pass them on to `URL`: http(s)://… or grpc(s)://…")
	f.store = addStoreFlags(flags)
	f.server = addServerFlags(flags)
	// Kubernetes kills a process 30 s after SIGTERM.
	flags.DurationVar(&f.drainTimeout, "drain-timeout", 25*time.Second, "at shutdown, wait up to `DURATION` for requests")
	flags.TextVar(&f.logLevel, "log-level", slog.LevelInfo, "log at `LEVEL` and above: debug, info, warn or error")
	flags.StringVar(&f.logFormat, "log-format", "text", "write the log as `FORMAT`: text or json")
	flags.StringVar(&f.pprof, "pprof", "", "serve Go's profiles at the loopback `ADDR`")
	flags.VisitAll(bindVariable)
	flags.BoolVar(&f.helpAll, "help-all", false, "help, with the flags for limits and tuning")
	shortenHelp(cmd, &f.helpAll)
	return cmd
}

// newExporter takes the server's credentials from where OpenTelemetry's own programs do.
func newExporter(url string) (*otlp.Exporter, error) {
	headers, err := otlp.HeadersFromEnvironment()
	if err != nil {
		return nil, err
	}
	return otlp.NewExporter(url, headers)
}

func serve(ctx context.Context, f serveFlags, log *slog.Logger) (err error) {
	// An empty address would mean every interface, and is most likely an unset shell variable.
	if f.listen == "" || f.data == "" {
		return errors.New("--listen and --data cannot be empty")
	}
	const leastMemory = 32 << 20 // With less, an idle server would refuse every request as busy.
	if f.maxMemory != 0 && f.maxMemory < leastMemory {
		return fmt.Errorf("--max-memory is %s, and the server needs at least 32 MiB: write a size with its unit, such as 1GiB", (*byteSize)(&f.maxMemory))
	}
	ctx, restoreSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	const chooseAnother = "%w; choose another HOST:PORT with --listen or UNWINDD_LISTEN"
	address, err := net.ResolveTCPAddr("tcp", f.listen)
	if err != nil {
		return fmt.Errorf(chooseAnother, err)
	}
	opts, err := f.server.options(address)
	if err != nil {
		return err
	}
	if f.otlpForward != "" {
		opts.NextHop, err = newExporter(f.otlpForward)
		if err != nil {
			return fmt.Errorf("--otlp-forward: %w", err)
		}
		defer opts.NextHop.Close()
	}
	go f.server.reloadOn(ctx, hangups, opts.Tokens, log)
	// Listening comes first, so that a busy port leaves no data folder behind.
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf(chooseAnother, err)
	}
	defer listener.Close()
	if f.pprof != "" {
		stop, err := startPprof(f.pprof, log)
		if err != nil {
			return err
		}
		defer func() { _ = stop() }() // the process is ending
	}
	opts.MaxMemory = cmp.Or(f.maxMemory, capacity.Memory())
	capacity.ConfigureServer(opts.MaxMemory)
	f.store.MaxMemory, f.store.Logger = opts.MaxMemory, log
	st, err := store.Open(f.data, *f.store)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close()) }()

	if f.reports != "" {
		opts.Reports, err = server.OpenReports(f.reports, st)
		if err != nil {
			return fmt.Errorf("--reports: %w", err)
		}
	}
	opts.SpoolDir, opts.Logger = f.data, log
	srv := server.New(st, opts)
	served := make(chan error, 1)
	go func() { served <- srv.Serve(listener) }()
	log.Info("serving gRPC and REST", "address", listener.Addr().String(), "data", f.data, "maxMemory", (*byteSize)(&opts.MaxMemory).String(), "tls", opts.TLS != nil, "tokens", opts.Tokens != nil)
	if !address.IP.IsLoopback() && opts.Tokens != nil && opts.TLS == nil {
		log.Warn("tokens and stack bytes cross the network unencrypted: use --tls-cert, unless a proxy or a mesh encrypts them")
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
