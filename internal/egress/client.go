package egress

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
)

// HostClient is for the supervisor's own requests. It goes out as a gateway with these options
// would, and follows no redirect, so that a key reaches no other host.
func HostClient(o Options) (*http.Client, error) {
	proxyFor, err := hostProxy(o.LookupEnv)
	if err != nil {
		return nil, err
	}
	return &http.Client{
		Transport: &http.Transport{
			Proxy:           func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) },
			TLSClientConfig: trusting(o.Authorities),
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// trusting adds authorities, as PEM, to the system's.
func trusting(authorities []byte) *tls.Config {
	if len(authorities) == 0 {
		return nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(authorities)
	return &tls.Config{RootCAs: roots}
}
