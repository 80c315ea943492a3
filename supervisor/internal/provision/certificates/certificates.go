// Package certificates has a unit trust the certificate authorities that the
// caller's variables name, such as that of a company's proxy. The unit gets
// copies of the certificates alone, since such a file may also hold a key.
package certificates

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// Dir is where a unit finds the copies.
const Dir = "/run/supervisor/certificates"

// dirVariable names directories, in which OpenSSL looks a certificate up by its file's name.
const dirVariable = "SSL_CERT_DIR"

// fileVariables each name one file.
var fileVariables = []string{
	"SSL_CERT_FILE",       // OpenSSL, Go, Ruby, uv
	"NODE_EXTRA_CA_CERTS", // Node and Bun
	"REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
	"npm_config_cafile", "NPM_CONFIG_CAFILE", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

type planner struct {
	kit.Kit
	site kit.Site
	// files are the copies, by their paths below Dir.
	files map[string][]byte
	// copies are the paths in the unit, by those on the host.
	copies map[string]string
}

// Plan gives each variable the meaning that it has on the host, so no program
// trusts more in the unit than there. What cannot be read makes a note.
func Plan(site kit.Site) kit.Kit {
	p := planner{Kit: kit.Kit{Env: map[string]string{}}, site: site, files: map[string][]byte{}, copies: map[string]string{}}
	ofAgents := agents.Collect(func(a agents.Agent) []string { return a.CertificateEnv })
	for _, variable := range slices.Concat(fileVariables, ofAgents) {
		if source := p.value(variable); source != "" {
			p.pass(variable, []string{source}, p.copyFile)
		}
	}
	p.pass(dirVariable, filepath.SplitList(p.value(dirVariable)), p.copyDir)
	if len(p.files) > 0 {
		dir := site.Unit.Path(state.ScratchDir, "certificates")
		p.Mounts = []policy.Mount{{Source: dir, Target: Dir, Origin: policy.Origin{Source: "the caller's certificate authorities"}}}
		p.Create = func(context.Context) (func() error, error) { return write(dir, p.files) }
	}
	return p.Kit
}

// value is empty for a variable that the workload sets itself.
func (p *planner) value(variable string) string {
	if _, set := p.site.Policy.Env[variable]; set {
		return ""
	}
	return p.site.Getenv(variable)
}

func (p *planner) pass(variable string, sources []string, copyAs func(source, name string) (string, error)) {
	var targets []string
	for _, source := range sources {
		if source == "" {
			continue
		}
		if !filepath.IsAbs(source) {
			source = filepath.Join(p.site.Caller.Dir, source)
		}
		if p.copies[source] == "" {
			name, err := copyAs(source, fmt.Sprint(len(p.copies)+1))
			if err != nil {
				p.Notes = append(p.Notes, fmt.Sprintf("the unit does not get %s: %v", variable, err))
				continue
			}
			p.copies[source] = path.Join(Dir, name)
		}
		targets = append(targets, p.copies[source])
	}
	if len(targets) > 0 {
		p.Env[variable] = strings.Join(targets, ":")
	}
}

func (p *planner) copyFile(source, name string) (string, error) {
	content, err := read(source)
	if err == nil {
		p.files[name+".pem"] = content
	}
	return name + ".pem", err
}

func (p *planner) copyDir(source, name string) (string, error) {
	entries, err := os.ReadDir(source)
	if err != nil {
		return "", err
	}
	found, size := map[string][]byte{}, 0
	for _, entry := range entries {
		// Clients, too, pass over what is no certificate.
		if content, err := read(filepath.Join(source, entry.Name())); err == nil {
			found[entry.Name()], size = content, size+len(content)
		}
		if size > maxSize {
			return "", errTooLarge(source)
		}
	}
	if len(found) == 0 {
		return "", errEmpty(source)
	}
	for file, content := range found {
		p.files[path.Join(name, file)] = content
	}
	return name, nil
}

func write(dir string, files map[string][]byte) (undo func() error, err error) {
	undo = func() error { return state.Remove(dir) }
	for name, content := range files {
		name = filepath.Join(dir, name)
		if err = os.MkdirAll(filepath.Dir(name), 0o700); err == nil {
			err = os.WriteFile(name, content, 0o600)
		}
		if err != nil {
			_ = undo()
			return nil, fmt.Errorf("copy certificates for the unit: %w", err)
		}
	}
	return undo, nil
}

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
