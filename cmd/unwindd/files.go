package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/resolve/debuginfod"
	"github.com/unwindd/unwindd/internal/resolve/local"
	"github.com/unwindd/unwindd/internal/resolve/uploading"
	"github.com/unwindd/unwindd/internal/sources"
)

// fileFlags say where binaries and debug files are found, for every command that reads them here.
type fileFlags struct {
	cmd                       *cobra.Command
	server                    *remote
	sysroot                   string
	debuginfod, symbolServers urlList

	// These are set by the commands that show source.
	sourceLines uint32
	sources     sources.Tree

	isForProfile bool // which has shorter names than a report
	// These are set by the recorder. One that is endless waits for no server: the files here will do until that is back.
	isLive, isEndless bool
}

// filesHelp ends the help of those commands.
const filesHelp = `

Binaries and debug files are looked for among the files and folders named after
the first argument, at the paths that a process knew, in /usr/lib/debug and perf's
cache, and on the servers named by --debuginfod and --symbol-server.`

func addFileFlags(cmd *cobra.Command) *fileFlags {
	f := addFetchFlags(cmd)
	cmd.Flags().StringVar(&f.sysroot, "sysroot", "", "look for a process's files, and installed debug files, under `DIR` instead of /")
	cmd.Long += filesHelp
	return f
}

// addFetchFlags adds only those that name servers.
func addFetchFlags(cmd *cobra.Command) *fileFlags {
	f := &fileFlags{cmd: cmd, server: addRemoteFlags(cmd)}
	cmd.Flags().Var(&f.debuginfod, "debuginfod", "fetch missing binaries and debug files from the debuginfod server at `URL`; may be repeated")
	cmd.Flags().Var(&f.symbolServers, "symbol-server", "fetch them from the Breakpad, Microsoft or SSQP symbol server at `URL`; may be repeated")
	return f
}

func (f *fileFlags) canFetch() bool { return len(f.debuginfod)+len(f.symbolServers) > 0 }

// hasServer reports whether a flag or a variable names one.
func (f *fileFlags) hasServer() bool { return f.cmd.Flags().Changed("server") && f.server.server != "" }

// newFinder returns one that the caller closes. It passes over what is no binary in a folder.
func (f *fileFlags) newFinder(paths []string) (*local.Finder, error) {
	finder := &local.Finder{
		Root: f.sysroot, DebugDir: local.SystemDebugDir, PerfCache: perfCache(), Sources: &f.sources, IsLive: f.isLive, LeaveMangled: f.isForProfile,
	}
	if f.sysroot != "" {
		info, err := os.Stat(f.sysroot)
		if err != nil || !info.IsDir() {
			return nil, fmt.Errorf("--sysroot: %s is not a folder", api.Printable(f.sysroot))
		}
	}
	for in := range pathInputs(paths) {
		err := finder.Add(f.cmd.Context(), in.path, !in.found)
		if err != nil && !in.found {
			return nil, fmt.Errorf("%s: %w", api.Printable(in.path), err)
		}
	}
	if !f.canFetch() {
		return finder, nil
	}
	cache, err := os.UserCacheDir()
	if err == nil {
		finder.Downloads, err = local.NewDownloads(f.cmd.Context(), filepath.Join(cache, "unwindd", "debuginfod"), debuginfod.Options{
			Servers: f.debuginfod, SymbolServers: f.symbolServers, Timeout: downloadTimeout, MaxBytes: maxDownloadBytes,
			Logger: slog.New(slog.NewTextHandler(f.cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		})
	}
	if err != nil {
		return nil, fmt.Errorf("the folder for downloads: %w", err)
	}
	return finder, nil
}

// These bound one download. The user can end a slow one sooner.
const (
	downloadTimeout  = 30 * time.Minute
	maxDownloadBytes = 16 << 30
)

// perfCache returns the folder where perf keeps copies of binaries.
func perfCache() string {
	home, err := os.UserHomeDir()
	if err != nil {
		return os.Getenv("PERF_BUILDID_DIR")
	}
	return cmp.Or(os.Getenv("PERF_BUILDID_DIR"), filepath.Join(home, ".debug"))
}

// withResolver runs job with the files here and, if one is named, the server.
func (f *fileFlags) withResolver(paths []string, job func(engine.Resolver) error) error {
	finder, err := f.newFinder(paths)
	if err != nil {
		return err
	}
	defer finder.Close()
	if !f.hasServer() {
		return job(finder)
	}
	return f.server.use(func(c *client.Client) error {
		resolver := &uploading.Resolver{Files: finder, Server: c, SourceLines: f.sourceLines}
		// The resolver waits minutes for its server, which a wrong address should not cost.
		if err := resolver.Ping(f.cmd.Context()); err != nil && (!f.isEndless || status.Code(err) != codes.Unavailable) {
			return err
		}
		if f.isEndless {
			return job(resolver)
		}
		resolver.MaxOutage = 2 * time.Minute
		err := job(resolver)
		if failure := resolver.Err(); failure != nil {
			err = errors.Join(err, fmt.Errorf("from some point on, only the files here were used: %w", failure))
		}
		return err
	})
}

// fileOrID runs here on the builds in the file args[0]. If there is no such file and that is spelled as a build ID,
// it runs stored, unless no server is named and the user has said where else to look.
func (f *fileFlags) fileOrID(args []string, here func([]*local.Build) error, stored func(*client.Client) error) error {
	finder, err := f.newFinder(args[1:])
	if err != nil {
		return err
	}
	defer finder.Close()
	builds, err := finder.Open(f.cmd.Context(), inBundle(args[0]))
	if err == nil {
		return here(builds)
	}
	id, idErr := buildid.Parse(args[0])
	if idErr != nil || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if f.hasServer() || len(args) == 1 && f.sysroot == "" && !f.canFetch() {
		if err := f.server.use(stored); err != nil {
			return fmt.Errorf("no such file; as a build ID: %w", err)
		}
		return nil
	}
	build := finder.Find(f.cmd.Context(), &engine.ModuleRef{BuildID: id})
	if len(build.Files) == 0 {
		return errors.New("no such file, and no file that was found has this build ID")
	}
	return here([]*local.Build{build})
}
