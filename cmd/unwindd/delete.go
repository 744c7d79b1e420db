package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/unwindd/unwindd/client"
)

func newDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete ID...",
		Short: "Delete binaries from the server",
		Long: `Delete binaries from the server, each with all its files. An ID is a whole build
ID or an alias. One that fails does not stop the rest.`,
		Example: `  unwindd delete 93ac61ec5a8eb1396f9fbd350e3169a558528a40`,
		Args:    withUsage(cobra.MinimumNArgs(1)),
	}
	server := addRemoteFlags(cmd)
	cmd.ValidArgsFunction = server.completeIDs
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		return server.use(func(c *client.Client) error { return deleteAll(cmd, c, ids) })
	}
	return cmd
}

func deleteAll(cmd *cobra.Command, c *client.Client, ids []string) error {
	failed := 0
	for _, id := range ids {
		switch err := c.Delete(cmd.Context(), id); {
		case err == nil:
			fmt.Fprintln(cmd.OutOrStdout(), "deleted", id)
		case unavailable(err) || len(ids) == 1:
			return err
		default:
			report(cmd, err)
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d not deleted", failed, len(ids))
	}
	return nil
}
