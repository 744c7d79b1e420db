package s3

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// New returns a client for location, which is s3://NAME or s3://NAME/PREFIX, at
// an endpoint's URL, or at AWS if that is empty. It makes no request.
func New(location, endpoint string) (*Client, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(location), "://")
	if !strings.EqualFold(scheme, "s3") {
		return nil, fmt.Errorf("bucket %q: write s3://NAME or s3://NAME/PREFIX", location)
	}
	c := &Client{}
	c.bucket, rest, _ = strings.Cut(rest, "/")
	if err := s3utils.CheckValidBucketName(c.bucket); err != nil {
		return nil, fmt.Errorf("bucket %q: %w", location, err)
	}
	for part := range strings.FieldsFuncSeq(rest, func(r rune) bool { return r == '/' }) {
		c.prefix += part + "/"
	}
	u, err := url.Parse(cmp.Or(strings.TrimSpace(endpoint), "https://s3.amazonaws.com"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
		// It is not quoted, as it may hold a password.
		return nil, fmt.Errorf("the S3 endpoint of %s: write https://HOST[:PORT] or http://HOST[:PORT]", c)
	}
	c.api.Client, err = minio.New(u.Host, &minio.Options{
		Creds:      credentials.NewChainCredentials(credentialSources()),
		Secure:     u.Scheme == "https",
		Region:     cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		MaxRetries: 3,
	})
	return c, err
}

func credentialSources() []credentials.Provider {
	sources := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	// IAM tries these roles and else the instance's metadata service, and does not know AWS's switch for that.
	role := cmp.Or(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"),
		os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
	if role != "" || !strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		sources = append(sources, &credentials.IAM{})
	}
	return sources
}
