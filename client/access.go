package client

import (
	"context"
	"crypto/x509"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// WithToken is an option for [New] that sends a bearer token with every call.
// Without TLS, anyone on the way can read it.
func WithToken(token string) grpc.DialOption { return grpc.WithPerRPCCredentials(bearer(token)) }

// WithRootCAs is an option for [New] that speaks TLS, whatever the address's
// scheme, and trusts these authorities in place of the system's.
func WithRootCAs(roots *x509.CertPool) grpc.DialOption {
	return grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, ""))
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// RequireTransportSecurity allows for loopback, and for meshes that encrypt by themselves.
func (bearer) RequireTransportSecurity() bool { return false }
