package apiconv

import (
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/apiwire"
	"github.com/unwindd/unwindd/internal/unwind"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// Step answers a request from the table of its binary. Errors are FieldErrors.
func Step(t *table.Table, req *unwindv1.StepRequest) (*unwindv1.StepResponse, error) {
	result, err := step(t, req)
	if err != nil {
		return nil, err
	}
	a := t.Arch()
	resp := &unwindv1.StepResponse{
		Caller: &unwindv1.Caller{
			Pc:              optional(result.PC.Value, result.PC.Known),
			IsReturnAddress: result.IsReturnAddress,
			Registers:       namedValues(a, result.Registers.All()),
		},
		Cfa:        optional(result.CFA.Value, result.CFA.Known),
		SavedAt:    namedValues(a, result.SavedAt.All()),
		Stop:       unwindv1.Stop(result.Stop),
		StopDetail: result.Detail(),
	}
	if result.PCSavedAt.Known {
		resp.SavedAt["pc"] = result.PCSavedAt.Value
	}
	if result.Row.Rules != nil {
		resp.Row = Row(a, result.Row)
	}
	return resp, nil
}

// EncodedStep is Step for gRPC. The answer's fields are there only in its encoding.
func EncodedStep(t *table.Table, req *unwindv1.StepRequest) (*unwindv1.StepResponse, error) {
	result, err := step(t, req)
	if err != nil {
		return nil, err
	}
	resp := new(unwindv1.StepResponse)
	resp.ProtoReflect().SetUnknown(apiwire.AppendStep(make([]byte, 0, 1024), t.Arch(), &result))
	return resp, nil
}

func step(t *table.Table, req *unwindv1.StepRequest) (unwind.StepResult, error) {
	var sample unwind.Sample
	err := readSample(t.Arch(), &unwindv1.Sample{
		Pc:              req.Pc,
		IsReturnAddress: req.GetIsReturnAddress(),
		Registers:       req.GetRegisters(),
		Stack:           req.GetStack(),
		Memory:          req.GetMemory(),
	}, &sample)
	if err != nil {
		return unwind.StepResult{}, err
	}
	return unwind.Step(t, req.GetBias(), &sample), nil
}
