// Package unwindv1 is the gRPC API of unwindd, generated from unwind.proto.
package unwindv1

//go:generate sh ../../generate.sh
