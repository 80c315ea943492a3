package supervisor

import (
	"fmt"
	"net"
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
	// These are git's commands in the unit. packed says that one got as far as sending something by itself.
	fetched, triedPush, packed bool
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
	if subcommand == "" || slices.Contains(argv[1:], "--help") || slices.Contains(argv[1:], "-h") {
		return
	}
	t := &r.tally
	t.mu.Lock()
	defer t.mu.Unlock()
	// "." is the repository itself.
	rest := argv[slices.Index(argv, subcommand)+1:]
	elsewhere := !slices.ContainsFunc(rest, func(word string) bool { return word == "." || strings.Contains(word, "://") })
	switch subcommand {
	case "fetch", "ls-remote":
		t.fetched = t.fetched || elsewhere
	case "clone":
		t.fetched = t.fetched || slices.Contains(rest, "--separate-git-dir") // as for a submodule
	case "push":
		t.triedPush = t.triedPush || elsewhere
	case "pack-objects":
		t.packed = t.packed || t.triedPush && slices.Contains(rest, "--all-progress-implied") && slices.Contains(rest, "--thin")
	}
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
	if !t.fetched && !t.triedPush || len(repos) == 0 {
		return nil
	}
	hosts, paths := repos[0].Ends(t.session.plan.Caller.Home)
	shown := slices.ContainsFunc(paths, func(path string) bool {
		host, _ := t.session.box.Plan().At(path).Host()
		return host != ""
	})
	reached := t.session.plan.Policy.Network.Mode == policy.HostNetwork || slices.ContainsFunc(t.reached, func(target string) bool {
		host, port, _ := net.SplitHostPort(target) // The gateway has spelt it.
		return port == "22" || slices.Contains(hosts, host)
	})
	switch {
	case shown || len(hosts)+len(paths) == 0:
	case t.triedPush && !t.packed:
		return []string{"git push sent nothing from the unit; to let it push to this repository's remotes, with your login kept outside, add --remote push"}
	case t.fetched && !reached:
		return []string{"git in the unit could not reach this repository's remotes; to let it fetch, with your login kept outside, add --remote fetch"}
	}
	return nil
}
