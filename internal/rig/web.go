package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

// WebAddress is kept for documentation, and counts as a public address.
const WebAddress = "203.0.113.7"

// Web is a whole internet with no route out. Its name server gives every name the
// address of its one server, which speaks HTTP and HTTPS for any host.
type Web struct {
	Network
	// Mux has patterns that begin with a host, such as "api.example.com/".
	Mux *http.ServeMux
	// Authority has signed the certificate of every host. AuthorityFile holds it too.
	Authority     *Authority
	AuthorityFile string

	t     testing.TB
	mu    sync.Mutex
	asked []string
}

// NewWeb moves the rig into a web: all that it starts from now on runs there. Call it before the
// first command. No program trusts the web's authority until Trust is called.
func (r *Rig) NewWeb() *Web {
	t := r.T
	w := &Web{Network: r.apart(), Mux: http.NewServeMux(), Authority: NewAuthority(t), AuthorityFile: filepath.Join(r.Root, "web.pem"), t: t}
	settings := filepath.Join(r.Root, "resolv.conf")
	Must(t, os.WriteFile(settings, []byte("nameserver 127.0.0.1\noptions ndots:0\n"), 0o644))
	Must(t, os.WriteFile(w.AuthorityFile, w.Authority.PEM, 0o644))
	Must(t, w.Do(func() error { return unix.Mount(settings, "/etc/resolv.conf", "", unix.MS_BIND, "") }))
	Must(t, w.Do(exec.Command("busybox", "ip", "address", "add", WebAddress+"/32", "dev", "lo").Run))

	var queries net.PacketConn
	Must(t, w.Do(func() (err error) { queries, err = net.ListenPacket("udp", "127.0.0.1:53"); return err }))
	t.Cleanup(func() { _ = queries.Close() })
	go w.serveNames(queries)

	plain, server := w.Listen(WebAddress+":80"), w.newServer()
	go func() { _ = server.Serve(plain) }()
	w.ServeTLS(WebAddress + ":443")
	return w
}

func (w *Web) newServer() *http.Server {
	server := &http.Server{Handler: w.Mux, TLSConfig: w.Authority.Config(), ErrorLog: log.New(io.Discard, "", 0)}
	w.t.Cleanup(func() { _ = server.Close() })
	return server
}

// ServeTLS has Mux answer at one more address.
func (w *Web) ServeTLS(address string) {
	listener, server := w.Listen(address), w.newServer()
	go func() { _ = server.ServeTLS(listener, "", "") }()
}

// Trust has the supervisor, curl and git on the host trust a web's authority.
func (r *Rig) Trust(w *Web) {
	r.Env = append(r.Env, "SSL_CERT_FILE="+w.AuthorityFile, "GIT_SSL_CAINFO="+w.AuthorityFile)
}

// Listen opens a port in the web, until the test ends.
func (w *Web) Listen(address string) (listener net.Listener) {
	Must(w.t, w.Do(func() (err error) { listener, err = net.Listen("tcp", address); return err }))
	w.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Asked lists the names that were looked up, each once and sorted.
func (w *Web) Asked() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(w.asked)))
}

func (w *Web) serveNames(queries net.PacketConn) {
	packet := make([]byte, 1500)
	for {
		var m dnsmessage.Message
		n, client, err := queries.ReadFrom(packet)
		if err != nil || m.Unpack(packet[:n]) != nil {
			return
		}
		q := m.Questions[0]
		w.mu.Lock()
		w.asked = append(w.asked, strings.TrimSuffix(q.Name.String(), "."))
		w.mu.Unlock()
		m.Response, m.RecursionAvailable = true, true
		if q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: netip.MustParseAddr(WebAddress).As4()},
			}}
		}
		reply, _ := m.Pack()
		_, _ = queries.WriteTo(reply, client)
	}
}

// Authority is a made-up certificate authority.
type Authority struct {
	PEM         []byte
	Pool        *x509.CertPool
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority makes an authority that lasts a day.
func NewAuthority(t testing.TB) *Authority {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)
	a := &Authority{PEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), Pool: x509.NewCertPool(), key: key}
	a.certificate, err = x509.ParseCertificate(der)
	Must(t, err)
	a.Pool.AddCert(a.certificate)
	return a
}

// Config serves a certificate for whatever name is asked for, and for loopback's addresses.
func (a *Authority) Config() *tls.Config {
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "test server"}, NotBefore: a.certificate.NotBefore, NotAfter: a.certificate.NotAfter,
			DNSNames: strings.Fields(hello.ServerName), IPAddresses: []net.IP{net.ParseIP("127.0.0.1"), net.ParseIP(WebAddress)},
		}
		der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.key.Public(), a.key)
		return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.key}, err
	}}
}
