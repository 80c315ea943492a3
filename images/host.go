package images

import (
	"os"
	"path/filepath"
)

// hostPaths is all that a unit sees of the host: its programs, and the settings
// that they need to work. Nothing here commonly holds a credential.
var hostPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
	// The dynamic linker, and Debian's choice of cc, awk, vi and the like.
	"/etc/ld.so.cache", "/etc/alternatives",
	// Public certificates, but not the private keys beside them.
	"/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust", "/etc/ca-certificates/extracted", "/etc/crypto-policies",
	"/etc/localtime", "/etc/timezone", "/etc/os-release", "/etc/debian_version", "/etc/locale.alias",
	"/etc/protocols", "/etc/services", "/etc/mime.types", "/etc/inputrc", "/etc/vim", "/etc/fonts",
	// Runtimes that Debian's packages link into /etc.
	"/etc/java-*",
}

// Host is the host image: directories to bind read-only, and files and links
// to copy, which is quicker than mounting them.
type Host struct {
	Dirs  []string
	Files map[string][]byte
	Links map[string]string
}

// ReadHost finds what this host has of the image.
func ReadHost() Host {
	h := Host{Files: map[string][]byte{}, Links: map[string]string{"/etc/mtab": "../proc/self/mounts"}}
	for _, pattern := range hostPaths {
		paths, _ := filepath.Glob(pattern) // The patterns are constant.
		for _, path := range paths {
			if target, err := os.Readlink(path); err == nil {
				h.Links[path] = target
			} else if info, err := os.Stat(path); err == nil && info.IsDir() {
				h.Dirs = append(h.Dirs, path)
			} else if content, err := os.ReadFile(path); err == nil {
				h.Files[path] = content
			}
		}
	}
	return h
}
