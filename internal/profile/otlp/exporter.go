package otlp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	collector "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	grpcgzip "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Timeout bounds one attempt to send.
const Timeout = 30 * time.Second

// An Exporter sends profiles to one server. It is safe for concurrent use.
type Exporter struct {
	url     *url.URL
	headers map[string]string
	http    *http.Client
	grpc    *grpc.ClientConn // nil for HTTP
}

// NewExporter takes a URL of http or https, to which it adds Path unless that is
// there, or one of grpc or grpcs. It connects on first use. No error quotes the URL, which may hold a secret.
func NewExporter(target string, headers map[string]string) (*Exporter, error) {
	u, err := url.Parse(target)
	if err != nil || u.Hostname() == "" {
		u = new(url.URL)
	}
	if u.User != nil {
		return nil, errors.New("give credentials in OTEL_EXPORTER_OTLP_HEADERS, and not in the URL")
	}
	e := &Exporter{url: u, headers: headers}
	switch u.Scheme {
	case "http", "https":
		u.Path = strings.TrimSuffix(strings.TrimSuffix(u.Path, "/"), Path) + Path
		// A redirect would turn the POST into a GET, or take the credentials elsewhere.
		e.http = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	case "grpc", "grpcs":
		if u.Port() == "" || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
			return nil, errors.New("a URL for gRPC has a host and a port, and no more, as in grpc://collector:4317")
		}
		e.grpc, err = dial(u)
	default:
		err = errors.New("give a URL that starts with http:// or https://, or with grpc:// or grpcs:// for gRPC")
	}
	return e, err
}

func dial(u *url.URL) (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if u.Scheme == "grpcs" {
		transport = credentials.NewTLS(nil)
	}
	pauses := backoff.DefaultConfig
	pauses.MaxDelay = 5 * time.Second // Calls fail at once between attempts, by default for up to two minutes.
	return grpc.NewClient("dns:///"+u.Host, grpc.WithTransportCredentials(transport), grpc.WithDisableServiceConfig(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: Timeout}))
}

// Close ends the calls in progress over gRPC.
func (e *Exporter) Close() {
	if e.grpc != nil {
		_ = e.grpc.Close() // It fails only the second time.
	}
}

// Export makes one attempt. It sends the exporter's headers, and none from ctx. An error is a *Failure.
func (e *Exporter) Export(ctx context.Context, req *Request) (*Response, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if e.grpc == nil {
		return e.post(ctx, req)
	}
	ctx = metadata.NewOutgoingContext(ctx, metadata.New(e.headers))
	resp, err := collector.NewProfilesServiceClient(e.grpc).Export(ctx, req, grpc.UseCompressor(grpcgzip.Name))
	if err != nil {
		return nil, failureOfGRPC(e.url.Host, status.Convert(err), e.redact(status.Convert(err).Message()))
	}
	return resp, nil
}

// redact is for a server that quotes the credentials which it refuses. Its message goes on to others.
func (e *Exporter) redact(message string) string {
	const shortestSecret = 8
	for _, value := range e.headers {
		for word := range strings.FieldsSeq(value) {
			if len(word) >= shortestSecret {
				message = strings.ReplaceAll(message, word, "[redacted]")
			}
		}
	}
	return message
}

func (e *Exporter) post(ctx context.Context, req *Request) (*Response, error) {
	request, err := e.newPost(ctx, req)
	if err != nil {
		return nil, failureOfHTTP(e.url.Host, http.StatusBadRequest, err.Error())
	}
	answer, err := e.http.Do(request)
	if err != nil {
		return nil, e.unanswered(errors.Unwrap(err)) // The outer error quotes the URL.
	}
	defer answer.Body.Close()
	const maxAnswerBytes = 1 << 20
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxAnswerBytes))
	if err != nil {
		return nil, e.unanswered(err)
	}
	if answer.StatusCode/100 != 2 {
		reason := new(statuspb.Status)
		if readAnswer(answer, body, reason) != nil || reason.GetMessage() == "" {
			reason.Message = string(body)
		}
		f := failureOfHTTP(e.url.Host, answer.StatusCode, e.redact(reason.GetMessage()))
		f.RetryAfter = retryAfterOf(answer)
		return nil, f
	}
	resp := new(Response)
	if readAnswer(answer, body, resp) != nil { // A proxy's page for logging in has the code 200 too.
		return nil, failureOfHTTP(e.url.Host, answer.StatusCode, "its answer is not OTLP's")
	}
	return resp, nil
}

func (e *Exporter) newPost(ctx context.Context, req *Request) (*http.Request, error) {
	wire, err := proto.Marshal(req)
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	compressed := gzip.NewWriter(&body)
	_, _ = compressed.Write(wire) // A buffer takes all.
	_ = compressed.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), &body)
	if err != nil {
		return nil, err
	}
	for name, value := range e.headers {
		request.Header.Set(name, value)
	}
	request.Header.Set("Content-Type", ProtobufType)
	request.Header.Set("Content-Encoding", "gzip")
	return request, nil
}

func (e *Exporter) unanswered(err error) *Failure {
	reason := err.Error()
	if strings.Contains(reason, "malformed HTTP") { // net/http has no type for it.
		reason = "it does not speak HTTP/1; for gRPC, start the URL with grpc://"
	}
	f := failureOfHTTP(e.url.Host, http.StatusServiceUnavailable, "")
	f.message = describe(e.url.Host, "no answer", reason)
	return f
}

func readAnswer(answer *http.Response, body []byte, into proto.Message) error {
	contentType, _, _ := mime.ParseMediaType(answer.Header.Get("Content-Type"))
	switch {
	case len(body) == 0:
		return nil
	case contentType == "application/json":
		return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, into)
	case contentType == "text/html":
		return errors.New("it is a page")
	}
	return proto.Unmarshal(body, into)
}

// retryAfterOf reads seconds or a date.
func retryAfterOf(answer *http.Response) time.Duration {
	text := answer.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(text); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}
