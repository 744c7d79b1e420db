package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/buildid"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/store"
)

const slashHint = "if the URL given to curl -T ended in a slash, curl added the file's name: drop the slash"

// upload stores the file that head describes. It reads no content if the hash shows that the store has it.
// sent is as in store.PutOptions.
func (s *service) upload(ctx context.Context, head *unwindv1.UploadBinaryRequest, content io.Reader, sent func() int64) (*unwindv1.UploadBinaryResponse, error) {
	about := subjectOf(ctx)
	about.buildID, about.name = head.GetBuildId(), head.GetName()
	if head.GetBuildId() != "" && head.GetSha256() != "" {
		binaries, held, err := s.store.Holding(ctx, head.GetBuildId(), head.GetSha256())
		if err != nil {
			return nil, err
		}
		if held {
			about.noteBinaries(binaries)
			return &unwindv1.UploadBinaryResponse{Binaries: describeAll(binaries)}, nil
		}
	}
	file := &claimingReader{ctx: ctx, service: s, file: content}
	defer file.Release()
	receipt, err := s.store.PutAll(ctx, file, store.PutOptions{
		Name: head.GetName(), BuildID: head.GetBuildId(), SHA256: head.GetSha256(), MaxContentBytes: s.opts.MaxUploadBytes, Sent: sent,
		Window: file, Identified: func(ids []string) { about.buildID = strings.Join(ids, ",") },
	})
	if err != nil {
		return nil, err
	}
	about.noteBinaries(receipt.Binaries)
	s.uploads.Add(1)
	resp := &unwindv1.UploadBinaryResponse{Binaries: describeAll(receipt.Binaries)}
	if len(receipt.Members) > 0 {
		resp.Archive = &unwindv1.Archive{OtherFiles: uint32(receipt.OtherFiles)}
	}
	for _, m := range receipt.Members {
		member := &unwindv1.ArchiveMember{Name: m.Name, BuildIds: m.BuildIDs}
		if m.Err != nil {
			member.Error = strings.ToValidUTF8(m.Err.Error(), "\uFFFD")
		}
		resp.Archive.Members = append(resp.Archive.Members, member)
		s.logMember(ctx, member)
	}
	return resp, nil
}

func (s *service) UploadBinary(stream unwindv1.UnwindService_UploadBinaryServer) error {
	head, err := firstPiece(stream.Recv)
	if err != nil {
		return err
	}
	content := &pieceReader{unread: head.GetData(), next: func() ([]byte, error) {
		piece, err := stream.Recv()
		if changes(piece.GetName(), head.GetName()) || changes(piece.GetBuildId(), head.GetBuildId()) || changes(piece.GetSha256(), head.GetSha256()) {
			return nil, api.Invalid("name, buildId and sha256", "belong in the first message: send one file a stream")
		}
		return piece.GetData(), err
	}}
	resp, err := s.upload(stream.Context(), head, &boundedReader{r: content, limit: s.opts.MaxUploadBytes}, nil)
	if err != nil {
		return err
	}
	return stream.SendAndClose(resp)
}

// firstPiece receives the message that has a file's parameters.
func firstPiece[M any](receive func() (M, error)) (M, error) {
	head, err := receive()
	if errors.Is(err, io.EOF) {
		err = api.Invalid("data", "is missing: send the file in one or more messages")
	}
	return head, err
}

// A pieceReader reads the data of a stream's messages as one file.
type pieceReader struct {
	unread []byte
	next   func() ([]byte, error)
}

func (r *pieceReader) Read(p []byte) (n int, err error) {
	for len(r.unread) == 0 {
		if r.unread, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// changes reports whether a later message sets a field to something else than the first did.
func changes[T comparable](later, first T) bool {
	var unset T
	return later != unset && later != first
}

// serveUpload is the REST form of UploadBinary: the body is the file.
func (h *rest) serveUpload(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("build_id")
	head := &unwindv1.UploadBinaryRequest{BuildId: id}
	if err := readQuery(r, head); err != nil {
		return err
	}
	if id != "" {
		if _, err := buildid.Parse(id); err != nil {
			return api.Invalid("buildId", "%w; %s", err, slashHint)
		}
	}
	body := r.Body.(*requestBody)
	resp, err := h.service.upload(r.Context(), head, body, func() int64 { return body.sent.read })
	if errors.Is(err, store.ErrInvalid) && id != "" && len(id) < 16 {
		return fmt.Errorf("%w; %s", err, slashHint) // file names such as "dd" are valid hex
	} else if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, resp)
	return nil
}

// serveCapture is the REST form of UnwindCapture: the body is the file.
func (h *rest) serveCapture(w http.ResponseWriter, r *http.Request) error {
	head := &unwindv1.UnwindCaptureRequest{}
	if err := readQuery(r, head); err != nil {
		return err
	}
	resp, err := h.service.unwindCapture(r.Context(), head, r.Body)
	switch {
	case err != nil:
		return err
	case wantsText(r):
		writeContent(w, http.StatusOK, textType, api.AppendCaptureText(nil, resp))
	default:
		writeJSON(w, http.StatusOK, resp)
	}
	return nil
}
