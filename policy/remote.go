package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/pattern/glob"
)

// Remote says what git in a unit may do with the repository's remotes, through the host's git.
type Remote string

// The choices, from the strictest.
const (
	RemoteNone  Remote = "none"
	RemoteFetch Remote = "fetch"
	RemotePush  Remote = "push"
)

func (Remote) choices() []string {
	return []string{string(RemoteNone), string(RemoteFetch), string(RemotePush)}
}

// Covers says whether r allows all that other does.
func (r Remote) Covers(other Remote) bool {
	return r == RemotePush || r == other || other == RemoteNone || other == ""
}

// branchPattern is a doublestar pattern for the names of branches.
type branchPattern string

func (p *branchPattern) UnmarshalText(text []byte) error {
	s := strings.TrimPrefix(string(text), "refs/heads/")
	*p = branchPattern(s)
	if s == "" || strings.HasPrefix(s, "refs/") || s[0] == '!' || strings.ContainsAny(s, " \t\n\x00:~") || !doublestar.ValidatePattern(s) {
		return fmt.Errorf("%.60q is not a pattern of branches; write one such as agent/*", text)
	}
	return glob.CheckSize(s)
}

const branchFlag = "--push-branch"

// setRemote lets patterns of branches imply pushing, as hosts imply a network.
func (b builder) setRemote() error {
	s := b.spec.Git
	b.Remote, b.Sign = s.Remote.value, s.Sign.value
	branches := s.Branches
	// The flag replaces the file's patterns, as those replace the default.
	if flags := slices.DeleteFunc(slices.Clone(branches), func(p setting[branchPattern]) bool { return p.at.Source != branchFlag }); len(flags) > 0 {
		branches = flags
		if b.Remote != RemotePush && s.Remote.at.Source == remoteFlag {
			return flags[0].at.errorf("nothing is pushed with --remote %s; remove one of the two", b.Remote)
		}
		b.Remote = RemotePush
	}
	switch {
	case b.Remote == "" && len(branches) > 0:
		b.Remote = RemotePush
	case b.Remote == "":
		b.Remote = RemoteNone
	}
	for _, branch := range values(branches) {
		b.Branches = append(b.Branches, string(branch))
	}
	return nil
}
