package server_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/server"
)

type object = map[string]any

// A spec checks JSON against the part of OpenAPI that the generated document uses.
type spec struct {
	t        *testing.T
	document object
}

// at follows keys, and any $ref on the way. It returns nil if one is absent.
func (s spec) at(node any, keys ...string) object {
	found, _ := node.(object)
	if ref, ok := found["$ref"].(string); ok {
		found = s.at(s.document, strings.Split(ref, "/")[1:]...)
	}
	if len(keys) == 0 {
		return found
	}
	return s.at(found[keys[0]], keys[1:]...)
}

func (s spec) check(where string, value any, schema object) {
	var fits bool
	switch value := value.(type) {
	case object:
		fits = schema["type"] == "object"
		for name, member := range value {
			property := s.at(schema, "properties", name)
			if property == nil {
				property = s.at(schema, "additionalProperties")
			}
			s.check(where+"."+name, member, property)
		}
	case []any:
		fits = schema["type"] == "array"
		for _, element := range value {
			s.check(where+"[]", element, s.at(schema, "items"))
		}
	case string:
		pattern, _ := schema["pattern"].(string)
		choices, isEnum := schema["enum"].([]any)
		fits = schema["type"] == "string" && regexp.MustCompile(pattern).MatchString(value) &&
			(!isEnum || slices.Contains(choices, any(value))) && (pattern != "" || !strings.HasPrefix(value, "0x"))
	case float64:
		fits = schema["type"] == "number" || schema["type"] == "integer"
	case bool:
		fits = schema["type"] == "boolean"
	}
	if !fits {
		s.t.Errorf("%s: %v does not fit %v", where, value, schema)
	}
}

func TestOpenAPIMatchesTheRealJSON(t *testing.T) {
	u := newCollector(t, t.TempDir(), server.Options{})
	s := spec{t, parse[object](t, u.ok("GET /openapi.json", ""))}
	bodies := map[string]string{
		"/v1/binaries":                u.file("push.so"),
		"/v1/binaries/{buildId}":      u.file("push.so"),
		"/v1/binaries:findMissing":    `{"buildIds":["` + absentID + `"],"need":"NEED_SYMBOLS"}`,
		"/v1/binaries/{buildId}:step": `{"pc":"0x10005","registers":{"rsp":"0x7000"},"stack":{"data":"` + pushStack + `"}}`,
		"/v1/captures":                u.core(),
		"/v1/symbolize":               `{"addresses":[{"buildId":"` + pushID + `","address":"0x10005"}]}`,
		"/v1/symbolize:text":          "#00 pc 00010005  push.so",
		"/v1/symbolize:profile":       string(servertest.Profile(pushID, 0x10005)),
		"/v1/unwind":                  `{"withRegisters":true,` + unwindJSON[1:],
	}
	operations := 0
	for template := range s.at(s.document, "paths") {
		for method := range s.at(s.document, "paths", template) {
			operation := s.at(s.document, "paths", template, method)
			request := strings.ToUpper(method) + " " + strings.NewReplacer("{buildId}", pushID, "{address}", "0x10005",
				"{name}", ".text", "{key}", pushID, "{file}", "a.sym").Replace(template)
			var body string
			if operation["requestBody"] != nil {
				body = bodies[template]
			}
			if schema := s.at(operation, "requestBody", "content", "application/json", "schema"); schema != nil {
				s.check(request+" request", parse[any](t, body), schema)
			}
			u.upload("push.so") // DELETE may have come first
			if strings.HasSuffix(template, "/debuginfo") {
				request = strings.Replace(request, pushID, u.uploadedID("mixed"), 1)
			}
			if strings.HasSuffix(template, "/source/{path}") {
				u.ok("PUT /v1/binaries", u.source("embedded.so"))
				request = "GET /buildid/" + embeddedID + "/source/src/total.c"
			}
			got := u.send(request, body)
			if template == "/v1/crashes" {
				got = u.sendForm(request, formPart{"upload_file_minidump", "a.dmp", u.core()})
			}
			mediaType, _, _ := strings.Cut(got.header.Get("Content-Type"), ";")
			schema := s.at(operation, "responses", "200", "content", mediaType, "schema")
			if got.code != 200 || schema == nil {
				t.Errorf("%s: %d, %s is not described", request, got.code, mediaType)
			} else if mediaType == "application/json" && template != "/openapi.json" {
				s.check(request, parse[any](t, got.body), schema)
			}
			operations++
		}
	}
	// The page is for browsers, and other products' protocols have their own descriptions.
	isLeftOut := regexp.MustCompile(`^GET /$| /(ui|api/0|v1/symbols|v1/uploads|v1development)\b`).MatchString
	if want := len(slices.DeleteFunc(u.Routes(), isLeftOut)); operations != want {
		t.Errorf("%d operations are described, want %d", operations, want)
	}
	s.check("error", parse[any](t, u.send("GET /nowhere", "").body), s.at(s.document, "components", "schemas", "google.rpc.Status"))
}
