package web

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/store"
)

const binariesPerPage = 50

type binariesPage struct {
	store.Listing
	Query string
	// Distance is the "+0x98950" of a query that is an address in a binary.
	Distance       string
	First, Last    int // count from 1
	Previous, Next int // the numbers of those pages; 0 if there is none
	UploadCommand  string
}

// Target is where a binary's line leads.
func (p binariesPage) Target(b store.Binary) string {
	if p.Distance == "" {
		return "/ui/binaries/" + b.BuildID
	}
	return "/ui/binaries/" + b.BuildID + "?at=" + url.QueryEscape(cmp.Or(diskfile.BaseName(b.Name), b.BuildID)+p.Distance)
}

// Binaries lists the binaries that match the parameter q. The parameter page counts from 1.
func (s *Site) Binaries(w http.ResponseWriter, r *http.Request) error {
	number, err := strconv.ParseUint(cmp.Or(r.URL.Query().Get("page"), "1"), 10, 24)
	if err != nil || number == 0 {
		return api.Invalid("page", "must be a page's number, from 1 on")
	}
	page := binariesPage{Query: strings.TrimSpace(r.URL.Query().Get("q")), UploadCommand: s.curl(r).command("/v1/binaries", "-T", "/bin/sh")}
	query, skip := page.Query, int(number-1)*binariesPerPage
	if file, distance, isPlace := parsePlace(query); isPlace {
		query, page.Distance = file, "+"+hex(distance)
	}
	page.Listing, err = s.Store.ListByName(r.Context(), query, skip, binariesPerPage)
	if err != nil {
		return err
	}
	page.First, page.Last = skip+1, min(skip+binariesPerPage, page.Total)
	page.Previous = min(int(number-1), (page.Total+binariesPerPage-1)/binariesPerPage)
	if page.Last < page.Total {
		page.Next = int(number + 1)
	}
	return render(w, http.StatusOK, binariesTemplate, page)
}
