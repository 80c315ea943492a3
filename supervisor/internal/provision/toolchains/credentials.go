package toolchains

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// settingsFiles are where tools keep a registry's login inside their own installation.
var settingsFiles = []string{"etc/npmrc", "pip.conf", ".condarc", "conf/settings.xml"}

// maxSettings bounds a file that is read at every start.
const maxSettings = 1 << 20

// coverCredentials mounts a copy without its logins over each settings file that
// has one. It returns the copies, by their paths in scratch.
func (s *set) coverCredentials(scratch string) map[string][]byte {
	candidates := []string{"/usr/etc/npmrc"}
	_ = filepath.WalkDir("/usr/local/etc", func(path string, _ fs.DirEntry, _ error) error {
		candidates = append(candidates, path)
		return nil
	})
	for _, m := range s.Mounts {
		for _, name := range settingsFiles {
			candidates = append(candidates, filepath.Join(m.Target, name))
		}
	}
	copies := map[string][]byte{}
	for _, path := range candidates {
		if clean, differs := withoutLogins(path); differs && !kit.Covered(s.site.Policy.Mounts, path) {
			source := filepath.Join(scratch, strconv.Itoa(len(copies)))
			copies[source] = clean
			s.mount(source, path)
		}
	}
	return copies
}

func withoutLogins(path string) (clean []byte, differs bool) {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, false
	}
	content, err := safefs.ReadFile(path, maxSettings)
	switch {
	case err != nil:
		return nil, false // Nor can the unit read it, or it is too large for settings.
	case hostimage.Has(path) && info.Mode()&0o004 == 0:
		return nil, true
	case strings.HasSuffix(path, "/settings.xml"):
		clean = regexp.MustCompile(`(?s)<!--.*?-->|<servers>.*?</servers>|<proxies>.*?</proxies>`).ReplaceAll(content, nil)
		if credential.InFile(clean) {
			clean = []byte("<settings/>\n")
		}
	default:
		clean = credential.Strip(content)
	}
	return clean, !bytes.Equal(clean, content)
}
