package main

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// commonServeFlags are those in serve's main help.
var commonServeFlags = []string{
	"listen", "data", "max-memory", "cache", "quota", "retain", "max-upload", "bucket", "s3-endpoint",
	"token-file", "allow-anonymous", "tls-cert", "tls-key", "debuginfod", "symbol-server", "reports", "otlp-forward",
	"log-level", "log-format", "help", "help-all",
}

// shortenHelp leaves the rarely needed flags to --help-all. They are hidden only
// while help is printed, so that a shell still completes them.
func shortenHelp(cmd *cobra.Command, showAll *bool) {
	printHelp := cmd.HelpFunc()
	cmd.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			flag.Hidden = !*showAll && !slices.Contains(commonServeFlags, flag.Name)
		})
		printHelp(cmd, args)
	})
}
