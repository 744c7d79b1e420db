package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/naming"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

func newSymbolizeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "symbolize REPORT|PROFILE|-|ADDRESS... [BINARY...]",
		Short: "Add functions and lines to a crash report's text, or to a profile",
		Long: `Print a report again with the names and lines of its frames: a sanitizer's report,
an Android tombstone, Apple's .ips or .crash, glibc's backtrace_symbols, a kernel
oops, or addresses in one binary. Other lines pass through, and - is standard input.
A profile of pprof, gperftools or jemalloc is written again as pprof, with its names.

With --server or UNWINDD_SERVER, names come from that server, which is first sent
the binaries and debug files that it lacks. The input is never sent.`,
		Example: `  ./app 2>&1 | unwindd symbolize - ./app
  unwindd symbolize tombstone_03 ./obj/local
  dmesg | unwindd symbolize - vmlinux ./modules
  unwindd symbolize 0x1139 ./app
  unwindd symbolize cpu.pb.gz ./app.debug -o named.pb.gz`,
		Args: withUsage(func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("give a report, or - for standard input")
			}
			return nil
		}),
	}
	s := &symbolizer{cmd: cmd}
	cmd.Flags().StringVar(&s.buildID, "build-id", "", "take the binary with this `ID` for bare addresses, for the kernel, for frames that give only its name, and for a profile's program")
	cmd.Flags().StringVarP(&s.output, "output", "o", "-", "the `FILE` to write, which may be the one that is read; - is standard output")
	s.files = addFileFlags(cmd)
	cmd.Flags().Lookup("server").DefValue = ""
	cmd.RunE = func(_ *cobra.Command, args []string) error { return s.run(args) }
	return cmd
}

// A symbolizer is one run of the symbolize command.
type symbolizer struct {
	cmd             *cobra.Command
	files           *fileFlags
	buildID, output string
	subject         string // what messages call the input
}

func (s *symbolizer) run(args []string) (err error) {
	s.subject = args[0]
	input, binaries, err := readInput(args)
	if err != nil {
		return s.blameInput(err)
	}
	name := s.nameText
	if naming.IsPprof(input) {
		name = s.nameProfile
	}
	out := s.cmd.OutOrStdout()
	if s.output != "-" {
		file, openErr := openOutput(s.output)
		if openErr != nil {
			return fmt.Errorf("the output %s: %w", api.Printable(s.output), diskfile.WithoutPath(openErr))
		}
		defer func() { err = errors.Join(err, file.close()) }()
		out = file
	}
	return s.files.withResolver(binaries, func(resolver engine.Resolver) error {
		tracer := engine.NewTracer(s.cmd.Context(), resolver)
		defer tracer.Close()
		return name(tracer, input, out)
	})
}

func (s *symbolizer) blameInput(err error) error {
	return fmt.Errorf("%s: %w", api.Printable(s.subject), diskfile.WithoutPath(err))
}

func (s *symbolizer) nameText(tracer *engine.Tracer, input []byte, out io.Writer) error {
	text, err := api.ReadText(bytes.NewReader(input))
	if err != nil {
		return s.blameInput(err)
	}
	resp, err := api.SymbolizeText(s.cmd.Context(), &unwindv1.SymbolizeTextRequest{Text: text, BuildId: s.buildID}, tracer, api.TextLimits{}, out)
	if field, ok := errors.AsType[*api.FieldError](err); ok && field.Field == "buildId" {
		return fmt.Errorf("--build-id: %w", field.Err)
	}
	s.tellGaps(resp.GetWarnings(), resp.GetMissingBuildIds())
	return err
}

func (s *symbolizer) nameProfile(tracer *engine.Tracer, input []byte, out io.Writer) error {
	const maxBytes = math.MaxInt32
	p, err := naming.Parse(input, naming.Limits{MaxBytes: maxBytes})
	if err != nil {
		return s.blameInput(err)
	}
	if s.output == "-" && isTerminal(os.Stdout) {
		return usageError(s.cmd, errors.New("a pprof profile is not text: name a file with -o"))
	}
	if s.buildID != "" {
		if err := naming.SetProgram(p, s.buildID); err != nil {
			return fmt.Errorf("--build-id: %w", err)
		}
	}
	report, err := naming.Pprof(tracer, p)
	if err != nil {
		return err
	}
	named, err := naming.Encode(p)
	if err != nil {
		return err
	}
	s.tellGaps(report.Warnings, report.MissingBuildIDs)
	fmt.Fprintf(s.cmd.ErrOrStderr(), "Named %d of the %d locations that had no name.\n", report.Named, report.Named+report.Unnamed)
	_, err = out.Write(named)
	return err
}

func (s *symbolizer) tellGaps(warnings, missing []string) {
	warn(s.cmd, s.subject, warnings...)
	if len(missing) > 0 {
		warn(s.cmd, s.subject, "no symbols were found for the build IDs "+strings.Join(missing, " "))
	}
}

var addressArgument = regexp.MustCompile(`^([\w.$:]+\+)?0[xX][[:xdigit:]]`)

// isAddress reports whether an argument is spelled as an address, and is no file.
func isAddress(arg string) bool {
	_, err := os.Stat(arg)
	return errors.Is(err, fs.ErrNotExist) && addressArgument.MatchString(arg)
}

// readInput takes the leading addresses for a text, or else reads the first argument. It returns the other arguments.
func readInput(args []string) (input []byte, rest []string, err error) {
	for len(args) > 0 && isAddress(args[0]) {
		input, args = fmt.Appendln(input, args[0]), args[1:]
	}
	switch {
	case input != nil:
		return input, args, nil
	case args[0] == "-":
		input, err = io.ReadAll(os.Stdin)
	default:
		input, err = os.ReadFile(args[0])
	}
	return input, args[1:], err
}
