package pattern

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
)

// code lists the extensions of what packages are made of.
var code = strings.Fields(`.py .pyc .pyi .so .js .mjs .cjs .jsx .ts .mts .cts .tsx .map .node .wasm .json .gz .go .rs .rb .php
	.c .cc .cpp .h .hpp .java .class .jar .pom .md .rst`)

// MaxCertificates bounds the content that Published asks for.
const MaxCertificates = 4 << 20

// Published says whether a file among packages is plainly a part of one, although a pattern that hides
// covers it. "**/*.pem" is not meant for certifi's authorities, nor "**/secrets" for a library's source.
func Published(pattern, name string, content func() []byte) bool {
	switch extension := path.Ext(name); {
	case path.Base(pattern) == name:
		return false
	case credential.IsTemplate(name):
		return true
	case extension == ".pem" || extension == ".crt":
		text := content()
		blocks := bytes.Count(text, []byte("-----BEGIN "))
		return blocks > 0 && blocks == bytes.Count(text, []byte("-----BEGIN CERTIFICATE-----"))
	default:
		return slices.Contains(code, extension) && !credential.MayHold(name)
	}
}

// cacheNames are those of the directories in which package managers and build tools keep what they fetch.
var cacheNames = strings.Fields(`cache caches store ccache sccache gomodcache pkgs deps
	.npm .bun .deno .yarn .cargo .rustup .m2 .gradle .ivy2 .nuget .gem .conda .conan .conan2 .composer .hex .opam .stack .cabal`)

// InCache says whether a path of the host lies in such a directory, or in one with a name like "go-cache".
func InCache(host string) bool {
	for name := range strings.SplitSeq(strings.ToLower(host), "/") {
		word := name[strings.LastIndexAny(name, "._-")+1:]
		if slices.Contains(cacheNames, name) || word == "cache" || word == "store" {
			return true
		}
	}
	return strings.Contains(host+"/", "/pkg/mod/")
}
