package rules

import (
	"errors"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/text"
)

// defaultRemote is where git goes when nothing names another.
const defaultRemote = "origin"

// routes is where a repository fetches and pushes by the host's own settings.
type routes struct {
	ConfigFacts
	// values holds the host's settings in the file by key, with those that the unit has removed.
	values map[string][]string
	// trusted holds the names of the host's remotes and all its addresses, less logins.
	trusted map[string]bool
	// taken holds, in lower case, the names that a new remote cannot have.
	taken map[string]bool
	// remotes lists the addresses of the host's remotes.
	remotes []string
}

func (f *ConfigFile) routes(present []gitdir.Setting, facts ConfigFacts) routes {
	r := routes{ConfigFacts: facts, values: map[string][]string{}, trusted: map[string]bool{}, taken: map[string]bool{}}
	isUnits := func(s gitdir.Setting) bool { return f.added[s] }
	hosts := slices.DeleteFunc(slices.Concat(f.removed, present), isUnits)
	for _, s := range hosts {
		r.values[s.Key] = append(r.values[s.Key], s.Value)
	}
	for _, s := range hosts {
		// A remote that an earlier unit added has this mark.
		if isRemoteURL(s) && !gitdir.IsTrue(r.value(skipFetchAll(subsection(s)).Key)) {
			r.remotes = append(r.remotes, s.Value)
			r.trusted[subsection(s)], r.trusted[WithoutLogins(s.Value)] = true, true
		}
	}
	hasRemote := false
	for _, s := range slices.DeleteFunc(slices.Concat(facts.Others, hosts), isUnits) {
		if isRemoteURL(s) {
			r.taken[strings.ToLower(subsection(s))], hasRemote = true, true
		} else if isAddress(s) {
			r.taken[strings.ToLower(s.Value)] = true
		}
	}
	r.taken[defaultRemote] = hasRemote
	return r
}

// value is the one that git takes of the host's for a key.
func (r routes) value(key string) string {
	if values := r.values[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func isRemoteURL(s gitdir.Setting) bool {
	return s.Name() == "remote.url" || s.Name() == "remote.pushurl"
}

func skipFetchAll(remote string) gitdir.Setting {
	return gitdir.Setting{Key: "remote." + remote + ".skipfetchall", Value: "true"}
}

func subsection(s gitdir.Setting) string {
	_, sub, _ := s.Parts()
	return strings.TrimPrefix(sub, ".")
}

// plainRemote keeps out a remote that is named like a URL or a path, which git
// would use in place of that URL or path.
var plainRemote = text.Regexp(`^\w[\w.@+-]*$`)

func (r routes) isNewRemote(name string) bool {
	return plainRemote().MatchString(name) && !r.taken[strings.ToLower(name)]
}

// mayRoute says whether the unit may add a routing setting.
func (r routes) mayRoute(s gitdir.Setting) bool {
	name := subsection(s)
	switch s.Name() {
	case "remote.url", "remote.pushurl":
		return r.isNewRemote(name)
	case "remote.fetch":
		// Any other destination would let the host's next fetch overwrite its branches, or another remote's.
		_, destination, _ := strings.Cut(s.Value, ":")
		below, ok := strings.CutPrefix(destination, "refs/remotes/")
		owner, _, _ := strings.Cut(below, "/")
		return tracksNamesake(name, s.Value) || ok && r.isNewRemote(name) && r.isNewRemote(owner)
	case "remote.gh-resolved":
		return s.Value == "base" && r.trusted[name]
	case "remote.glab-resolved", "remote.glab-resolved-base", "remote.glab-resolved-head":
		return (s.Value == "base" || s.Value == "head") && r.trusted[name]
	case "checkout.defaultremote":
		return r.trusted[s.Value] && r.values[s.Key] == nil
	case "submodule.url":
		if r.values[s.Key] != nil {
			return s.Value == r.value(s.Key)
		}
		// "git submodule add" writes .gitmodules last.
		return r.Modules.Get(s.Key) == "" || r.isListed(s)
	}
	return r.mayTrack(name, s)
}

// tracksNamesake says that a refspec keeps a remote's branches, or its pull requests, under their own names.
func tracksNamesake(remote, refspec string) bool {
	source, destination, _ := strings.Cut(strings.TrimPrefix(refspec, "+"), ":")
	below, ok := strings.CutPrefix(destination, "refs/remotes/"+remote+"/")
	return ok && plainRemote().MatchString(remote) && (source == "refs/heads/"+below || source == "refs/pull/*/head" && below == "pr/*")
}

// mayTrack leaves a new branch to the unit. One of the host's can only come to track its
// namesake at one of the host's remotes, as "git push -u" has it, and then stays with that.
func (r routes) mayTrack(branch string, s gitdir.Setting) bool {
	key, namesake := "branch."+branch+".", "refs/heads/"+branch
	remote, merge := r.value(key+"remote"), r.value(key+"merge")
	switch {
	case remote == "" && merge == "" && r.values[key+"pushremote"] == nil && !r.HadBranch(branch):
		return true
	case s.Name() == "branch.merge":
		return slices.Contains(r.values[s.Key], s.Value) || s.Value == namesake
	case r.values[s.Key] != nil && s.Value == r.value(s.Key):
		return true
	case s.Name() == "branch.pushremote" || remote != "" && merge == namesake:
		return false
	}
	return r.trusted[s.Value] || s.Value == defaultRemote && r.remotes == nil
}

// isListed says whether a submodule's address is the one that "git submodule init" takes from .gitmodules.
func (r routes) isListed(s gitdir.Setting) bool {
	listed := r.Modules.Get(s.Key)
	if !gitdir.IsRelative(listed) {
		return listed != "" && s.Value == listed
	}
	bases := r.remotes
	if !r.trusted[defaultRemote] {
		bases = append(slices.Clone(bases), r.WorkTree)
	}
	return slices.ContainsFunc(bases, func(base string) bool {
		return WithoutLogins(gitdir.RelativeTo(base, listed)) == WithoutLogins(s.Value)
	})
}

// CheckRemoval refuses "git remote remove" of one of the host's remotes, which deletes its
// tracking branches and their settings before it comes to the remote. args follow the word "remote".
func (f *ConfigFile) CheckRemoval(config []byte, args []string) error {
	words := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return strings.HasPrefix(arg, "-") })
	if len(words) < 2 || !slices.Contains([]string{"remove", "rm", "rename"}, words[0]) {
		return nil
	}
	settings, _ := gitdir.ParseConfig(string(config)) // git stops where we do
	for _, s := range settings {
		if isRemoteURL(s) && subsection(s) == words[1] && !f.added[s] {
			return errors.New("a unit may not remove or rename a remote that it did not add")
		}
	}
	return nil
}
