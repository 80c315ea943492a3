package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/netip"
	"strings"
	"time"
)

// authority vouches, to one unit, for the gateway as some sites and no others. Its key is never stored.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	// serverKey is that of all the certificates that it signs.
	serverKey *ecdsa.PrivateKey
}

func newAuthority(sites []Site) (a *authority, err error) {
	a = new(authority)
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	if a.serverKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Clients find an issuer by its name, and a unit may come to have several.
		Subject:   pkix.Name{CommonName: "supervisor unit authority " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		PermittedDNSDomainsCritical: true,
	}
	limit(template, sites)
	der, err := x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	a.certificate, err = x509.ParseCertificate(der)
	return a, err
}

// limit sets the name constraints. A kind of name that has none would be free.
func limit(c *x509.Certificate, sites []Site) {
	for _, site := range sites {
		if address, err := netip.ParseAddr(site.Name); err == nil {
			c.PermittedIPRanges = append(c.PermittedIPRanges, &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(address.BitLen(), address.BitLen())})
		} else {
			c.PermittedDNSDomains = append(c.PermittedDNSDomains, strings.TrimPrefix(site.Name, "*."))
		}
	}
	if c.PermittedDNSDomains == nil {
		c.PermittedDNSDomains = []string{"invalid"}
	}
	if c.PermittedIPRanges == nil {
		c.PermittedIPRanges = []*net.IPNet{{IP: make(net.IP, net.IPv4len), Mask: net.CIDRMask(32, 32)}}
	}
}

func (a *authority) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

// issue takes a tenth of a millisecond, so nothing is kept.
func (a *authority) issue(name string) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"supervisor"}},
		NotBefore: a.certificate.NotBefore, NotAfter: a.certificate.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	if address, err := netip.ParseAddr(name); err == nil {
		template.IPAddresses = []net.IP{address.AsSlice()}
	} else {
		template.DNSNames = []string{name}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.serverKey.Public(), a.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.serverKey}, err
}
