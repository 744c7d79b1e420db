package otlp

import (
	"fmt"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// This file reads the variables that OpenTelemetry's own programs do.

// HeadersFromEnvironment returns what to send with each request, such as credentials.
func HeadersFromEnvironment() (map[string]string, error) {
	variable := "OTEL_EXPORTER_OTLP_PROFILES_HEADERS"
	if os.Getenv(variable) == "" {
		variable = "OTEL_EXPORTER_OTLP_HEADERS"
	}
	headers, err := readPairs(variable)
	for name, value := range headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("%s has a character that a header cannot have", variable)
		}
	}
	return headers, err
}

// AttributesFromEnvironment returns what the user says of every resource.
func AttributesFromEnvironment() (map[string]string, error) {
	attributes, err := readPairs("OTEL_RESOURCE_ATTRIBUTES")
	if name := os.Getenv("OTEL_SERVICE_NAME"); err == nil && name != "" {
		attributes["service.name"] = name
	}
	return attributes, err
}

// readPairs never quotes the variable, which may hold a secret.
func readPairs(variable string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, pair := range strings.Split(os.Getenv(variable), ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, escaped, hasValue := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if key == "" || !hasValue || err != nil {
			return nil, fmt.Errorf("%s: entry %d is not KEY=VALUE, with %% escapes as in a URL", variable, i+1)
		}
		pairs[key] = value
	}
	return pairs, nil
}
