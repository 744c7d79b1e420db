package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/objfile/unpack"
	"github.com/unwindd/unwindd/internal/profile/naming"
	"github.com/unwindd/unwindd/internal/profile/otlp"
	"github.com/unwindd/unwindd/store"
)

var (
	errTooLarge     = unpack.ErrTooLarge
	errNoRow        = errors.New("no row")
	errNoRoute      = errors.New("no such route")
	errMethod       = errors.New("method not allowed")
	errEncoding     = errors.New("unsupported Content-Encoding")
	errBody         = errors.New("cannot read the request body")
	errStopping     = errors.New("the server is shutting down")
	errNoReports    = errors.New("this server takes no crashes")
	errNotDelivered = errors.New("the report could not be delivered: the server's log says why")
	errNotReady     = errors.New("the server cannot use its storage: its log says why")
)

// errorKinds is the one place where errors become statuses. The first match wins.
var errorKinds = []struct {
	err  error
	code codes.Code
	http int
}{
	{errTooLarge, codes.ResourceExhausted, http.StatusRequestEntityTooLarge},
	{api.ErrTooManyMappings, codes.ResourceExhausted, http.StatusRequestEntityTooLarge},
	{api.ErrAnswerTooLarge, codes.ResourceExhausted, http.StatusRequestEntityTooLarge},
	{errUnauthenticated, codes.Unauthenticated, http.StatusUnauthorized},
	{errForbidden, codes.PermissionDenied, http.StatusForbidden},
	{errBusy, codes.ResourceExhausted, http.StatusTooManyRequests},
	{store.ErrDiskFull, codes.ResourceExhausted, http.StatusInsufficientStorage},
	{store.ErrQuota, codes.ResourceExhausted, http.StatusInsufficientStorage},
	{syscall.ENOSPC, codes.ResourceExhausted, http.StatusInsufficientStorage}, // a capture, where inodes run out
	{store.ErrUnavailable, codes.Unavailable, http.StatusServiceUnavailable},
	{store.ErrBusy, codes.ResourceExhausted, http.StatusTooManyRequests},
	{errSlow, codes.DeadlineExceeded, http.StatusRequestTimeout},
	{errNotReady, codes.Unavailable, http.StatusServiceUnavailable},
	{errNotDelivered, codes.Unavailable, http.StatusServiceUnavailable},
	{errNoReports, codes.FailedPrecondition, http.StatusBadRequest},
	{errNoNextHop, codes.Unimplemented, http.StatusNotFound},
	{errContentType, codes.InvalidArgument, http.StatusUnsupportedMediaType},
	{naming.ErrNotPprof, codes.InvalidArgument, http.StatusBadRequest},
	{otlp.ErrMalformed, codes.InvalidArgument, http.StatusBadRequest},
	{errEncoding, codes.InvalidArgument, http.StatusUnsupportedMediaType},
	{errBody, codes.InvalidArgument, http.StatusBadRequest},
	{errNoRow, codes.NotFound, http.StatusNotFound},
	{errNoRoute, codes.NotFound, http.StatusNotFound},
	{errMethod, codes.Unimplemented, http.StatusMethodNotAllowed},
	{errStopping, codes.Unavailable, http.StatusServiceUnavailable},
	{store.ErrNotFound, codes.NotFound, http.StatusNotFound},
	{store.ErrInvalid, codes.InvalidArgument, http.StatusBadRequest},
	{decoder.ErrConflict, codes.AlreadyExists, http.StatusConflict},
	{decoder.ErrNotBinary, codes.InvalidArgument, http.StatusBadRequest},
	{table.ErrCorrupt, codes.InvalidArgument, http.StatusBadRequest},
	{table.ErrUnsupported, codes.InvalidArgument, http.StatusBadRequest},
	{context.Canceled, codes.Canceled, 499}, // "client closed request", by convention
	{context.DeadlineExceeded, codes.DeadlineExceeded, http.StatusGatewayTimeout},
}

// statusOf returns the gRPC status and the HTTP code for a failed request, and
// logs the error if it is not the client's fault.
func (s *service) statusOf(ctx context.Context, call string, err error) (*status.Status, int) {
	message := strings.ToValidUTF8(err.Error(), "\uFFFD") // it may quote a binary, and proto strings are UTF-8
	for _, kind := range errorKinds {
		if errors.Is(err, kind.err) {
			return status.New(kind.code, message), kind.http
		}
	}
	if failure, ok := errors.AsType[*otlp.Failure](err); ok {
		return failure.Status(message), failure.HTTPCode
	}
	if _, ok := errors.AsType[*api.FieldError](err); ok {
		return status.New(codes.InvalidArgument, message), http.StatusBadRequest
	}
	if st, ok := status.FromError(err); ok { // from gRPC or the gateway
		return st, runtime.HTTPStatusFromCode(st.Code())
	}
	s.opts.Logger.ErrorContext(ctx, "request failed", "call", call, "error", err)
	return status.New(codes.Internal, message), http.StatusInternalServerError
}

// recoverPanic runs a handler, and turns its panic into an error.
func (s *service) recoverPanic(ctx context.Context, handler func() error) (err error) {
	defer func() {
		cause := recover()
		if cause == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
			panic(cause)
		}
		if cause != nil {
			s.opts.Logger.ErrorContext(ctx, "panic", "cause", cause, "stack", string(debug.Stack()))
			err = errors.New("a bug in unwindd: the server's log has the details")
		}
	}()
	return handler()
}

// isFaultOfFile reports whether another upload of the same file would fail the same way.
func isFaultOfFile(err error) bool {
	faults := []error{store.ErrInvalid, errTooLarge, decoder.ErrConflict, decoder.ErrNotBinary, table.ErrCorrupt, table.ErrUnsupported}
	_, isRefused := errors.AsType[*api.FieldError](err)
	return isRefused || slices.ContainsFunc(faults, func(kind error) bool { return errors.Is(err, kind) })
}

// blame names the field whose value the store refused. Other errors are no field's fault.
func blame(field string, err error) error {
	if errors.Is(err, store.ErrInvalid) {
		return fmt.Errorf("%s: %w", field, err)
	}
	return err
}
