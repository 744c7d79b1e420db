package otlp

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

// A Failure is a server's refusal, or the lack of an answer, in the terms of both
// transports. The two codes agree on whether to retry: see "Failures" in the OTLP specification.
type Failure struct {
	Code       codes.Code
	HTTPCode   int
	RetryAfter time.Duration // 0 if the server names no time
	message    string
}

func (f *Failure) Error() string { return f.message }

// IsRetryable reports whether the same request may be sent again.
func (f *Failure) IsRetryable() bool {
	return f.HTTPCode == http.StatusTooManyRequests || f.HTTPCode >= http.StatusBadGateway && f.HTTPCode <= http.StatusGatewayTimeout
}

// Status returns the failure with another message. Only a RetryInfo makes ResourceExhausted worth a retry.
func (f *Failure) Status(message string) *status.Status {
	st := status.New(f.Code, message)
	if f.IsRetryable() && (f.RetryAfter > 0 || f.Code == codes.ResourceExhausted) {
		st, _ = st.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(f.RetryAfter)}) // The code is not OK.
	}
	return st
}

// RetryDelay returns the pause that a status asks for, and whether it asks for one.
func RetryDelay(st *status.Status) (time.Duration, bool) {
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, false
}

// refusals are those that both transports have a code for.
var refusals = []struct {
	code codes.Code
	http int
}{
	{codes.InvalidArgument, http.StatusBadRequest},
	{codes.Unauthenticated, http.StatusUnauthorized},
	{codes.PermissionDenied, http.StatusForbidden},
	{codes.Unimplemented, http.StatusNotFound},
	{codes.ResourceExhausted, http.StatusRequestEntityTooLarge},
}

func failureOfGRPC(host string, st *status.Status, reason string) *Failure {
	f := &Failure{Code: st.Code(), HTTPCode: http.StatusInternalServerError, message: describe(host, st.Code().String(), reason)}
	for _, refusal := range refusals {
		if refusal.code == f.Code {
			f.HTTPCode = refusal.http
		}
	}
	var hasDelay bool
	f.RetryAfter, hasDelay = RetryDelay(st)
	switch f.Code {
	case codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss:
		f.HTTPCode = http.StatusServiceUnavailable
	case codes.ResourceExhausted:
		if hasDelay {
			f.HTTPCode = http.StatusTooManyRequests
		}
	}
	return f
}

func failureOfHTTP(host string, code int, reason string) *Failure {
	f := &Failure{Code: codes.Unknown, HTTPCode: code, message: describe(host, fmt.Sprint(code, " ", http.StatusText(code)), reason)}
	for _, refusal := range refusals {
		if refusal.http == code {
			f.Code = refusal.code
		}
	}
	switch {
	case code == http.StatusTooManyRequests:
		f.Code = codes.ResourceExhausted
	case f.IsRetryable():
		f.Code = codes.Unavailable
	case code < http.StatusBadRequest: // A client would follow a redirect, and take a success for one.
		f.HTTPCode = http.StatusInternalServerError
	}
	return f
}

func describe(host, code, reason string) string {
	text := fmt.Sprintf("%s: %s: %.500s", host, code, strings.TrimSpace(reason))
	return strings.ToValidUTF8(strings.TrimSuffix(text, ": "), "\uFFFD")
}
