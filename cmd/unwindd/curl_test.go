package main

import (
	"cmp"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// curlStandIn does what the manual's examples ask of curl, for machines
// without it. Any other flag is an error.
func curlStandIn() {
	flags := pflag.NewFlagSet("curl", pflag.ContinueOnError)
	flags.BoolP("silent", "s", false, "")
	flags.BoolP("show-error", "S", false, "")
	chosenMethod := flags.StringP("request", "X", "", "")
	file := flags.StringP("upload-file", "T", "", "")
	data := flags.StringP("data", "d", "", "")
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	check(flags.Parse(os.Args[1:]))

	method, body := http.MethodGet, io.Reader(nil)
	if *data != "" {
		method, body = http.MethodPost, strings.NewReader(*data)
	} else if *file != "" {
		f, err := os.Open(*file)
		check(err)
		method, body = http.MethodPut, f
	}
	request, err := http.NewRequest(cmp.Or(*chosenMethod, method), "http://"+flags.Arg(0), body)
	check(err)
	response, err := http.DefaultClient.Do(request)
	check(err)
	_, err = io.Copy(os.Stdout, response.Body)
	check(err)
}
