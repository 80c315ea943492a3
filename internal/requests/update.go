package requests

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/policy"
)

// Change is what an update allows.
func Change(u control.Update) policy.Change {
	return policy.Change{
		Hosts: u.Hosts, Mounts: u.Mounts, Publish: u.Publish, Ports: u.Ports, Unprotect: u.Unprotect,
		Remote: u.Remote, PushBranches: u.Branches, Sign: u.Sign, Credentials: u.Credentials,
	}
}

// Named lists the requests that an update refuses.
func Named(u control.Update) (named []audit.Want) {
	for _, host := range u.Hosts {
		named = append(named, audit.Want{Host: host})
	}
	for _, mount := range u.Mounts {
		named = append(named, audit.Want{Mount: mount})
	}
	for _, path := range u.Unprotect {
		named = append(named, audit.Want{Unprotect: filepath.Clean(gitdir.From(u.Dir, path))})
	}
	for _, name := range u.Credentials {
		named = append(named, audit.Want{Credential: name})
	}
	if u.Remote != "" {
		named = append(named, audit.Want{Remote: u.Remote})
	}
	if u.Sign {
		named = append(named, audit.Want{Sign: true})
	}
	return named
}

// Same says whether the operator has named a want as it is listed.
func Same(listed, named audit.Want) bool {
	listed.Host, named.Host = strings.ToLower(listed.Host), strings.ToLower(named.Host)
	return listed == named
}

// NotAsked is the error for refusing what is not listed.
func NotAsked(w audit.Want) error {
	return errors.New("the unit has not asked for " + cmp.Or(w.Host, w.Mount, For(w).Wants()) + "; \"supervisor requests\" lists what it has")
}
