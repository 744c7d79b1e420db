// Package verification writes the reports of decoder.Verify, as messages and as text.
package verification

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/symbols"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// Message writes a report, with at most limit entries in each list.
func Message(r *decoder.Report, limit int) *unwindv1.VerifyBinaryResponse {
	resp := &unwindv1.VerifyBinaryResponse{
		DisagreementCount: uint32(len(r.Disagreements)), MissingCount: uint32(len(r.Missing)),
		CodeBytes: int64(r.CodeBytes), CheckedBytes: int64(r.CheckedBytes),
	}
	for _, d := range r.Disagreements[:min(limit, len(r.Disagreements))] {
		out := &unwindv1.Disagreement{
			Range: codeRange(d.Place), About: d.About, Source: unwindv1.Source(d.Stated.Source),
			Stated: d.Stated.Text(r.Arch),
		}
		if d.Actual != nil {
			out.Actual = d.Actual.Text(r.Arch)
		}
		for _, in := range d.Instructions {
			out.Instructions = append(out.Instructions, &unwindv1.Instruction{Address: in.Address, Text: in.Text})
		}
		resp.Disagreements = append(resp.Disagreements, out)
	}
	for i, place := range r.Missing {
		if resp.MissingBytes += int64(place.End - place.Start); i < limit {
			resp.Missing = append(resp.Missing, codeRange(place))
		}
	}
	for _, warning := range r.Warnings {
		resp.Warnings = append(resp.Warnings, strings.ToValidUTF8(warning, "\uFFFD"))
	}
	return resp
}

func codeRange(p decoder.Place) *unwindv1.CodeRange {
	raw := strings.ToValidUTF8(p.Function, "\uFFFD")
	r := &unwindv1.CodeRange{Start: p.Start, End: p.End, Function: strings.ToValidUTF8(symbols.Demangle(raw), "\uFFFD")}
	if r.Function != raw {
		r.RawName = raw
	}
	if p.Function != "" {
		r.FunctionStart = &p.FunctionStart
	}
	return r
}

// AppendText writes a report for people, as docs/analysis.md shows it.
func AppendText(b []byte, resp *unwindv1.VerifyBinaryResponse) []byte {
	for _, d := range resp.GetDisagreements() {
		b = fmt.Appendf(b, "%s: %s disagrees with the code about %s\n  stated  %s\n  actual  %s\n",
			codeRangeText(d.GetRange()), table.Source(d.GetSource()), api.Printable(d.GetAbout()), api.Printable(d.GetStated()),
			api.Printable(cmp.Or(d.GetActual(), "not known, but a CFA cannot lie below the stack pointer")))
		for _, in := range d.GetInstructions() {
			marker := ' '
			if in.GetAddress() >= d.GetRange().GetStart() {
				marker = '>'
			}
			b = fmt.Appendf(b, "  %c %#x  %s\n", marker, in.GetAddress(), api.Printable(in.GetText()))
		}
		b = append(b, '\n')
	}
	for _, r := range resp.GetMissing() {
		b = fmt.Appendf(b, "%s: no unwind information\n", codeRangeText(r))
	}
	if len(resp.GetMissing()) > 0 {
		b = append(b, '\n')
	}
	return fmt.Appendf(b, "%s; %d of %d bytes of code checked; %d without unwind information, in %s\n",
		counted(resp.GetDisagreementCount(), "disagreement"), resp.GetCheckedBytes(), resp.GetCodeBytes(),
		resp.GetMissingBytes(), counted(resp.GetMissingCount(), "range"))
}

func codeRangeText(r *unwindv1.CodeRange) string {
	text := fmt.Sprintf("%#x-%#x", r.GetStart(), r.GetEnd())
	if r.GetFunction() == "" {
		return text
	}
	text += " " + api.Printable(r.GetFunction())
	if offset := r.GetStart() - r.GetFunctionStart(); offset != 0 {
		text += fmt.Sprintf("+%#x", offset)
	}
	return text
}

func counted(n uint32, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
