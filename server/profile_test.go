package server_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/dev/servertest"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server"
)

const profileRoute = "POST /v1/symbolize:profile"

// These are from llvm-symbolizer. In calls.so, whose code ends at 0x2f0, a call ends at 0x25d.
const (
	namesAtLeaf = "innermost:6 middle:8 shop::Till::ring(int):17" // 0x22a
	namesInCall = "exported:32"                                   // 0x25c
)

// profileOf has one sample, with a location in the mapping for each address.
func profileOf(m pprof.Mapping, addresses ...uint64) *pprof.Profile {
	m.ID = 1
	p := &pprof.Profile{SampleType: []*pprof.ValueType{{Type: "samples", Unit: "count"}}, Mapping: []*pprof.Mapping{&m}}
	for i, address := range addresses {
		p.Location = append(p.Location, &pprof.Location{ID: uint64(i + 1), Mapping: &m, Address: address})
	}
	p.Sample = []*pprof.Sample{{Value: []int64{7}, Location: p.Location, Label: map[string][]string{"thread": {"main"}}}}
	return p
}

func withName(p *pprof.Profile, location int, name string) *pprof.Profile {
	f := &pprof.Function{ID: uint64(len(p.Function) + 1), Name: name, SystemName: name}
	p.Function, p.Location[location].Line = append(p.Function, f), []pprof.Line{{Function: f}}
	return p
}

func (u *user) encoded(p *pprof.Profile) string {
	var file bytes.Buffer
	u.must(p.Write(&file))
	return file.String()
}

func namesIn(p *pprof.Profile) string {
	var frames []string
	for _, l := range p.Sample[0].Location {
		var calls []string
		for _, line := range l.Line {
			calls = append(calls, fmt.Sprintf("%s:%d", line.Function.Name, line.Line))
		}
		frames = append(frames, strings.Join(calls, " "))
	}
	return strings.Join(frames, " < ")
}

func TestTheProfileOfEachProducerIsNamed(t *testing.T) {
	const base, both, neither = 0x7f00_0000_0000, namesAtLeaf + " < " + namesInCall, " < "
	loaded := pprof.Mapping{Start: base, Limit: base + 0x1000, File: "/lib/calls.so", BuildID: callsID}
	linked := pprof.Mapping{Limit: 0x2f0, File: "/lib/calls.so", BuildID: callsID}
	whole := pprof.Mapping{Limit: math.MaxUint64, BuildID: callsID}
	anonymous, kernel, deleted := loaded, loaded, linked
	deleted.File += " (deleted)"
	anonymous.BuildID, kernel.File = "", "[kernel.kallsyms]_stext"
	u := newUser(t, server.Options{})
	u.uploadAs("calls.so", "symbols/calls.so")
	for name, c := range map[string]struct {
		profile     *pprof.Profile
		query, want string
	}{
		"in the call":        {profileOf(loaded, base+0x22a, base+0x25c), "", both},
		"return addresses":   {profileOf(loaded, base+0x22a, base+0x25d), "", both},
		"Parca":              {profileOf(loaded, 0x22a, 0x25d), "", both},
		"Go":                 {withName(withName(profileOf(loaded, base+0x229, base+0x25c), 0, ""), 1, "runtime.cgocall"), "", namesAtLeaf + " < runtime.cgocall:0"},
		"ours, stripped":     {withName(profileOf(linked, 0x22a, 0x25c), 0, "calls.so+0x224"), "", both},
		"ours, deleted":      {withName(profileOf(deleted, 0x22a, 0x25c), 0, "calls.so+0x224"), "", both},
		"ours, exported":     {withName(profileOf(linked, 0x22a, 0x25c), 1, "exported"), "", both},
		"another's name":     {withName(profileOf(linked, 0x22a, 0x25c), 1, "alias"), "", namesAtLeaf + " < alias:0"},
		"the whole binary":   {profileOf(whole, 0x22a, 0x25c), "", both},
		"only a file's name": {profileOf(anonymous, base+0x22a, base+0x25c), "", neither},
		"an ID is given":     {profileOf(anonymous, base+0x22a, base+0x25c), "?buildId=" + callsID, both},
		"a moved kernel":     {profileOf(kernel, base+0x22a, base+0x25c), "", neither},
		"outside the code":   {profileOf(loaded, 0x22a, 0x5000), "", neither},
	} {
		got, err := pprof.ParseData([]byte(u.ok(profileRoute+c.query, u.encoded(c.profile))))
		u.must(err)
		if namesIn(got) != c.want || got.Mapping[0].HasFunctions != (c.want != neither) || got.Mapping[0].HasLineNumbers != (c.want != neither) {
			t.Errorf("%s: got %s, want %s\n%s", name, namesIn(got), c.want, got)
		}
		if s := got.Sample[0]; s.Value[0] != 7 || s.Label["thread"][0] != "main" || s.Location[1].Address != c.profile.Location[1].Address {
			t.Errorf("%s: the sample has changed:\n%s", name, got)
		}
	}
}

func TestAddressesThatAreNotAtCallsAreNotTakenAsLinked(t *testing.T) {
	u := newUser(t, server.Options{})
	u.uploadAs("calls.so", "symbols/calls.so")
	for _, m := range []pprof.Mapping{{Limit: math.MaxUint64, BuildID: callsID}, {Start: 0x10000, Limit: 0x11000, BuildID: callsID}} {
		got := parse[textAnswer](t, u.ok(profileRoute+"?format=json", u.encoded(profileOf(m, 0x22a, 0x225, 0x226, 0x227))))
		if !strings.Contains(fmt.Sprint(got.Warnings), "do not fit") {
			t.Errorf("%v: got %v", m, got)
		}
	}
}

func TestAProfileCanBeNamedOnceItsSymbolsArrive(t *testing.T) {
	u := newUser(t, server.Options{})
	file := string(servertest.Profile(callsID, 0x22a))
	for _, next := range []string{"calls.stripped.so", "calls.debug"} {
		got := u.send(profileRoute, file)
		if got.header.Get("Unwindd-Missing-Build-Ids") != callsID {
			t.Errorf("before %s: %d %v", next, got.code, got.header)
		}
		file = got.body
		u.uploadAs(next, "symbols/"+next)
	}
	resp, err := u.rpc.SymbolizeProfile(t.Context(), &unwindv1.SymbolizeProfileRequest{Profile: []byte(file)})
	u.must(err)
	named, err := pprof.ParseData(resp.GetProfile())
	u.must(err)
	if !strings.HasPrefix(namesIn(named), namesAtLeaf) || len(resp.GetMissingBuildIds()) > 0 || resp.GetUnnamedLocations() > 0 {
		t.Errorf("%v\n%s", resp.GetMissingBuildIds(), named)
	}
	if got := parse[textAnswer](t, u.ok(profileRoute+"?format=json", string(servertest.Profile("none", 1)))); !strings.Contains(fmt.Sprint(got.Warnings), "is not a build ID") {
		t.Errorf("got %v", got)
	}
}

func gzipOf(content string) string {
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	_, _ = w.Write([]byte(content))
	w.Close()
	return file.String()
}

func TestBadProfilesAreRefused(t *testing.T) {
	u := newUser(t, server.Options{MaxRequestBytes: 1 << 20})
	file := string(servertest.Profile(callsID, 0x22a))
	u.refused(u.send(profileRoute, ""), 400, "empty")
	u.refused(u.send(profileRoute, "main;f 12\n"), 400, "not a valid pprof profile")
	u.refused(u.send(profileRoute, file[:21]), 400, "cut short")
	u.refused(u.send(profileRoute, gzipOf(file)[:40]), 400, "gzip is damaged")
	u.refused(u.send(profileRoute+"?buildId="+pushID, file), 400, "gives another")
	u.refused(u.send(profileRoute+"?format=text", file), 400, "pprof or json")
	u.refused(u.send(profileRoute, gzipOf(strings.Repeat("\x00", 2<<20))), 413, "limit of 1048576")
	u.refused(u.send(profileRoute, strings.Repeat("\x12\x00", 100_000)), 413, "each of its parts") // empty samples
	longString := "\x32\x80\x80\x80\x04" + strings.Repeat("a", 8<<20)
	u.refused(newUser(t, server.Options{}).send(profileRoute, longString+strings.Repeat("\x12\x00", 100_000)), 413, "one of 8388608 bytes")
}
