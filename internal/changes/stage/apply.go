package stage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// Options adjust Apply.
type Options struct {
	// Force puts the unit's version in place of one that the host has changed.
	Force bool
	// NoCommits leaves the repositories alone.
	NoCommits bool
	// Watch, if set, is asked to make each change to the workspace.
	Watch fileop.Keeper
}

// Result says what Apply did.
type Result struct {
	Summary
	// Already says that an earlier Apply had finished.
	Already bool
	// Replaced is the directory with what was replaced or deleted, if anything was.
	Replaced string
	// Remains is the directory with the unit's files, if some were left out.
	Remains string
}

// Apply brings a unit's changes to its workspace, unless they conflict with the
// host's. If it is interrupted, another Apply finishes the job.
func (d Dir) Apply(ctx context.Context, options Options) (Result, error) {
	s, m, held, err := d.openSealed(ctx)
	if err != nil {
		return Result{}, err
	}
	defer held.Close()
	result := Result{Summary: s.summarize(m), Already: s.has(appliedFile)}
	if !result.Already {
		err = s.apply(ctx, m, options)
	} else if !options.NoCommits {
		err = s.importHistories(ctx, m)
	}
	if err != nil {
		return Result{}, err
	}
	withoutCommits := len(m.Histories) > 0 && !s.has(importedFile)
	if withoutCommits {
		result.Refs, result.Arrivals, result.Committed = nil, nil, nil
	}
	result.Replaced = s.replaced()
	if len(m.Omitted) > 0 || withoutCommits {
		result.Remains = s.path(s.workspaceLayer().upper)
	} else {
		// Only space is at stake, and discard tries again.
		_ = state.Remove(s.path(s.workspaceLayer().upper), s.path(s.gitLayer().upper), s.path(movedDir), s.path(redactedDir), s.path(baselineFile))
	}
	return result, nil
}

func (s *Stage) apply(ctx context.Context, m *manifest, options Options) error {
	turn, err := changes.Turn(s.stateDir())
	if err != nil {
		return err
	}
	defer turn.Close()
	p, err := s.plan(m)
	if err != nil {
		return err
	}
	defer p.Close()
	if err := p.Refusal("the stage", options.Force); err != nil {
		return err
	}
	if !options.NoCommits {
		if err := s.importHistories(ctx, m); err != nil {
			return err
		}
	}
	for _, act := range s.actions(p, options.Watch) {
		if err := act(); err != nil {
			return errors.Join(fmt.Errorf("apply stopped, with nothing lost: %w; run it again when that is mended", err), p.Sweep())
		}
	}
	return nil
}

// actions is every write of one attempt. Its directory under "replaced" is
// also the sign that it began.
func (s *Stage) actions(p *changes.Plan, watch fileop.Keeper) []changes.Action {
	replaced := s.unit.Path(replacedDir, strconv.Itoa(len(s.attempts())+1))
	actions := []changes.Action{func() error { return os.MkdirAll(replaced, 0o700) }}
	if p.Resuming {
		actions = append(actions, p.Sweep)
	}
	keep := p.KeepIn(replaced)
	if inner := keep; watch != nil {
		keep = func(c *fileop.Change, do func() error) error { return watch(c, func() error { return inner(c, do) }) }
	}
	actions = append(actions, p.Actions(keep)...)
	return append(actions, func() error { return p.Flush(".") }, func() error { return safefs.WriteFile(s.path(appliedFile), nil, 0o600) })
}

// attempts lists the directories of the applies that began to write.
func (s *Stage) attempts() []string {
	var dirs []string
	for {
		dir := s.unit.Path(replacedDir, strconv.Itoa(len(dirs)+1))
		if _, err := os.Lstat(dir); err != nil {
			return dirs
		}
		dirs = append(dirs, dir)
	}
}

// replaced returns the one directory that holds all that was kept, or "".
func (s *Stage) replaced() (found string) {
	for _, dir := range s.attempts() {
		if entries, _ := os.ReadDir(dir); len(entries) == 0 {
			continue
		}
		if found != "" {
			return s.unit.Path(replacedDir)
		}
		found = dir
	}
	return found
}

// Progress says how much of a stage has reached the workspace.
type Progress int

// The degrees of progress.
const (
	Unapplied Progress = iota
	PartlyApplied
	Applied
)

// Discard deletes a unit's stage. It undoes no apply.
func (d Dir) Discard() (Progress, error) {
	s, held, err := d.lock()
	if err != nil {
		return Unapplied, err
	}
	defer held.Close()
	if s.has(appliedFile) {
		return Applied, d.Remove()
	}
	if len(s.attempts()) == 0 {
		return Unapplied, d.Remove()
	}
	// A stage that cannot be read any more must still be able to go.
	var m manifest
	if s.load(recordFile, &s.record) == nil && s.load(changesFile, &m) == nil {
		if p, err := s.plan(&m); err == nil {
			defer p.Close()
			if err := p.Sweep(); err != nil {
				return PartlyApplied, err
			}
		}
	}
	return PartlyApplied, d.Remove()
}
