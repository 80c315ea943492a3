// Package hostimage decides what a unit sees of the host: its programs, and
// those of its settings that are the same for everyone who has these programs.
package hostimage

import (
	"os"
	"slices"

	"agent-supervisor/internal/safefs"
)

// programDirs hold what packages install.
var programDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"}

// indexDirs hold what packages compute from their own files as they are installed.
var indexDirs = []string{
	"/var/cache/fontconfig", "/var/lib/texmf", "/var/lib/ghc", "/var/lib/gems", "/var/lib/aspell", "/var/lib/ispell",
}

// Layout lists the directories that a unit gets read-only, and the links among them.
func Layout() (dirs []string, links map[string]string) {
	links = map[string]string{}
	for _, path := range slices.Concat(programDirs, indexDirs) {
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
	return slices.ContainsFunc(programDirs, func(dir string) bool { return safefs.Within(dir, path) })
}
