package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/unwindd/unwindd/internal/profile"
)

// These rates are off the round numbers at which programs do things themselves.
const (
	defaultFrequency    = 999
	continuousFrequency = 99
	// The kernel's clocks tick no faster.
	maxFrequency = 100_000
)

// recording is one run of the record command.
type recording struct {
	cmd   *cobra.Command
	files *fileFlags

	command []string
	pids    []int
	cgroup  string
	all     bool

	frequency       int
	duration, every time.Duration
	format          profile.Format
	output, pushURL string
}

func newRecordCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "record [flags] -- COMMAND [ARG...]",
		Short: "Profile a command, a process, a cgroup or the machine",
		Long: `Sample where CPU time goes, with whole stacks, and write a profile. It needs neither
perf nor frame pointers. As root it walks the stacks in the kernel, with eBPF.

The command keeps its input, its output and its exit status. Folded stacks and PCs go to
standard output, and other formats to a file, whose name is printed. Ctrl-C finishes.

With --server or UNWINDD_SERVER, tables and names come from that server, which is
first sent the sampled binaries and debug files that it lacks. The samples stay here,
unless --push sends them, with the headers in OTEL_EXPORTER_OTLP_HEADERS.`,
		Example: `  unwindd record -- make -j8
  unwindd record --pid 1234 --duration 30s --format folded | flamegraph.pl > app.svg
  unwindd record --all --every 10s --server profiler:7420 -o /var/lib/profiles
  unwindd record --all --every 10s --push http://collector:4318`,
	}
	r := &recording{cmd: cmd}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // What follows the command is its own.
	flags.IntSliceVarP(&r.pids, "pid", "p", nil, "sample the process `PID`, and those that it starts, until it ends; may be repeated")
	flags.StringVar(&r.cgroup, "cgroup", "", "sample the processes in the cgroup `PATH` and below it")
	flags.BoolVarP(&r.all, "all", "a", false, "sample the whole machine")
	flags.IntVarP(&r.frequency, "frequency", "F", 0, fmt.Sprintf("take `N` samples a second of each running thread (default %d, or %d with --every)", defaultFrequency, continuousFrequency))
	flags.DurationVar(&r.duration, "duration", 0, "stop sampling after this `DURATION`, such as 30s")
	flags.DurationVar(&r.every, "every", 0, "write a profile for each interval of this `DURATION`, with its start in the file's name")
	flags.StringVar((*string)(&r.format), "format", string(profile.Pprof), "the `FORMAT` to write: "+profile.Formats)
	flags.StringVarP(&r.output, "output", "o", "", "the `FILE` or folder to write; - is standard output (default - for folded and pcs, and else a name such as unwindd-TIME.pb.gz)")
	flags.StringVar(&r.pushURL, "push", "", "send each profile as OTLP to `URL`, http(s)://… or grpc(s)://…; without -o, its file stays only if that fails")
	r.files = addFetchFlags(cmd)
	r.files.isForProfile = true
	flags.Lookup("server").DefValue = ""
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r.command = args
		if err := r.check(); err != nil {
			return usageError(cmd, err)
		}
		return r.run()
	}
	return cmd
}

// check also fills in the defaults that depend on other flags.
func (r *recording) check() error {
	if err := r.format.Check(); err != nil {
		return err
	}
	flags := r.cmd.Flags()
	if !flags.Changed("frequency") {
		r.frequency = defaultFrequency
		if r.every > 0 {
			r.frequency = continuousFrequency
		}
	}
	if r.output == "" && r.format.IsText() {
		r.output = "-"
	}
	targets := 0
	for _, isGiven := range []bool{len(r.command) > 0, len(r.pids) > 0, r.cgroup != "", r.all} {
		if isGiven {
			targets++
		}
	}
	isFileOnStdout := !r.format.IsText() && r.output == "-"
	switch {
	case targets != 1:
		return errors.New("say what to sample with one of: a command, --pid, --cgroup or --all")
	case r.frequency < 1 || r.frequency > maxFrequency:
		return fmt.Errorf("-F takes 1 to %d samples a second", maxFrequency)
	case flags.Changed("duration") && r.duration <= 0:
		return errors.New("--duration must be above 0")
	case flags.Changed("every") && r.every < time.Second:
		return errors.New("--every must be at least 1s")
	case flags.Changed("push") && r.pushURL == "":
		return errors.New("--push needs a URL")
	case r.pushURL != "" && r.format != profile.Pprof:
		return errors.New("--push goes only with --format pprof")
	case isFileOnStdout && r.every > 0:
		return fmt.Errorf("--every writes several %s profiles: name a folder or a file with -o", r.format)
	case isFileOnStdout && len(r.command) > 0:
		return fmt.Errorf("the command's output would spoil the %s profile: name a file with -o, or use --format folded", r.format)
	case isFileOnStdout && isTerminal(os.Stdout):
		return fmt.Errorf("the %s profile is not text: name a file with -o, or use --format folded", r.format)
	}
	return nil
}
