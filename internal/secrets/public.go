package secrets

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/safefs"
)

// withoutPublic leaves alone what the files beside one show to everybody: the
// values of a template, and the lines that a key shares with its certificate.
func (f *file) withoutPublic(found []credential.Found) []credential.Found {
	if len(found) == 0 {
		return nil
	}
	if slices.ContainsFunc(found, isKey) {
		var public string
		for _, content := range f.beside(isCertificate) {
			public += publicText(string(content)) + "\n"
		}
		for i, c := range found {
			if isKey(c) {
				found[i].Value = joinIfShared(c.Value, public)
			}
		}
	}
	for path, content := range f.beside(credential.IsTemplate) {
		template := decode(content)
		shown := func(c credential.Found) bool {
			return c.Certainty < credential.Certain && strings.Contains(template, c.Value)
		}
		// A template that is neither committed nor older may be a careless copy of the real thing.
		if slices.ContainsFunc(found, shown) && (stampOf(path).changed <= f.stamp.changed || isCommitted(path, content)) {
			found = slices.DeleteFunc(found, shown)
		}
	}
	return found
}

// beside reads some small files of the same directory, by their paths.
func (f *file) beside(wanted func(name string) bool) map[string][]byte {
	const maxBeside = 32
	dir, contents := filepath.Dir(f.path), map[string][]byte{}
	entries, _ := safefs.List(dir) // Then nothing is known to be public.
	for _, entry := range entries {
		if path := safefs.Join(dir, entry.Name); wanted(entry.Name) && len(contents) < maxBeside {
			contents[path], _, _ = safefs.ReadAt(unix.AT_FDCWD, path, maxFile)
		}
	}
	return contents
}

func isCertificate(name string) bool {
	return slices.Contains([]string{".pub", ".pem", ".crt", ".cer", ".csr"}, filepath.Ext(name))
}

const pemBegin = "-----BEGIN "

func isKey(c credential.Found) bool { return strings.HasPrefix(c.Value, pemBegin) }

// publicText is a file without its private keys and its line breaks.
func publicText(content string) string {
	blocks := slices.DeleteFunc(strings.Split(content, pemBegin), func(block string) bool { return strings.Contains(block, "PRIVATE KEY") })
	return strings.Join(strings.Fields(strings.Join(blocks, "")), "")
}

// joinIfShared puts a key on one line if one of its lines is public, since the redactor takes each line for a secret.
// It still finds the whole key, and every run of its private half.
func joinIfShared(key, public string) string {
	lines := strings.Split(key, "\n")
	shared := func(line string) bool {
		// The redactor finds the start of a line too, but no line of a few characters.
		const lineStart, shortest = 40, 8
		return len(line) >= shortest && strings.Contains(public, strings.TrimRight(line[:min(len(line), lineStart)], "="))
	}
	if slices.ContainsFunc(lines, shared) && !strings.Contains(key, ":") {
		return strings.Join(lines, " ")
	}
	return key
}
