// Package certificates has a unit trust the certificate authorities that the caller's
// variables name, such as that of a company's proxy, and those of its own gateway. The
// unit gets copies of the certificates alone, since such a file may also hold a key.
package certificates

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/images"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

const (
	// Dir is where a unit finds the copies.
	Dir = "/run/supervisor/certificates"
	// Bundle has all that a unit with an API trusts.
	Bundle     = Dir + "/" + bundleName
	bundleName = "bundle.pem"
)

// dirVariable names directories, in which OpenSSL looks a certificate up by its file's name.
const dirVariable = "SSL_CERT_DIR"

// fileVariables each name one file.
var fileVariables = []string{
	"SSL_CERT_FILE",       // OpenSSL, Go, Ruby, uv
	"NODE_EXTRA_CA_CERTS", // Node and Bun
	"REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
	"npm_config_cafile", "NPM_CONFIG_CAFILE", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

func agentVariables() []string {
	return agents.Collect(func(a agents.Agent) []string { return a.CertificateEnv })
}

// Trust is what one unit trusts. It is not safe for concurrent use.
type Trust struct {
	site  kit.Site
	image *images.Image
	// files are the copies, by their paths below Dir, and stores says how an authority is added to each.
	files  map[string][]byte
	stores map[string]func(content, authority []byte) []byte
	// copies are the paths in the unit, by those on the host.
	copies map[string]string
	// callers has the certificates of the caller's files, and gateways those that were added.
	callers, gateways []byte

	// news is what the next kit will hold, and given has the variables and targets of the earlier ones.
	news  kit.Kit
	given map[string]bool
}

// New gives each variable the meaning that it has on the host. What cannot be read makes a note.
// The image is nil for the host's programs.
func New(site kit.Site, image *images.Image) *Trust {
	t := &Trust{
		site: site, image: image, news: kit.Kit{Env: map[string]string{}}, given: map[string]bool{},
		files: map[string][]byte{}, stores: map[string]func(_, _ []byte) []byte{}, copies: map[string]string{},
	}
	for _, variable := range slices.Concat(fileVariables, agentVariables()) {
		if source := t.value(variable); source != "" {
			t.pass(variable, []string{source}, t.copyFile)
		}
	}
	t.pass(dirVariable, filepath.SplitList(t.value(dirVariable)), t.copyDir)
	return t
}

// Callers returns the authorities that the caller's variables name, as PEM.
func (t *Trust) Callers() []byte { return t.callers }

// Kit returns what the unit needs and has not been given yet. Its variables must win over the workload's.
func (t *Trust) Kit() kit.Kit {
	if len(t.files) > 0 {
		t.mount("", Dir)
		t.news.Create = func(context.Context) (func() error, error) {
			return func() error { return state.Remove(t.source("")) }, t.write()
		}
	}
	k := t.news
	for variable := range k.Env {
		t.given[variable] = true
	}
	t.news = kit.Kit{Env: map[string]string{}}
	return k
}

// Add has the unit's new programs trust an authority of its gateway.
func (t *Trust) Add(authority []byte) error {
	t.gateways = append(t.gateways, authority...)
	return t.write()
}

func (t *Trust) source(name string) string {
	return t.site.Unit.Path(state.ScratchDir, "certificates", name)
}

func (t *Trust) mount(name, target string) {
	if !t.given[target] {
		t.given[target] = true
		t.news.Mounts = append(t.news.Mounts, policy.Mount{Source: t.source(name), Target: target, Origin: policy.Origin{Source: policy.BuiltInSource}})
	}
}

// write changes each file in place, since some are mounted.
func (t *Trust) write() error {
	for name, content := range t.files {
		if add := t.stores[name]; add != nil {
			content = add(content, t.gateways)
		}
		if err := overwrite(t.source(name), content); err != nil {
			return fmt.Errorf("copy certificates for the unit: %w", err)
		}
	}
	return nil
}

func overwrite(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	return safefs.Overwrite(fd, content)
}

func appendPEM(content, authority []byte) []byte { return slices.Concat(content, authority) }

// value is empty for a variable that the workload sets itself.
func (t *Trust) value(variable string) string {
	if _, set := t.site.Policy.Env[variable]; set {
		return ""
	}
	return t.site.Getenv(variable)
}

func (t *Trust) pass(variable string, sources []string, copyAs func(source, name string) (string, error)) {
	var targets []string
	for _, source := range sources {
		if source == "" {
			continue
		}
		if !filepath.IsAbs(source) {
			source = filepath.Join(t.site.Caller.Dir, source)
		}
		if t.copies[source] == "" {
			name, err := copyAs(source, fmt.Sprint(len(t.copies)+1))
			if err != nil {
				t.news.Notes = append(t.news.Notes, fmt.Sprintf("the unit does not get %s: %v", variable, err))
				continue
			}
			t.copies[source] = path.Join(Dir, name)
		}
		targets = append(targets, t.copies[source])
	}
	if len(targets) > 0 {
		t.news.Env[variable] = strings.Join(targets, ":")
	}
}

func (t *Trust) copyFile(source, name string) (string, error) {
	content, err := read(source)
	if err == nil {
		t.files[name+".pem"], t.stores[name+".pem"] = content, appendPEM
		t.callers = append(t.callers, content...)
	}
	return name + ".pem", err
}

func (t *Trust) copyDir(source, name string) (string, error) {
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
		t.files[path.Join(name, file)] = content
	}
	return name, nil
}
