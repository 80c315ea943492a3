// Package continuity keeps an agent's ledger in step with its files. A Checker
// makes the checks of one run, and an Agent does what the commands of
// "supervisor identity" do.
package continuity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/outbox"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// unnamed is the agent of a bare command.
const unnamed = "default"

// Agent is a workload's identity: its files, and its place in the state directory.
type Agent struct {
	policy   *policy.Policy
	location location
	// root keeps hold of the workspace, whatever becomes of its name.
	root      *os.File
	source    *receipt.Source
	addresses map[string]outbox.Address
	sender    *outbox.Sender
	// cameWithAUnit is the checker's, during a run.
	cameWithAUnit func(name string, inRepo bool) bool
}

// Open finds the agent of a policy, outside a run. stateDir is the supervisor's
// state directory, and lookupEnv finds the secrets of webhooks. Open writes
// nothing. The agent must be closed.
func Open(p *policy.Policy, stateDir string, lookupEnv func(string) (string, bool)) (*Agent, error) {
	a, err := newAgent(p, state.Dir(stateDir), lookupEnv)
	if err != nil {
		return nil, err
	}
	if err := a.findRoots(); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// workspace is where the workspace is now: the host may rename it during a run.
func (a *Agent) workspace() string {
	path, _ := os.Readlink(a.source.Workspace) // It fails only once the agent is closed.
	return cmp.Or(path, a.policy.Workspace)
}

// findRoots searches the workspace for the facets' paths. What it finds is
// added even if it returns an error.
func (a *Agent) findRoots() error {
	matches, err := mounts.Glob(a.workspace(), a.patterns())
	a.addRoots(func(pattern string) []string { return matches[pattern] })
	return err
}

func (a *Agent) patterns() []string {
	return slices.Concat(slices.Collect(maps.Values(facetPatterns(a.policy.Identity)))...)
}

// addRoots keeps the paths that are known already: a directory that cannot be
// searched now must not make its files count as removed.
func (a *Agent) addRoots(matches func(pattern string) []string) {
	for facet, patterns := range facetPatterns(a.policy.Identity) {
		roots := slices.Clone(a.source.Roots[facet])
		for _, pattern := range patterns {
			for _, root := range matches(pattern) {
				_, known := slices.BinarySearch(a.source.Roots[facet], root)
				if !known && (!strings.HasPrefix(pattern, "**/") || !a.isForeign(root)) {
					roots = append(roots, root)
				}
			}
		}
		slices.Sort(roots)
		a.source.Roots[facet] = slices.Compact(roots)
	}
}

// isForeign says whether name lies in a checkout below the workspace that is no
// part of the agent. A linked worktree is another checkout of the agent, and may
// come and go. A repository that a unit clones counts only from the next run on.
func (a *Agent) isForeign(name string) bool {
	inRepo := false
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		tree := filepath.Join(a.workspace(), dir)
		repo, err := gitdir.Find(tree)
		if err == nil && repo.Dir != repo.Common && repo.Owns(tree) {
			return true
		}
		inRepo = inRepo || err == nil
	}
	return filepath.Dir(name) != "." && a.cameWithAUnit != nil && a.cameWithAUnit(name, inRepo)
}

func newAgent(p *policy.Policy, dir state.Dir, lookupEnv func(string) (string, bool)) (*Agent, error) {
	host := program.Host{LookupEnv: lookupEnv, Writable: p.Writable()}
	a := &Agent{policy: p, addresses: map[string]outbox.Address{}, sender: outbox.NewSender(host)}
	for _, party := range p.Identity.Parties {
		if to := outbox.Address(party.Notify); to.String() != "" {
			a.addresses[party.Name] = to
		}
	}
	var err error
	if a.location, err = locate(p, dir); err != nil {
		return nil, err
	}
	if a.root, err = os.OpenFile(p.Workspace, unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
		return nil, err
	}
	a.source = &receipt.Source{Workspace: fmt.Sprint("/proc/self/fd/", a.root.Fd()), Settings: settingsOf(p), Roots: map[string][]string{}}
	return a, nil
}

func facetPatterns(id policy.Identity) map[string][]string {
	return map[string][]string{
		receipt.Values: id.Values, receipt.Goals: id.Goals, receipt.Commitments: id.Commitments,
		receipt.Policies: id.Policies, receipt.Capabilities: id.Capabilities, receipt.Architecture: id.Architecture,
	}
}

// settingsOf leaves out what differs between two checkouts of one agent.
func settingsOf(p *policy.Policy) receipt.Settings {
	id := p.Identity
	s := receipt.Settings{
		Agent: cmp.Or(id.Agent, p.Name, unnamed), Patterns: map[string][]string{}, Memory: slices.Sorted(slices.Values(id.Memory)),
		Command: id.Command, Halt: id.Halt, Ephemeral: id.Ephemeral,
	}
	if id.Image != policy.HostImage {
		s.Image = id.Image
	}
	for facet, patterns := range facetPatterns(id) {
		// A release that adds a default pattern does not alter every agent.
		if id.Declared && len(patterns) > 0 {
			s.Patterns[facet] = slices.Sorted(slices.Values(patterns))
		}
	}
	for _, party := range id.Parties {
		words := strings.Fields(party.Key)
		if len(words) > 2 && strings.HasPrefix(words[1], "AAAA") {
			words = words[:2] // without the comment
		}
		known := receipt.Party{Name: party.Name, Key: strings.Join(words, " ")}
		if to := outbox.Address(party.Notify); to.String() != "" {
			to.File = strings.TrimPrefix(to.File, p.Workspace+"/")
			known.Notify = receipt.SumJSON(to)
		}
		s.Parties = append(s.Parties, known)
	}
	return s
}

// observation is the agent as its files show it.
type observation struct {
	receipt.Snapshot
	extent receipt.Extent
	digest string
	memory string
	// time is when the look began.
	time time.Time
}

func (a *Agent) lookAtFacets() (observation, error) {
	began := time.Now()
	snapshot, extent, err := a.source.Capture()
	return observation{Snapshot: snapshot, extent: extent, digest: snapshot.Digest(), time: began}, err
}

func (a *Agent) look() (observation, error) {
	now, err := a.lookAtFacets()
	if err != nil || len(a.policy.Identity.Memory) == 0 {
		return now, err
	}
	// The unit may have made a directory unreadable. That is no reason to halt.
	matches, _ := mounts.Glob(a.workspace(), a.policy.Identity.Memory)
	roots := slices.Concat(slices.Collect(maps.Values(matches))...)
	slices.Sort(roots)
	now.memory, err = receipt.Memory(a.workspace(), slices.Compact(roots), now.State)
	return now, err
}

func (a *Agent) name() string { return a.source.Settings.Agent }

// command spells an identity command for this workload.
func (a *Agent) command(words string) string {
	if a.policy.File != "" && a.policy.File != filepath.Join(a.policy.Workspace, policy.FileName) {
		words += " -f " + a.policy.File
	}
	return `"` + strings.TrimSpace("supervisor identity "+words+" "+a.policy.Name) + `"`
}

// lockPatience bounds the wait for the ledger, which a run holds for milliseconds.
const lockPatience = 30 * time.Second

func (a *Agent) lockLedger() (*ledger.Ledger, error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), lockPatience, errors.New("another supervisor holds it; resume or end that one"))
	defer cancel()
	return ledger.Open(ctx, a.location.dir)
}

// openLedger refuses a ledger that once existed and is gone.
func (a *Agent) openLedger() (*ledger.Ledger, error) {
	l, err := a.lockLedger()
	if err == nil && l.Records == 0 && a.location.known {
		l.Close()
		return nil, l.Damaged(errors.New("its records are gone"))
	}
	return l, err
}

// openHistory is openLedger for what needs a history.
func (a *Agent) openHistory() (*ledger.Ledger, error) {
	l, err := a.openLedger()
	if err == nil && l.Records == 0 {
		l.Close()
		return nil, fmt.Errorf("the agent %q has no ledger yet; run %s", a.name(), a.command("init"))
	}
	return l, err
}
