package gitdir

import (
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// IsWorkTree says whether a value of core.worktree leads to a directory that leads back to the git directory.
func IsWorkTree(dir, value string) bool {
	repo, err := Find(From(dir, value))
	return err == nil && repo.Dir == resolved(dir)
}

// LocalPath returns the path of an address on this machine.
func LocalPath(address string) (string, bool) {
	if rest, ok := strings.CutPrefix(address, "file://"); ok {
		if decoded, err := url.PathUnescape(rest); err == nil {
			rest = decoded
		}
		_, path, _ := strings.Cut(rest, "/") // Git ignores the host.
		return "/" + path, true
	}
	first, _, _ := strings.Cut(address, "/")
	return address, !strings.Contains(first, ":")
}

// Reached lists, with links resolved, what exists of the places where git may look
// for the repository at a local path that the git directory dir has for a remote.
func Reached(dir, path string) (places []string) {
	starts := []string{""}
	if !filepath.IsAbs(path) {
		starts = slices.AppendSeq([]string{dir, Repo{Dir: dir, Common: dir}.WorkTree()}, maps.Values(WorkTrees(dir)))
	}
	for _, start := range starts {
		for _, suffix := range []string{"", ".git"} {
			base := From(start, path) + suffix
			if repo, err := Find(base); err == nil {
				places = append(places, repo.Common)
			} else if exists(base + "/HEAD") {
				places = append(places, resolved(base))
			}
		}
	}
	return places
}

// PlainForm drops the endings with and without which an address means the same.
func PlainForm(address string) string {
	return strings.TrimSuffix(strings.TrimRight(address, "/"), ".git")
}

// IsRelative says whether a submodule's address starts from that of its superproject.
func IsRelative(address string) bool {
	return strings.HasPrefix(address, "./") || strings.HasPrefix(address, "../")
}

// RelativeTo resolves a submodule's relative address as git does.
func RelativeTo(base, address string) string {
	base, separator := strings.TrimSuffix(base, "/"), "/"
	for {
		if rest, ok := strings.CutPrefix(address, "./"); ok {
			address = rest
			continue
		}
		rest, ok := strings.CutPrefix(address, "../")
		if !ok {
			return strings.TrimPrefix(base+separator+strings.TrimSuffix(address, "/"), "./")
		}
		address = rest
		if i := strings.LastIndexByte(base, '/'); i >= 0 {
			base = base[:i]
		} else if i := strings.LastIndexByte(base, ':'); i >= 0 {
			base, separator = base[:i], ":"
		} else {
			base = "."
		}
	}
}

// Rewrite applies the settings of one kind, "url.insteadof" or "url.pushinsteadof", and says whether any fits.
func (list Settings) Rewrite(address, kind string) (string, bool) {
	var from, to string
	for _, s := range list {
		if _, sub, _ := s.Parts(); s.Name() == kind && sub != "" && strings.HasPrefix(address, s.Value) && len(s.Value) > len(from) {
			from, to = s.Value, sub[1:]
		}
	}
	return to + address[len(from):], from != ""
}
