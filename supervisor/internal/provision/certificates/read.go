package certificates

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize is many times that of all the public authorities together.
const maxSize = 16 << 20

// public are the kinds of block that TLS libraries read from a file of authorities.
var public = []string{"CERTIFICATE", "TRUSTED CERTIFICATE", "X509 CERTIFICATE", "X509 CRL"}

func errTooLarge(name string) error { return fmt.Errorf("%s holds over %d MiB", name, maxSize>>20) }

func errEmpty(name string) error { return fmt.Errorf("%s holds no certificate in PEM or DER", name) }

// read returns the certificates of a file, as PEM.
func read(name string) ([]byte, error) {
	// An earlier unit may have left a pipe there.
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	content, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(content) > maxSize:
		return nil, errTooLarge(name)
	}
	if content = extract(content); content == nil {
		return nil, errEmpty(name)
	}
	return content, nil
}

func extract(content []byte) (certificates []byte) {
	if _, err := x509.ParseCertificate(content); err == nil {
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: content})
	}
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // Bad text holds no block.
	// Files that were joined with cat may have a byte order mark, or no line break, between them.
	text = bytes.ReplaceAll(text, []byte("-----BEGIN "), []byte("\n-----BEGIN "))
	text = bytes.ReplaceAll(text, []byte("\ufeff"), nil)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if slices.Contains(public, block.Type) {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	return certificates
}
