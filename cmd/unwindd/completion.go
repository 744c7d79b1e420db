package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/profile"
)

// flagChoices are the values of the flags that take one of a few words.
var flagChoices = map[string][]string{
	"dump --source":      rowSources(),
	"perf --format":      profileFormats,
	"record --format":    profileFormats,
	"serve --log-format": {"text", "json"},
	"serve --log-level":  {"debug", "info", "warn", "error"},
}

var profileFormats = []string{string(profile.Pprof), string(profile.HTML), string(profile.Firefox), string(profile.Folded), string(profile.PCs)}

func rowSources() (names []string) {
	for _, source := range table.RowSources() {
		names = append(names, source.String())
	}
	return names
}

// addCompletions tells the shell what cmd's flags take. Left alone, it offers files for all.
func addCompletions(cmd *cobra.Command) {
	if cmd.Use == cmd.Name() { // it takes no arguments
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		directive := cobra.ShellCompDirectiveNoFileComp
		switch placeholder, _ := pflag.UnquoteUsage(flag); placeholder {
		case "FILE":
			directive = cobra.ShellCompDirectiveDefault
		case "DIR":
			directive = cobra.ShellCompDirectiveFilterDirs
		}
		choices := flagChoices[cmd.Name()+" --"+flag.Name]
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(choices, directive)))
	})
}

// addCompletionCommand adds cobra's, which left alone answers an unknown shell with
// help on standard output. A shell's start-up file would then run that text.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	cmd, _, err := root.Find([]string{"completion"})
	cobra.CheckErr(err)
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(*cobra.Command, []string) error {
		return errors.New("name a shell: bash, zsh, fish or powershell")
	}
}

// completionTimeout bounds how long a server can freeze the prompt.
const completionTimeout = 3 * time.Second

// completeIDs offers the server's build IDs, each described by its name.
func (r *remote) completeIDs(cmd *cobra.Command, given []string, prefix string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	err := readVariables(cmd.Flags())
	if err == nil {
		err = r.use(func(c *client.Client) error {
			for b, err := range c.List(ctx) {
				if err != nil {
					return err
				}
				if id := b.GetBuildId(); strings.HasPrefix(id, prefix) && !slices.Contains(given, id) {
					ids = append(ids, cobra.CompletionWithDesc(id, api.Printable(b.GetName())))
				}
			}
			return nil
		})
	}
	if err != nil {
		// Part of the list could make an ambiguous prefix look unique.
		cobra.CompErrorln(err.Error())
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}
