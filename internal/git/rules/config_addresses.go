package rules

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/policy"
)

// Addresses is the rule for the AddressFiles.
var Addresses = policy.Rule{Pattern: "git addresses", Origin: builtIn}

// AddressFiles are the files at the top of a work tree from which git and Git LFS take addresses.
var AddressFiles = []string{".gitmodules", ".lfsconfig"}

// ChangedAddresses says, in a phrase each, which of the host's addresses a new version of one
// of the AddressFiles changes. A submodule that is added or removed changes none.
func ChangedAddresses(name string, before, after []byte) (changed []string) {
	old, _ := gitdir.ParseConfig(string(before)) // git stops where we do
	next, err := gitdir.ParseConfig(string(after))
	switch {
	case err != nil && string(before) != string(after):
		return []string{"any address, since it is " + err.Error()}
	case Is(name, ".lfsconfig"):
		// Without an address here, Git LFS derives one from the remote's. So a new one is a change too.
		return differing(lfsAddresses(old), lfsAddresses(next))
	}
	oldValues, nextValues := lastValues(old), lastValues(next)
	byPath := map[string]string{}
	for _, s := range old {
		if s.Name() == "submodule.path" {
			byPath[filepath.Clean(s.Value)] = subsection(s)
		}
	}
	for _, s := range next {
		// Git knows a submodule by its name, and the user by its path.
		now, was := subsection(s), subsection(s)
		if s.Name() == "submodule.path" {
			was = byPath[filepath.Clean(s.Value)]
		}
		differs := func(key string) bool { return oldValues["submodule."+was+key] != nextValues["submodule."+now+key] }
		if oldValues["submodule."+was+".url"] != "" && (differs(".url") || differs(".branch")) {
			changed = append(changed, "the source of the submodule "+was)
		}
	}
	slices.Sort(changed)
	changed = slices.Compact(changed)
	return changed[:min(len(changed), maxNamed)]
}

// MayReach says whether the host's git may go to an address, once rewritten, for a user.
func MayReach(user gitdir.User, address string) bool {
	permitted, confined := user.Confined()
	plain := gitdir.PlainForm(WithoutLogins(address))
	// Programs disagree on where a login with these ends.
	isClear := !strings.ContainsAny(address, "#?\\") && strings.Count(address, "@") <= 1
	return !confined || isClear && slices.ContainsFunc(permitted, func(other string) bool { return gitdir.PlainForm(other) == plain })
}

func lastValues(settings []gitdir.Setting) map[string]string {
	values := map[string]string{}
	for _, s := range settings {
		values[s.Key] = s.Value
	}
	return values
}

func lfsAddresses(settings []gitdir.Setting) (found []gitdir.Setting) {
	for _, s := range settings {
		if s.IsInclude() || strings.HasSuffix(s.Key, "url") || s.Key == "lfs.gitprotocol" {
			found = append(found, s)
		}
	}
	return found
}
