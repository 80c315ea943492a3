package hostimage

import (
	"os"
	"sync"

	"agent-supervisor/internal/safefs"
)

// NixOS and Guix System have next to nothing in /usr. Their programs lie in a store, and one link names those that are installed.

const currentSystem = "/run/current-system"

// systemStore is a distribution's store, with where the current system has its commands.
type systemStore struct{ dir, commands string }

// storeOfSystem is zero on any other distribution, even if the user has Nix there.
var storeOfSystem = sync.OnceValue(func() systemStore {
	system := safefs.Trace(currentSystem).Path
	for _, s := range []systemStore{{"/nix/store", currentSystem + "/sw/bin"}, {"/gnu/store", currentSystem + "/profile/bin"}} {
		if safefs.Within(s.dir, system) {
			return s
		}
	}
	return systemStore{}
})

func (s systemStore) has(path string) bool {
	return s.dir != "" && (safefs.Within(s.dir, path) || safefs.Within(currentSystem, path))
}

// systemVariables tell such a system's programs what others find at a fixed place.
var systemVariables = []string{"LOCALE_ARCHIVE", "GUIX_LOCPATH", "TZDIR", "NIX_LD", "NIX_LD_LIBRARY_PATH"}

// Environment returns the variables that the host's programs need in a unit. Path is the usual PATH.
func Environment(lookup func(name string) (string, bool), path string) map[string]string {
	s := storeOfSystem()
	if s.dir == "" {
		return map[string]string{}
	}
	env := map[string]string{"PATH": s.commands + string(os.PathListSeparator) + path}
	for _, name := range systemVariables {
		if value, _ := lookup(name); s.has(value) || safefs.Within("/etc", value) {
			env[name] = value
		}
	}
	return env
}
