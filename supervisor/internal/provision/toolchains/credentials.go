package toolchains

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// settingsFiles are where an installation may have a login: in a tool's settings, in the record
// of where it came from, or among the variables that activating it sets.
var settingsFiles = strings.Fields(`etc/npmrc pip.conf .condarc conf/settings.xml pipx_metadata.json uv-receipt.toml bin/activate bin/postactivate`)

// condaFiles are the same for Conda, whose base holds the other environments.
var condaFiles = strings.Fields(`conda-meta/state etc/conda/activate.d/* pkgs/urls* envs/*/conda-meta/state envs/*/etc/conda/activate.d/*`)

// maxSettings bounds a file that is read at every start.
const maxSettings = 1 << 20

// coverCredentials mounts a copy without its logins over each settings file that has one.
func (s *set) coverCredentials() {
	candidates := []string{"/usr/etc/npmrc"}
	_ = filepath.WalkDir("/usr/local/etc", func(path string, _ fs.DirEntry, _ error) error {
		candidates = append(candidates, path)
		return nil
	})
	for _, top := range s.installations {
		for _, name := range settingsFiles {
			candidates = append(candidates, filepath.Join(top, name))
		}
		if exists(top + "/conda-meta") {
			for _, pattern := range condaFiles {
				candidates = append(candidates, s.glob(filepath.Join(glob.Literal(top), pattern))...)
			}
		}
	}
	for _, path := range candidates {
		if !exists(path) || kit.Covered(s.site.Policy.Mounts, path) || !s.hasLogin(path) || !s.once("cover", path) {
			continue
		}
		if clean, differs := withoutLogins(path); differs {
			s.mountText(path, clean)
		}
	}
}

func (s *set) hasLogin(path string) bool {
	return s.memo.recall("login in "+path, stamp(path), func() facts {
		_, differs := withoutLogins(path)
		return facts{Credential: differs}
	}).Credential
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
