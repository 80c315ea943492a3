package hostimage

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A file of /etc is shown if everyone may read it and it is just as its package
// shipped it, because then it says nothing about this host. The two lists below
// are the exceptions. Their patterns start at /etc, and cover all below a match.

// withheld is never shown, even as shipped.
var withheld = strings.Fields(
	// The supervisor writes a unit's own.
	`passwd* group* hosts* hostname resolv.conf nsswitch.conf mtab gitconfig gitattributes ` +
		// These name the host, or hold logins. A company's own package may have filled them in.
		`shadow* gshadow* machine-id machine-info subuid* subgid* fstab crypttab environment* ssh krb5* sssd ` +
		`npmrc yarnrc pip.conf uv conda netrc docker containers apt dnf yum* pacman.d ssl/private pki/*/private .git ` +
		// These serve the boot, logins and services, which a unit does not have.
		`systemd init.d rc?.d cron* pam.* security sudo* apparmor* selinux polkit-1 logrotate.d logcheck ` +
		`kernel grub.d udev modprobe.d sysctl.* NetworkManager dhcp`)

// local is shown even if it was generated or edited on this host, since
// programs fail or behave differently without it. It must pass screen.
var local = strings.Fields(
	// The dynamic linker, and the choice of cc, awk, java and the like.
	`ld.so.* ld-musl-* alternatives ` +
		`ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates crypto-policies gnutls ` +
		`pki/tls/certs pki/tls/cert.pem pki/tls/openssl.* pki/ca-trust pki/java ` +
		`localtime timezone locale.* default/locale papersize paperspecs os-release lsb-release debian_version ` +
		`protocols services rpc mime.types mailcap magic* shells terminfo inputrc vim vimrc nanorc ` +
		`fonts groff manpath.config man_db.conf texmf xml sgml ImageMagick-* matplotlibrc ` +
		`java* .java maven/m2.conf maven/logging python* perl php php.ini php.d R mono chromium.d`)

// Withholds says whether a path is one of /etc that is never shown.
func Withholds(name string) bool {
	name, ok := strings.CutPrefix(name, "/etc/")
	for ; ok && name != "."; name = path.Dir(name) {
		if listed(withheld, name) {
			return true
		}
	}
	return false
}

func listed(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := path.Match(pattern, name); return ok })
}

var (
	secretName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)passw|secret|credential|token|keystore|\.(key|p12|pfx|jks|keytab|env)$`)
	})
	// credential matches a setting such as "proxyPassword=x", and a login in a URL.
	credential = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(passw(or)?d|passphrase|secret|token|credentials?|(api|access|secret|license)[_.-]?key|[_.](auth|pw|pass|key|pat))` +
			`["']?[ \t]*[=:>][ \t]*["']?[^\s"'<]|(password|passphrase|token|secret)>|://[^/\s@]+@|bearer[ \t]+\S{16}`)
	})
)

// binaries are the generated files that are not text, and so cannot be screened.
var binaries = []string{"ld.so.cache", "localtime", "cacerts", "cacerts.bin", "java-cacerts.jks", "magic.mgc"}

func hasPrivateKey(content []byte) bool {
	return bytes.Contains(content, []byte("PRIVATE KEY-----")) || bytes.Contains(content, []byte("PRIVATE KEY BLOCK-----"))
}

// screen returns what may be shown of a local file.
func screen(name string, content []byte) (_ []byte, show bool) {
	switch base := path.Base(name); {
	case slices.Contains(binaries, base):
		return content, true
	case bytes.IndexByte(content, 0) >= 0:
		return nil, false
	case bytes.Contains(content, []byte("CERTIFICATE-----")):
		return content, !isServerCertificate(content)
	case secretName().MatchString(base):
		return nil, false
	case bytes.HasPrefix(bytes.TrimSpace(content), []byte("<")):
		// Markup does not survive the loss of a line.
		return content, len(WithoutCredentials(content)) == len(content)
	}
	return WithoutCredentials(content), true
}

// isServerCertificate recognises one that names this host, rather than an authority.
func isServerCertificate(content []byte) bool {
	block, _ := pem.Decode(content)
	if block == nil {
		return false
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	return err == nil && certificate.BasicConstraintsValid && !certificate.IsCA
}

// WithoutCredentials drops the lines of a settings file that hold a password,
// a token or a login. Of a file with a private key it leaves nothing.
func WithoutCredentials(content []byte) []byte {
	var kept []byte
	if hasPrivateKey(content) {
		return nil
	}
	for line := range bytes.Lines(content) {
		if !hasCredential(line) {
			kept = append(kept, line...)
		}
	}
	return kept
}

// hasCredential spares most lines the expression, which is slow.
func hasCredential(line []byte) bool {
	lower := bytes.ToLower(line)
	suspect := func(word string) bool { return bytes.Contains(lower, []byte(word)) }
	return slices.ContainsFunc(credentialWords, suspect) && credential().Match(line)
}

var credentialWords = strings.Fields("pass secret token credential key auth pw pat @ bearer")
