package egress

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"agent-supervisor/policy"
)

// ruleDownload is that of a request which passed as a download.
const ruleDownload = "downloads only"

// Downloads returns the APIs that serve them. A host that is on the allow list too stays a tunnel.
func Downloads(list []policy.Download) (apis []API) {
	for _, d := range list {
		judge := func(r *Request) error {
			if r.Body != "" || !r.Is(policy.Call{Method: http.MethodGet, Path: d.Path}) {
				return errors.New("it is no download")
			}
			return nil
		}
		apis = append(apis, API{Name: d.Host, Sites: []Site{{Name: d.Host, Port: 443}}, Judge: judge, Origin: d.Origin, download: d.Path})
	}
	return apis
}

func (a *API) isDownload() bool { return a.download != "" }

func (a *API) offers(d policy.Download) bool { return a.Name == d.Host && a.download == d.Path }

// answering narrows the services of a site to those that answer for a request. Where
// there is nothing but downloads and it asks for none of them, that leaves none.
func (all services) answering(method string, address *url.URL) (found services) {
	for _, s := range all {
		if s.isDownload() && s.Judge(&Request{Method: method, URL: address}) == nil {
			return services{s}
		}
		if !s.isDownload() {
			found = append(found, s)
		}
	}
	return found
}

// admitBeyond decides on such a request as on a connection to a host that is not listed.
func (g *Gateway) admitBeyond(in *http.Request, t target, downloads services) error {
	if g.options.Asker != nil {
		g.ask(in.Context(), t)
	}
	if g.permits.list().has(t) {
		return nil
	}
	return g.deny(t.String(), ruleUnlisted,
		fmt.Sprintf("it is open only for downloads from %s; to allow more, run with --allow-host %s", downloads[0].download, t))
}

// withoutDownloads takes those off.
func (all services) withoutDownloads(list []policy.Download) services {
	return slices.DeleteFunc(slices.Clone(all), func(s *service) bool { return slices.ContainsFunc(list, s.offers) })
}

// hasDownload says whether the API is a download that is served already.
func (g *Gateway) hasDownload(api API) bool {
	return api.isDownload() && slices.ContainsFunc(g.services(), func(s *service) bool { return s.Name == api.Name && s.download == api.download })
}
