package server

import (
	"context"
	"io"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/api/backtrace"
	"github.com/unwindd/unwindd/internal/capture"
	"github.com/unwindd/unwindd/internal/diskfile"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

func (s *service) unwindCapture(ctx context.Context, head *unwindv1.UnwindCaptureRequest, content io.Reader) (*unwindv1.UnwindCaptureResponse, error) {
	if err := s.allowSourceLines(ctx, head.GetSourceLines()); err != nil {
		return nil, err
	}
	return s.walkCapture(ctx, head, content)
}

// walkCapture is unwindCapture for an answer that does not go to the sender, whose token therefore does not limit it.
func (s *service) walkCapture(ctx context.Context, head *unwindv1.UnwindCaptureRequest, content io.Reader) (*unwindv1.UnwindCaptureResponse, error) {
	tracer := s.newTracer(ctx, forCapture)
	defer tracer.Close()
	request, err := backtrace.NewRequest(head, tracer, s.opts.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	file, err := s.spool(ctx, content)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return s.walkSpooled(ctx, request, file)
}

func (s *service) walkSpooled(ctx context.Context, request *backtrace.Request, file *diskfile.File) (*unwindv1.UnwindCaptureResponse, error) {
	// The answer is held as messages and then as JSON, each several times its size as protobuf.
	request.Claim = func(bytes int) error { return claimOf(ctx).grow(3 * bytes) }
	c, err := capture.Open(file, file.Size())
	if err != nil {
		return nil, err
	}
	resp, err := request.Unwind(ctx, c)
	var walks tally
	for _, thread := range resp.GetThreads() {
		walks.add(thread.GetFrames(), thread.GetStop())
	}
	s.metrics.countWalks(&walks)
	return resp, err
}

func (s *service) UnwindCapture(stream unwindv1.UnwindService_UnwindCaptureServer) error {
	head, err := firstPiece(stream.Recv)
	if err != nil {
		return err
	}
	content := &pieceReader{unread: head.GetData(), next: func() ([]byte, error) {
		piece, err := stream.Recv()
		if changes(piece.GetSymbolize(), head.GetSymbolize()) || changes(piece.GetMaxFrames(), head.GetMaxFrames()) ||
			changes(piece.GetGuess(), head.GetGuess()) || changes(piece.GetSourceLines(), head.GetSourceLines()) {
			return nil, api.Invalid("symbolize, sourceLines, maxFrames and guess", "belong in the first message")
		}
		return piece.GetData(), err
	}}
	resp, err := s.unwindCapture(stream.Context(), head, &boundedReader{r: content, limit: s.opts.MaxUploadBytes})
	if err != nil {
		return err
	}
	return stream.SendAndClose(resp)
}
