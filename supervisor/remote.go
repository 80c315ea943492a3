package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/remote"
	"agent-supervisor/internal/git/settings"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

// remotes is the unit's way to its repository's remotes.
type remotes struct {
	// repos are as they were at the start, the workspace's own first.
	repos []remote.Repo

	mu sync.Mutex
	// server is nil until the unit may fetch.
	server  *remote.Server
	allowed policy.Remote
	ended   bool

	tally remoteTally
}

// unitProgram is where a unit has the program that supervises it.
const unitProgram = "/run/supervisor/init"

// runRemoteHelper does not return if this process is git's remote helper in a unit.
func runRemoteHelper() {
	if !remote.IsHelper(os.Args) {
		return
	}
	if self, _ := os.Executable(); self == unitProgram {
		os.Exit(remote.Helper(os.Args))
	}
}

// serveRemotes is called once the guards are up, before the unit's init starts.
func (u *Unit) serveRemotes(ctx context.Context, s *session) error {
	r, p := &s.remotes, s.plan
	r.repos, r.tally.session = s.ownRepos(), s
	u.record.observe(r.tally.observe)
	u.record.observeActivity(func(a audit.Activity) {
		if a.Kind == audit.DidRun {
			r.ran(a.Argv)
		}
	})
	u.onStop(r.close)
	if !p.Policy.Remote.Covers(policy.RemoteFetch) {
		return nil
	}
	notes, err := s.grantRemote(ctx, p.Policy.Remote, p.Policy.Branches)
	p.kit.Notes = append(p.kit.Notes, notes...)
	return err
}

// ownRepos reads the settings of the workspace's repository and of those inside it. Those of other mounts are not the unit's to push.
func (s *session) ownRepos() (repos []remote.Repo) {
	all, workspace := s.startRepos(), s.plan.Policy.Workspace
	for _, workTree := range slices.Sorted(maps.Keys(all)) {
		if repo := all[workTree]; safefs.Within(workspace, workTree) || safefs.Within(workTree, workspace) {
			own := s.gitSettings.of(repo)
			repos = append(repos, remote.Repo{Repo: repo, Users: own.users, Local: own.local})
		}
	}
	return repos
}

// grantRemote widens what a running unit may do. Branches add to those that it may push.
func (s *session) grantRemote(ctx context.Context, wanted policy.Remote, branches []string) (notes []string, err error) {
	r := &s.remotes
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := s.openRemotes(ctx); err != nil {
		return nil, err
	}
	if wanted == policy.RemotePush {
		r.server.AllowPush(branches)
	}
	if !r.allowed.Covers(wanted) {
		r.allowed = wanted
	}
	if r.server.Empty() {
		notes = append(notes, "git: "+errNoRemote.Error())
	}
	return notes, nil
}

var errNoRemote = errors.New("--remote has no effect, since the workspace has no remote that you set up and that lies outside the unit")

// checkRemotes refuses to allow a running unit remotes where there are none.
func (s *session) checkRemotes(ctx context.Context) error {
	s.remotes.mu.Lock()
	defer s.remotes.mu.Unlock()
	err := s.openRemotes(ctx)
	if err == nil && s.remotes.server.Empty() {
		return errNoRemote
	}
	return err
}

// openRemotes needs the remotes' lock.
func (s *session) openRemotes(ctx context.Context) (err error) {
	r := &s.remotes
	if r.ended {
		return errEnded
	}
	if r.server == nil {
		if r.server, err = s.newRemoteServer(ctx); err != nil {
			return fmt.Errorf("cannot lead git to the repository's remotes: %w", err)
		}
	}
	return r.server.Forbidden()
}

func (s *session) newRemoteServer(ctx context.Context) (*remote.Server, error) {
	p := s.plan
	dir, err := p.makeShown(settings.RemoteDir)
	if err != nil {
		return nil, err
	}
	site := history.NewSite(p.Policy, p.Caller, p.Unit)
	site.Writable = s.writableSources()
	return remote.Serve(ctx, remote.Options{
		Site: site, Writable: s.writableSources, Repos: s.remotes.repos, Dir: dir, Shown: settings.RemoteDir, Program: unitProgram,
		Checker: s, Observer: remoteObserver{s}, Limits: remote.UsualLimits(), Managed: p.Policy.Managed,
	})
}

// writableSources lists the host's paths that the unit can write by now. Git directories, caches and agents' files are among them.
func (s *session) writableSources() []string {
	sources := []string{s.plan.Policy.Workspace}
	for _, bind := range s.plan.layout.Binds() {
		if bind.Writable {
			sources = append(sources, bind.Source)
		}
	}
	for _, m := range s.mounts() {
		if m.Writable {
			sources = append(sources, safefs.Trace(m.Source).Path)
		}
	}
	return sources
}

func (r *remotes) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	if r.server == nil {
		return nil
	}
	return r.server.Close()
}

// has says whether the unit may do that by now.
func (r *remotes) has(wanted policy.Remote) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.allowed.Covers(wanted)
}

// remoteObserver records what a unit does with its remotes.
type remoteObserver struct{ *session }

func (o remoteObserver) Redact(words string) string { return o.redactor().String(words) }

func (o remoteObserver) Fetched(name, host string) {
	o.unit.record.Did(audit.Activity{Kind: audit.DidFetch, Host: host, Detail: name})
}

func (o remoteObserver) Pushed(p remote.Outcome, how string) {
	o.unit.record.Record(audit.Event{Kind: audit.GitPushed, Actor: audit.ByUnit, Remote: p.Remote, Ref: p.Ref, Commit: p.Commit, Detail: how})
}

func (o remoteObserver) Refused(p remote.Outcome, r *remote.Refusal) {
	event := audit.Event{
		Kind: audit.PushBlocked, Remote: p.Remote, Ref: p.Ref, Commit: cmp.Or(r.Commit, p.Commit),
		Rule: r.Rule, Detail: r.Reason, Path: r.Path, Secret: r.Secret,
	}
	if r.Harmful() {
		event.Severity = audit.Critical
	}
	o.unit.record.Record(event)
	if r.Canary != "" {
		o.leaked(redact.Match{Name: r.Canary, Canary: true}, "push")
	}
}
