package supervisor

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/remote"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// maxListed bounds the branches that the summary names, of each kind.
const maxListed = 10

// remoteTally keeps what the summary says of a unit's fetches and pushes.
type remoteTally struct {
	session *session

	mu sync.Mutex
	// pushed has the latest push of each branch, and refused those that a flag would have let pass.
	pushed, refused []audit.Event
	// These count git's commands in the unit, and latest is the count of one that has yet to connect.
	fetches, pushes int
	latest          *int
	// isModule says that the latest clones a submodule, and packed that a push got as far as sending something by itself.
	isModule, packed bool
	// reached holds some of the hosts that the unit was let connect to.
	reached []string
}

func (t *remoteTally) observe(e audit.Event) {
	if e.Kind != audit.GitPushed && e.Kind != audit.PushBlocked && e.Kind != audit.NetAllowed {
		return
	}
	const maxKept = 1000
	t.mu.Lock()
	defer t.mu.Unlock()
	same := func(other audit.Event) bool { return other.Remote == e.Remote && other.Ref == e.Ref }
	switch {
	case e.Kind == audit.GitPushed:
		t.pushed, t.refused = append(slices.DeleteFunc(t.pushed, same), e), slices.DeleteFunc(t.refused, same)
	case e.Kind == audit.NetAllowed && len(t.reached) < maxKept && !slices.Contains(t.reached, e.Host):
		t.reached = append(t.reached, e.Host)
	case e.Kind == audit.PushBlocked && (e.Rule == remote.RuleBranch || e.Rule == remote.RuleNoPush) && len(t.refused) < maxListed:
		t.refused = append(slices.DeleteFunc(t.refused, same), e)
	}
}

// ran hears of each command of the unit. It must not block.
func (r *remotes) ran(argv []string) {
	subcommand := command.Of(argv)
	if len(argv) > 0 && path.Base(argv[0]) == "ssh" && !slices.Contains(argv, "-G") {
		subcommand = "ssh"
	}
	if subcommand == "" || len(r.repos) == 0 || slices.Contains(argv, "--help") || slices.Contains(argv, "-h") {
		return
	}
	t := &r.tally
	t.mu.Lock()
	defer t.mu.Unlock()
	switch subcommand {
	case "fetch", "ls-remote":
		t.fetches, t.latest, t.isModule = t.fetches+1, &t.fetches, false
	case "clone":
		// Only a submodule's counts, since others are mostly of other repositories.
		t.isModule = slices.Contains(argv, "--separate-git-dir")
		if t.isModule {
			t.fetches, t.latest = t.fetches+1, &t.fetches
		}
	case "push":
		t.pushes, t.latest, t.isModule = t.pushes+1, &t.pushes, false
	case "ssh", "remote-http", "remote-https", "upload-pack", "receive-pack":
		// The command is another repository's, such as one that a test has made.
		if t.latest != nil && !t.isOwn(r.repos[0], argv[1:]) {
			*t.latest--
		}
		t.latest = nil
	case "pack-objects":
		t.packed = t.packed || t.pushes > 0 && slices.Contains(argv, "--all-progress-implied") && slices.Contains(argv, "--thin")
	}
}

// isOwn says whether the arguments of a program that git connects by name one of a repository's remotes.
func (t *remoteTally) isOwn(repo remote.Repo, args []string) bool {
	line := strings.Join(args, " ")
	return slices.ContainsFunc(repo.Ends(t.session.plan.Caller.Home), func(end remote.End) bool {
		return strings.Contains(strings.ToLower(line), end.Host) && (strings.Contains(line, end.Name) || end.Host != "" && t.isModule)
	})
}

// summary says what was pushed, and which flag a failed fetch or push lacked.
func (r *remotes) summary() (lines []string) {
	t := &r.tally
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.pushed[:min(len(t.pushed), maxListed)] {
		line := fmt.Sprintf("pushed %s to %s, at %.12s", strings.TrimPrefix(e.Ref, "refs/heads/"), e.Remote, e.Commit)
		if e.Detail == remote.Unconfirmed {
			line += ", but the remote did not confirm it"
		}
		lines = append(lines, line)
	}
	if more := len(t.pushed) - maxListed; more > 0 {
		lines = append(lines, fmt.Sprintf("pushed %d more", more))
	}
	for _, e := range t.refused {
		flag := remote.FlagFor(e.Ref)
		if e.Rule == remote.RuleNoPush {
			flag = "--remote push"
		}
		lines = append(lines, fmt.Sprintf("a push of %s was refused; to allow it, add %s", strings.TrimPrefix(e.Ref, "refs/heads/"), flag))
	}
	if !r.has(policy.RemoteFetch) {
		lines = append(lines, t.lacked(r.repos)...)
	}
	for i, line := range lines {
		lines[i] = text.Line(t.session.unit.console.redact(line))
	}
	return slices.Compact(lines)
}

// lacked names the flag for a unit whose git went out by itself. No exit status is seen, so it goes by what git could reach.
func (t *remoteTally) lacked(repos []remote.Repo) []string {
	if t.fetches+t.pushes == 0 {
		return nil
	}
	ends := repos[0].Ends(t.session.plan.Caller.Home)
	shown := slices.ContainsFunc(ends, func(end remote.End) bool {
		host, _ := t.session.box.Plan().At(cmp.Or(end.Path, "/")).Host()
		return end.Path != "" && host != ""
	})
	reached := t.session.plan.Policy.Network.Mode == policy.HostNetwork || slices.ContainsFunc(t.reached, func(target string) bool {
		host, port, _ := net.SplitHostPort(target) // The gateway has spelt it.
		// ssh may know a host by another name.
		return port == "22" || slices.ContainsFunc(ends, func(end remote.End) bool { return end.Host == host })
	})
	switch {
	case shown || len(ends) == 0:
	case t.pushes > 0 && !t.packed:
		return []string{"git push sent nothing from the unit; to let it push to this repository's remotes, with your login kept outside, add --remote push"}
	case t.fetches > 0 && !reached:
		return []string{"git in the unit could not reach this repository's remotes; to let it fetch, with your login kept outside, add --remote fetch"}
	}
	return nil
}
