package supervisor

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/settings"
	"agent-supervisor/internal/git/sign"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// signing is the host's signing of the unit's commits and tags.
type signing struct {
	// repos and settings are those of the start, the workspace's first. That repository is nil if there is none.
	repos    []*history.Repo
	settings []sign.Settings
	// ctx ends with the unit.
	ctx     context.Context
	stop    atomic.Pointer[func() error]
	failure string
}

// runSigningShim does not return if this process is git's signing program in a unit.
func runSigningShim() {
	if sign.IsShim() {
		os.Exit(sign.Shim())
	}
}

// serveSigning is called once the guards are up, before the unit's init starts.
func (u *Unit) serveSigning(ctx context.Context, s *session) error {
	s.noteSigningSettings()
	live, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s.signing.ctx = live
	u.onStop(func() error {
		cancel()
		if stop := s.signing.stop.Load(); stop != nil {
			return (*stop)()
		}
		return nil
	})
	if !s.plan.Policy.Sign {
		return nil
	}
	notes, err := s.grantSigning(ctx)
	s.plan.kit.Notes = append(s.plan.kit.Notes, notes...)
	return err
}

// noteSigningSettings reads them before the unit can change its repositories' own. A unit that does not sign yet waits for only one.
func (s *session) noteSigningSettings() {
	p, g := s.plan, &s.signing
	g.repos = []*history.Repo{nil}
	repos := s.startRepos()
	for _, workTree := range slices.Sorted(maps.Keys(repos)) {
		if safefs.Within(workTree, p.Policy.Workspace) {
			g.repos[0] = repos[workTree]
		} else if p.Policy.Sign {
			g.repos = append(g.repos, repos[workTree])
		}
	}
	for _, repo := range g.repos {
		own, workTree := s.gitSettings.of(repo), p.Policy.Workspace
		if repo != nil {
			workTree = repo.WorkTree()
		}
		g.settings = append(g.settings, sign.Settings{WorkTree: workTree, Users: own.users, Local: own.local})
	}
}

// grantSigning has a running unit's later commits and tags signed.
func (s *session) grantSigning(ctx context.Context) (notes []string, err error) {
	p, g := s.plan, &s.signing
	if g.on() {
		return nil, nil
	}
	o := sign.Options{
		Host:  sign.Host{User: s.gitSettings.user, Writable: s.writableSources, Scratch: p.Unit.Path(state.ScratchDir)},
		Repos: slices.Clone(g.settings), GitDirs: []string{p.Policy.Workspace}, Env: p.Policy.Env, Failed: s.signingFailed,
		Signed: func(label string) { s.unit.record.Did(audit.Activity{Kind: audit.DidSign, Detail: label}) },
	}
	for i, repo := range g.repos {
		if repo == nil {
			continue
		}
		o.GitDirs = append(o.GitDirs, string(repo.CommonDir))
		if repo.IsUnits() {
			o.Repos[i] = o.Repos[i].WithoutLocalKey()
		}
	}
	signer, err := sign.Open(ctx, o)
	if err != nil {
		return nil, errors.New("--sign: " + sign.Explain(err))
	}
	dir, err := p.makeShown(settings.SignDir)
	if err != nil {
		return nil, err
	}
	stop, err := signer.Serve(g.ctx, dir)
	if err != nil {
		return nil, err
	}
	g.stop.Store(&stop)
	return []string{"git: " + signer.String()}, nil
}

// signingFailed tells the operator, who may have a key to unlock. A rebase that keeps failing is told of once.
func (s *session) signingFailed(err error) {
	if failure := sign.Explain(err); failure != s.signing.failure {
		s.signing.failure = failure
		s.unit.console.say("git: not signed: " + failure)
	}
}

// on says whether the host signs for the unit by now.
func (s *signing) on() bool { return s.stop.Load() != nil }
