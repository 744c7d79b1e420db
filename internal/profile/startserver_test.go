package profile_test

import (
	"testing"

	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/internal/profile"
)

func init() {
	profile.StartServer = func(t *testing.T) string { return servertest.Start(t).Addr }
}
