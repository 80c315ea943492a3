package certificates

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// maxSize is many times that of all the public authorities together.
const maxSize = 16 << 20

// public are the kinds of block that TLS libraries read from a file of authorities.
var public = []string{"CERTIFICATE", "TRUSTED CERTIFICATE", "X509 CERTIFICATE", "X509 CRL"}

func errTooLarge(name string) error { return fmt.Errorf("%s holds over %d MiB", name, maxSize>>20) }

func errEmpty(name string) error { return fmt.Errorf("%s holds no certificate in PEM or DER", name) }

// read returns the certificates of a file, as PEM.
func read(name string) ([]byte, error) {
	content, err := safefs.ReadFile(name, maxSize)
	switch {
	case errors.Is(err, safefs.ErrSpecial):
		return nil, fmt.Errorf("%s is not a regular file", name)
	case errors.Is(err, safefs.TooLarge(maxSize)):
		return nil, errTooLarge(name)
	case err != nil:
		return nil, err
	}
	content = extract(content)
	if content == nil {
		return nil, errEmpty(name)
	}
	return content, nil
}

func extract(content []byte) (certificates []byte) {
	if _, err := x509.ParseCertificate(content); err == nil {
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: content})
	}
	// Files that were joined with cat may have a byte order mark, or no line break, between them.
	content = bytes.ReplaceAll(text.Decode(content), []byte("-----BEGIN "), []byte("\n-----BEGIN "))
	content = bytes.ReplaceAll(content, []byte("\ufeff"), nil)
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if slices.Contains(public, block.Type) {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	return certificates
}
