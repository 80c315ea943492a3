package certificates

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"agent-supervisor/images"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

const key = "-----BEGIN PRIVATE KEY-----\nbWFkZSB1cA==\n-----END PRIVATE KEY-----\n"

func authority(t *testing.T) (der []byte, text string) {
	public, private, err := ed25519.GenerateKey(nil)
	rig.Must(t, err)
	der, err = x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	rig.Must(t, err)
	return der, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestOnlyCertificatesAreTakenHoweverTheyWereSaved(t *testing.T) {
	der, one := authority(t)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(one)
	rig.Must(t, err)
	for content, want := range map[string]string{
		key + "# Company\n" + one + key:                  one,
		"\ufeff" + strings.ReplaceAll(one, "\n", "\r\n"): one,
		strings.TrimSpace(one) + "\ufeff" + one:          one + one,
		wide:                                             one,
		string(der):                                      one,
		key:                                              "",
	} {
		if got := string(extract([]byte(content))); got != want {
			t.Errorf("%q gave %q", content, got)
		}
	}
}

func plan(t *testing.T, dir string, env, workload map[string]string) kit.Kit {
	lookupEnv := func(name string) (string, bool) { value, ok := env[name]; return value, ok }
	return New(kit.Site{Policy: &policy.Policy{Env: workload}, Caller: policy.Caller{Dir: dir, LookupEnv: lookupEnv}, Unit: state.Unit{Dir: t.TempDir()}}, nil).Kit()
}

func TestEachVariableLeadsToACopy(t *testing.T) {
	dir := t.TempDir()
	_, one := authority(t)
	rig.Must(t, os.WriteFile(dir+"/company.pem", []byte(one+key), 0o600))
	rig.Must(t, os.WriteFile(dir+"/company.key", []byte(key), 0o600))
	rig.Must(t, os.Symlink("company.pem", dir+"/0123abcd.0"))
	k := plan(t, dir, map[string]string{
		"SSL_CERT_FILE": dir + "/company.pem", "NODE_EXTRA_CA_CERTS": "company.pem", "SSL_CERT_DIR": ":" + dir, "PIP_CERT": "company.pem", "DENO_CERT": "",
	}, map[string]string{"PIP_CERT": "own.pem"})
	if want := map[string]string{"SSL_CERT_FILE": Dir + "/1.pem", "NODE_EXTRA_CA_CERTS": Dir + "/1.pem", "SSL_CERT_DIR": Dir + "/2"}; !maps.Equal(k.Env, want) || k.Notes != nil {
		t.Errorf("got %v and the notes %q", k.Env, k.Notes)
	}
	source := k.Mounts[0].Source
	if _, err := os.Stat(source); err == nil {
		t.Error("planning made the copies")
	}
	undo, err := k.Create(t.Context())
	rig.Must(t, err)
	for name, want := range map[string]string{"1.pem": one, "2/0123abcd.0": one, "2/company.key": ""} {
		if got, _ := os.ReadFile(filepath.Join(source, name)); string(got) != want {
			t.Errorf("%s holds %q", name, got)
		}
	}
	rig.Must(t, undo())
	if _, err := os.Stat(source); err == nil {
		t.Error("the copies stayed")
	}
}

func TestWhatCannotBeUsedMakesANote(t *testing.T) {
	dir := t.TempDir()
	rig.Must(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	rig.Must(t, os.WriteFile(dir+"/key", []byte(key), 0o600))
	rig.Must(t, os.WriteFile(dir+"/huge", make([]byte, maxSize+1), 0o600))
	for name, words := range map[string]string{"pipe": "not a regular file", "key": "no certificate", "huge": "over 16 MiB", "absent": "no such file"} {
		k := plan(t, dir, map[string]string{"SSL_CERT_FILE": name}, nil)
		if notes := fmt.Sprint(k.Notes); len(k.Env)+len(k.Mounts) > 0 || !strings.Contains(notes, "SSL_CERT_FILE") || !strings.Contains(notes, words) {
			t.Errorf("%s: got %+v", name, k)
		}
	}
}

func TestAGatewaysAuthorityJoinsEveryStoreOfAnImage(t *testing.T) {
	root, workspace := t.TempDir(), t.TempDir()
	_, system := authority(t)
	_, own := authority(t)
	_, gateway := authority(t)
	rig.Must(t, os.MkdirAll(root+"/etc/ssl/certs", 0o755))
	rig.Must(t, os.WriteFile(root+"/roots.pem", []byte(system), 0o644))
	// The link is the image's, and must not be followed on the host.
	rig.Must(t, os.Symlink("/roots.pem", root+"/etc/ssl/certs/ca-certificates.crt"))
	rig.Must(t, os.WriteFile(workspace+"/own.pem", []byte(own+key), 0o644))
	site := kit.Site{
		Policy: &policy.Policy{Workspace: workspace, Env: map[string]string{"NODE_EXTRA_CA_CERTS": "own.pem"}},
		Caller: policy.Caller{LookupEnv: func(string) (string, bool) { return "", false }}, Unit: state.Unit{Dir: t.TempDir()},
	}
	trust, shown := New(site, &images.Image{Rootfs: root}), []policy.Mount{{Source: workspace, Target: workspace, Writable: true}}
	trust.ForAll(shown)
	k := trust.Kit()
	rig.Must(t, trust.Add([]byte(gateway)))
	inUnit := func(path string) string {
		for _, m := range k.Mounts {
			if rest, ok := strings.CutPrefix(path, m.Target); ok {
				content, _ := os.ReadFile(m.Source + rest)
				return string(extract(content))
			}
		}
		return ""
	}
	for path, want := range map[string]string{"/roots.pem": system, k.Env["SSL_CERT_FILE"]: system, k.Env["GIT_SSL_CAINFO"]: system, k.Env["NODE_EXTRA_CA_CERTS"]: own} {
		if got := inUnit(path); got != want+gateway {
			t.Errorf("%q holds %q", path, got)
		}
	}
	trust.ForAll(shown)
	if again := trust.Kit(); len(again.Mounts)+len(again.Env) > 0 {
		t.Errorf("a second credential would bring %+v", again)
	}
}

func TestAJavaStoreKeepsItsCertificates(t *testing.T) {
	first, second := rig.NewAuthority(t), rig.NewAuthority(t)
	store := appendToJavaStore(appendToJavaStore([]byte("\x30\x82\xff"), first.PEM), second.PEM)
	var got []byte
	for _, der := range embedded(store) {
		got = append(got, extract(der)...)
	}
	if string(got) != string(first.PEM)+string(second.PEM) {
		t.Errorf("it holds %s", got)
	}
}
