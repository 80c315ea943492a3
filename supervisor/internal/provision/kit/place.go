package kit

import (
	"path/filepath"
	"strings"
)

// baseDirs are the starts of a usual place, with what each is in the home unless the caller has set it.
var baseDirs = map[string]string{"~": ".", "$XDG_DATA_HOME": ".local/share", "$XDG_CACHE_HOME": ".cache"}

// Place returns where a tool keeps its files on the host: the directory that the
// caller's variable names, or else the usual one, such as "~/.cargo" or
// "$XDG_DATA_HOME/uv". It is empty if there is neither.
func (s Site) Place(variable, usual string) string {
	if dir, _ := s.Caller.LookupEnv(variable); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	base, rest, _ := strings.Cut(usual, "/")
	if dir, _ := s.Caller.LookupEnv(strings.TrimPrefix(base, "$")); filepath.IsAbs(dir) {
		return filepath.Join(dir, rest)
	}
	if inHome, ok := baseDirs[base]; ok && s.Caller.Home != "" {
		return filepath.Join(s.Caller.Home, inHome, rest)
	}
	return ""
}
