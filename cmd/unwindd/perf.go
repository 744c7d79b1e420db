package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// conversion is one run of the perf command.
type conversion struct {
	cmd           *cobra.Command
	input, output string
	options       profile.Options
}

func newPerfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "perf FILE|- [BINARY...]",
		Short: "Unwind a perf recording into a profile",
		Long: `Unwind what 'perf record --call-graph dwarf' wrote, and write a pprof profile,
a flame graph as HTML, a timeline for the Firefox Profiler, folded stacks, or each
sample's PCs. A summary on standard error says how the walks ended.

With --server or UNWINDD_SERVER, tables and names come from that server, which is
first sent the sampled binaries and debug files that it lacks. The samples stay here.`,
		Example: `  perf record --call-graph dwarf ./myapp
  unwindd perf perf.data -o myapp.pb.gz
  unwindd perf perf.data --format html -o myapp.html
  perf record --call-graph dwarf -a -o - | unwindd perf - --server profiler:7420 -o all.pb.gz`,
		Args: withUsage(cobra.MinimumNArgs(1)),
	}
	c := &conversion{cmd: cmd}
	cmd.Flags().StringVar((*string)(&c.options.Format), "format", string(profile.Pprof), "the `FORMAT` to write: "+profile.Formats)
	cmd.Flags().StringVarP(&c.output, "output", "o", "-", "the `FILE` to write; - is standard output")
	files := addFileFlags(cmd)
	files.isForProfile = true
	cmd.Flags().Lookup("server").DefValue = ""
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := c.options.Format.Check(); err != nil {
			return usageError(cmd, err)
		}
		c.input, c.options.Cache = args[0], perfCache()
		c.options.JITDir, c.options.JITFiles = profile.SystemJITDir, slices.Clone(args[1:])
		if files.sysroot != "" {
			c.options.JITDir = filepath.Join(files.sysroot, "tmp")
			c.options.JITFiles = append(c.options.JITFiles, c.options.JITDir)
		}
		return files.withResolver(slices.DeleteFunc(args[1:], profile.IsJITFile), func(resolver engine.Resolver) error {
			c.options.Resolver = resolver
			return c.run(cmd.Context())
		})
	}
	return cmd
}

func (c *conversion) run(ctx context.Context) error {
	name, file := "standard input", os.Stdin
	if c.input != "-" {
		var err error
		if file, err = os.Open(c.input); err != nil {
			return fmt.Errorf("%s: %w", api.Printable(c.input), diskfile.WithoutPath(err))
		}
		defer file.Close()
		name = c.input
	}
	summary, err := c.convert(ctx, file, name)
	if summary != nil {
		for _, w := range summary.Warnings() {
			warn(c.cmd, cmp.Or(w.Subject, name), w.Text)
		}
		fmt.Fprint(c.cmd.ErrOrStderr(), summary)
		if isTerminal(os.Stderr) {
			fmt.Fprint(c.cmd.ErrOrStderr(), summary.Hottest())
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", api.Printable(name), err)
	}
	return nil
}

func (c *conversion) convert(ctx context.Context, file *os.File, name string) (*profile.Summary, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, diskfile.WithoutPath(err)
	}
	if err := c.checkEnds(file, info); err != nil {
		return nil, err
	}
	in, size := perfdata.Input{Stream: file}, int64(-2) // the bar adds one, and spins at -1
	switch {
	case info.IsDir():
		folder, err := openRecordingFolder(c.input)
		if err != nil {
			return nil, err
		}
		defer folder.close()
		in, size, c.options.Written = folder.Input, folder.size, folder.written
	case info.Mode().IsRegular():
		size, c.options.Written = info.Size(), info.ModTime()
		in = perfdata.Input{File: io.NewSectionReader(file, 0, size)}
	default:
		defer c.outlastInterrupt()()
	}
	if c.output != "-" || !isTerminal(os.Stdout) {
		bar := newProgress(c.cmd.ErrOrStderr(), api.Printable(name), size)
		defer bar.clear()
		in.Progress = bar.set
	}
	if c.output == "-" {
		return profile.Convert(ctx, in, c.cmd.OutOrStdout(), c.options)
	}
	out, err := openOutput(c.output)
	if err != nil {
		return nil, fmt.Errorf("the output %s: %w", api.Printable(c.output), diskfile.WithoutPath(err))
	}
	summary, err := profile.Convert(ctx, in, out, c.options)
	return summary, cmp.Or(out.close(), err)
}

// checkEnds refuses an input or an output that cannot be what the user meant.
func (c *conversion) checkEnds(file *os.File, info os.FileInfo) error {
	switch {
	case isTerminal(file):
		return errors.New("is a terminal: name a file, or pipe in 'perf record -o -'")
	case c.output == "-" && !c.options.Format.IsText() && isTerminal(os.Stdout):
		return fmt.Errorf("the %s profile is not text: name a file with -o, or use --format folded", c.options.Format)
	case c.output == "-":
		return nil
	}
	if existing, err := os.Stat(c.output); err == nil && os.SameFile(existing, info) {
		return errors.New("is also the output: name another file with -o")
	}
	return nil
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// outlastInterrupt lets the first Ctrl-C stop perf alone, so that the pipe is read to its end.
func (c *conversion) outlastInterrupt() (restore func()) {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	cancel := context.AfterFunc(interrupted, func() {
		stop()
		fmt.Fprintln(c.cmd.ErrOrStderr(), "\nunwindd: finishing when the input ends; Ctrl-C again quits")
	})
	return func() {
		cancel()
		stop()
	}
}

// outputFile is opened at once, since a live recording would be lost to a fault
// found at its end. Only a write empties it, so a bad input leaves an older profile in place.
type outputFile struct {
	file          *os.File
	isNew, hasOld bool // until the first write
}

func openOutput(path string) (*outputFile, error) {
	old, err := os.Stat(path)
	out := &outputFile{isNew: err != nil, hasOld: err == nil && old.Mode().IsRegular()}
	out.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666) //nolint:gosec // as os.Create does
	return out, err
}

func (f *outputFile) Write(p []byte) (int, error) {
	if f.hasOld {
		if err := f.file.Truncate(0); err != nil {
			return 0, err
		}
	}
	f.isNew, f.hasOld = false, false
	return f.file.Write(p)
}

func (f *outputFile) close() error {
	if f.isNew {
		defer os.Remove(f.file.Name())
	}
	return f.file.Close()
}
