// Collector runs the OpenTelemetry Collector's own exporters and receiver, for the conformance tests.
// It is a module of its own, to keep their dependencies out of the program's.
//
//	collector receive GRPC-ADDR HTTP-ADDR
//	collector send grpc|proto|json ADDR <REQUEST
//
// Requests are in protobuf. receive prints a line once it listens, then each request as a line of base64, until its input ends.
package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/otlpexporter"
	"go.opentelemetry.io/collector/exporter/otlphttpexporter"
	"go.opentelemetry.io/collector/exporter/xexporter"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/xreceiver"
)

type settings = map[string]any

func main() {
	err := errors.New("usage: collector receive GRPC-ADDR HTTP-ADDR, or collector send grpc|proto|json ADDR")
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "receive":
		err = receive(context.Background(), args[1], args[2])
	case len(args) == 3 && args[0] == "send":
		err = send(context.Background(), args[1], args[2])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func configure(factory component.Factory, s settings) (component.Config, error) {
	config := factory.CreateDefaultConfig()
	return config, confmap.NewFromStringMap(s).Unmarshal(config)
}

func receive(ctx context.Context, grpcAddress, httpAddress string) error {
	factory := otlpreceiver.NewFactory().(xreceiver.Factory)
	config, err := configure(factory, settings{"protocols": settings{"grpc": settings{"endpoint": grpcAddress}, "http": settings{"endpoint": httpAddress}}})
	if err != nil {
		return err
	}
	printer, err := xconsumer.NewProfiles(func(_ context.Context, profiles pprofile.Profiles) error {
		wire, err := new(pprofile.ProtoMarshaler).MarshalProfiles(profiles)
		fmt.Println(base64.StdEncoding.EncodeToString(wire))
		return err
	})
	if err != nil {
		return err
	}
	r, err := factory.CreateProfiles(ctx, receiver.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}, config, printer)
	if err != nil {
		return err
	}
	if err := r.Start(ctx, componenttest.NewNopHost()); err != nil {
		return err
	}
	fmt.Println("listening")
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, r.Shutdown(ctx))
}

func send(ctx context.Context, encoding, address string) error {
	wire, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	profiles, err := new(pprofile.ProtoUnmarshaler).UnmarshalProfiles(wire)
	if err != nil {
		return err
	}
	factory, s := otlphttpexporter.NewFactory(), settings{"endpoint": "http://" + address, "encoding": encoding}
	if encoding == "grpc" {
		factory, s = otlpexporter.NewFactory(), settings{"endpoint": address, "tls": settings{"insecure": true}}
	}
	// Without a queue and retries, the exporter returns the server's answer.
	s["sending_queue"], s["retry_on_failure"], s["timeout"] = settings{"enabled": false}, settings{"enabled": false}, "1m"
	config, err := configure(factory, s)
	if err != nil {
		return err
	}
	e, err := factory.(xexporter.Factory).CreateProfiles(ctx, exporter.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}, config)
	if err != nil {
		return err
	}
	if err := e.Start(ctx, componenttest.NewNopHost()); err != nil {
		return err
	}
	return errors.Join(e.ConsumeProfiles(ctx, profiles), e.Shutdown(ctx))
}
