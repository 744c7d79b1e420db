package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/unpack"
)

// remote holds the flags that every client command has.
type remote struct {
	server string
}

func addRemoteFlags(cmd *cobra.Command) *remote {
	r := &remote{}
	cmd.Flags().StringVar(&r.server, "server", client.DefaultAddress, "the server's `URL` or HOST:PORT")
	bindVariable(cmd.Flags().Lookup("server"))
	return r
}

// use runs job with a client of the server.
func (r *remote) use(job func(*client.Client) error) error {
	c, err := client.New(r.server)
	if err != nil {
		return err
	}
	defer c.Close()
	err = job(c)
	if unavailable(err) {
		return fmt.Errorf("the server at %s is not available: %w\nStart one with 'unwindd serve', or name another with --server or UNWINDD_SERVER", r.server, err)
	}
	return err
}

// fileOrID runs local on the binaries in the file target or, if there is no such
// file and target is spelled as a build ID, stored.
func (r *remote) fileOrID(ctx context.Context, target string, local func([]*decoder.Binary) error, stored func(*client.Client) error) error {
	file, err := openFile(inBundle(target))
	if _, idErr := buildid.Parse(target); idErr == nil && errors.Is(err, fs.ErrNotExist) {
		if err := r.use(stored); err != nil {
			return fmt.Errorf("no such file; as a build ID: %w", err)
		}
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	content, err := unpack.Open(ctx, file, file.Size())
	if err != nil {
		return err
	}
	defer content.Close()
	binaries, err := decoder.Open(content, content.Size())
	if err != nil {
		return err
	}
	return local(binaries)
}

// unavailable reports whether further requests would fail in the same way.
func unavailable(err error) bool { return status.Code(err) == codes.Unavailable }
