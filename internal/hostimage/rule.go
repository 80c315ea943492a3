// Package hostimage decides what a unit sees of the host: its programs, and
// those of its settings that are the same for everyone who has these programs.
package hostimage

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/safefs"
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

// binaries are the generated files that are not text, and so cannot be screened.
var binaries = []string{"ld.so.cache", "localtime", "cacerts", "cacerts.bin", "java-cacerts.jks", "magic.mgc"}

// screen returns what may be shown of a local file.
func screen(name string, content []byte) (_ []byte, show bool) {
	switch base := path.Base(name); {
	case slices.Contains(binaries, base):
		return content, true
	case bytes.IndexByte(content, 0) >= 0:
		return nil, false
	case bytes.Contains(content, []byte("CERTIFICATE-----")):
		return content, !isServerCertificate(content)
	case credential.InFileName(base):
		return nil, false
	case bytes.HasPrefix(bytes.TrimSpace(content), []byte("<")):
		// Markup does not survive the loss of a line.
		return content, !credential.InFile(content)
	}
	return credential.Strip(content), true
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

// programDirs hold what packages install.
var programDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"}

// indexDirs hold what packages compute from their own files as they are installed.
var indexDirs = []string{
	"/var/cache/fontconfig", "/var/lib/texmf", "/var/lib/ghc", "/var/lib/gems", "/var/lib/aspell", "/var/lib/ispell",
}

// Layout lists the directories that a unit gets read-only, and the links among them.
func Layout() (dirs []string, links map[string]string) {
	links = map[string]string{}
	paths := slices.Concat(programDirs, indexDirs)
	if s := storeOfSystem(); s.dir != "" {
		paths = append(paths, s.dir)
		// Guix goes through a profile, which the unit does not have.
		links[currentSystem] = safefs.Trace(currentSystem).Path
	}
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil {
			links[path] = target
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			dirs = append(dirs, path)
		}
	}
	return dirs, links
}

// Has says whether a clean path lies among the host's programs.
func Has(path string) bool {
	return storeOfSystem().has(path) || slices.ContainsFunc(programDirs, func(dir string) bool { return safefs.Within(dir, path) })
}
