package backtrace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/capture"
	"github.com/unwindd/unwindd/internal/diskfile"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// This file has the parts of the answer that are not stacks.

// describeCrash starts an answer with what needs no binary.
func describeCrash(c *capture.Capture) *unwindv1.UnwindCaptureResponse {
	resp := &unwindv1.UnwindCaptureResponse{
		Signal: c.Signal, SignalCode: c.SignalCode, FaultAddress: c.FaultAddress, Access: unwindv1.Access(c.Access),
		AbortMessage: valid(c.AbortMessage), Annotations: map[string]string{}, Warnings: c.Warnings,
		System: &unwindv1.System{
			Os: c.System.OS, OsVersion: valid(c.System.Version), OsBuild: valid(c.System.Build), Distribution: valid(c.System.Distribution),
			Arch: c.Arch.Name, Cpu: valid(c.System.CPU),
		},
	}
	if c.System.CPUCount > 0 {
		resp.System.CpuCount = new(uint32(c.System.CPUCount))
	}
	for key, value := range c.Annotations {
		resp.Annotations[valid(key)] = valid(value)
	}
	return resp
}

// valid makes a capture's text fit for a message, which takes only UTF-8.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// finish needs nothing more of the process's memory.
func (r *Request) finish() (*unwindv1.UnwindCaptureResponse, error) {
	if err := r.unnamed.Name(r.tracer, r.count); err != nil {
		return nil, err
	}
	// An ID that is no module's is of a file that the frames' names have lacked.
	isUnneeded := map[string]bool{}
	for _, m := range r.modules {
		isUnneeded[m.binary.BuildID()] = true
	}
	for _, m := range r.modules {
		b := m.binary
		if r.isOnStack[b] {
			isUnneeded[b.BuildID()] = false
		}
		r.response.Modules = append(r.response.Modules, r.describeModule(m))
		if !b.IsResolved() {
			r.warn(m, "it could not be looked up, so it may be stored all the same; no frame is in it")
		} else if b.Module.Warning != "" && r.isOnStack[b] {
			r.warn(m, b.Module.Warning)
		}
	}
	r.response.MissingBuildIds = r.tracer.Missing()
	r.response.NeededBuildIds = slices.DeleteFunc(r.tracer.Missing(), func(id string) bool { return isUnneeded[id] })
	if r.symbolize {
		r.response.Signature = signature(r.response, r.subject)
	}
	return r.response, nil
}

func (r *Request) describeModule(m module) *unwindv1.Module {
	b := m.binary
	name := diskfile.BaseName(b.Path())
	return &unwindv1.Module{
		Name: name, Path: b.Path(), BuildId: b.BuildID(), Start: m.Start, End: m.End,
		HasUnwind: b.HasUnwind(), HasSymbols: b.HasSymbols(), OnStack: r.isOnStack[b], Version: valid(m.Version),
		DebugName: cmp.Or(m.DebugName, name), CodeId: cmp.Or(m.CodeID, b.BuildID()),
	}
}

func (r *Request) warn(m module, text string) {
	r.response.Warnings = append(r.response.Warnings, valid(cmp.Or(m.Path, "a module without a name")+": "+text))
}
