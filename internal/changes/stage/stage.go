// Package stage keeps a unit's writes out of the workspace until they are
// applied.
//
// The unit works on an overlay. Sealing turns the overlay's upper layer into a
// list of changes that needs no privilege and no mount to read. Applying checks
// that list against the workspace, and then moves each path to its new state in
// steps that can be repeated.
package stage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// Dir is a unit's directory in the state directory, where its stage is kept.
type Dir string

func (d Dir) unit() state.Unit { return state.Unit{ID: filepath.Base(string(d)), Dir: string(d)} }

// Stage is the staged workspace of one unit.
type Stage struct {
	unit   state.Unit
	record record
}

// record is what a stage keeps of its policy, to do without the workload file.
type record struct {
	versioned
	Workspace safefs.Name `json:"workspace"`
	// Trusted says that real root mounted the overlay, whose marks only root can read.
	Trusted bool     `json:"trusted"`
	Protect []string `json:"protect"`
	Hide    []string `json:"hide,omitempty"`
	Git     bool     `json:"git"`
	// Secrets says that the run may have had some.
	Secrets bool `json:"secrets,omitempty"`
	// Unstaged lists the other writable mounts, but for the supervisor's own.
	Unstaged []safefs.Name   `json:"unstaged,omitempty"`
	Repos    []*history.Repo `json:"repos,omitempty"`
	// OuterGit is the workspace's repository, if that lies outside it.
	OuterGit safefs.Name `json:"outer_git,omitempty"`
	// Temporary is the name under which apply prepares a file. The unit never sees it.
	Temporary string `json:"temporary"`
}

// Create makes an empty stage, and notes the state of the workspace so that
// the host's later changes can be told from the unit's.
func (d Dir) Create(p *policy.Policy) (*Stage, error) {
	user, err := caller.Current()
	if err != nil {
		return nil, err
	}
	return create(d.unit(), p, user.Root)
}

func create(unit state.Unit, p *policy.Policy, trusted bool) (_ *Stage, err error) {
	s := &Stage{unit: unit, record: record{
		versioned: current, Workspace: safefs.Name(p.Workspace), Trusted: trusted, Git: p.Git,
		Secrets: len(p.Secrets)+len(p.Canaries)+len(p.Hide) > 0,
		Protect: patterns(p.Protect), Hide: patterns(p.Hide), Temporary: changes.TemporaryName(),
	}}
	for _, mount := range p.Mounts {
		source := safefs.Name(mount.Source)
		if mount.Writable && !safefs.Within(s.stateDir(), mount.Source) && !slices.Contains(s.record.Unstaged, source) {
			s.record.Unstaged = append(s.record.Unstaged, source)
		}
	}
	if err := os.Mkdir(s.path(), 0o700); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, Dir(unit.Dir).Remove())
		}
	}()
	if err := s.makeLayer(s.workspaceLayer()); err != nil {
		return nil, err
	}
	before, workTrees, err := survey(p.Workspace, s.stateDir())
	if err != nil {
		return nil, err
	}
	if err := s.findRepos(workTrees); err != nil {
		return nil, err
	}
	if err := s.save(baselineFile, before); err != nil {
		return nil, err
	}
	if err := s.save(recordFile, s.record); err != nil {
		return nil, fmt.Errorf("create the stage: %w", err)
	}
	return s, nil
}

func patterns(rules []policy.Rule) []string {
	var list []string
	for _, rule := range rules {
		list = append(list, rule.Pattern)
	}
	return list
}

func (s *Stage) path(names ...string) string {
	return filepath.Join(s.unit.Path(stageDir), filepath.Join(names...))
}

func (s *Stage) workspace() string { return string(s.record.Workspace) }

// stateDir may lie in the workspace, and is never staged.
func (s *Stage) stateDir() string { return filepath.Dir(filepath.Dir(s.unit.Dir)) }
