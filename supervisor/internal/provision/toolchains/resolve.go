package toolchains

import "agent-supervisor/supervisor/internal/provision/kit"

// Resolve follows the links of an absolute path. It fails for one that is
// absent, or that passes through a place where a unit could have planted a link.
func Resolve(site kit.Site, path string) (resolved string, trusted bool) {
	return (&set{site: site}).resolve(path)
}
