package server_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/unwindd/unwindd/server"
	"github.com/unwindd/unwindd/store"
)

func TestAFullDiskRefusesCapturesAndLeavesTheServerReady(t *testing.T) {
	u := newUserWithStore(t, store.Options{DiskReserve: 1 << 60})
	u.refused(u.send("POST /v1/captures", u.core()), http.StatusInsufficientStorage, "reserve")
	u.ok("GET /readyz", "")
}

func TestACaptureStopsExpandingAtTheReserve(t *testing.T) {
	free := newUser(t, server.Options{}).Store.Stats().DiskFreeBytes
	u := newUserWithStore(t, store.Options{DiskReserve: free - 16<<20})
	// Far more than the room, whatever other programs delete meanwhile.
	core := u.packedCore() + strings.Repeat(u.gzipped(strings.Repeat("x", 4<<20)), 1500)
	u.refused(u.send("POST /v1/captures", core), http.StatusInsufficientStorage, "reserve")
}

func TestACaptureIsExpandedOnlyOnce(t *testing.T) {
	u := newUser(t, server.Options{})
	u.refused(u.send("POST /v1/captures", u.gzipped(u.packedCore())), http.StatusBadRequest, "compressed twice")
}

func TestAServerWithoutItsFolderIsNotReady(t *testing.T) {
	u := newUser(t, server.Options{})
	u.must(os.Rename(u.Dir, u.Dir+".away"))
	u.refused(u.send("GET /readyz", ""), 503, "cannot use its storage")
	u.must(os.Rename(u.Dir+".away", u.Dir))
	u.ok("GET /readyz", "")
}

func TestAnOutageShowsInMetricsAndLeavesTheServerReady(t *testing.T) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "testsecret", "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	// A replica without queries reads only the bucket's format, which any web server can serve.
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "format", time.Now(), strings.NewReader("1\n"))
	}))
	defer bucket.Close()
	u := newUserWithStore(t, store.Options{Bucket: "s3://binaries", S3Endpoint: bucket.URL})
	u.awaitMetric("bucket_down 0")
	bucket.Close()
	u.awaitMetric("bucket_down 1")
	u.ok("GET /readyz", "")
}
