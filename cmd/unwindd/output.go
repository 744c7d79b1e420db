package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"
)

// report prints an error. Of a gRPC status it keeps the message alone.
func report(cmd *cobra.Command, err error) {
	text := err.Error()
	if remote, ok := errors.AsType[statusError](err); ok {
		text = strings.Replace(text, remote.Error(), printable(remote.GRPCStatus().Message()), 1)
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "unwindd:", text)
}

type statusError interface {
	error
	GRPCStatus() *status.Status
}

func warn(cmd *cobra.Command, subject string, warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintf(cmd.ErrOrStderr(), "unwindd: %s: warning: %s\n", printable(subject), printable(warning))
	}
}

// printable quotes text that would break a line or steer the terminal. Names
// come from other people's files.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return strconv.Quote(text)
	}
	return text
}
