package stage

import (
	"context"
	"errors"
	"fmt"
	"os"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
)

// manifest is a sealed stage: all that apply will do, and what it will not.
type manifest struct {
	versioned
	// Changes has each directory before what is in it.
	Changes   []changes.Change `json:"changes"`
	Omitted   []omission       `json:"omitted,omitempty"`
	Histories []gitWork        `json:"histories,omitempty"`
	Committed []audit.Event    `json:"committed,omitempty"`
	// Screening is nil if nobody looked for secrets.
	Screening *changes.Screening `json:"screening,omitempty"`
}

func (m *manifest) empty() bool { return len(m.Changes)+len(m.Omitted)+len(m.Histories) == 0 }

// Seal works out the unit's changes. Call it once the unit is dead. redact
// replaces the run's secrets in a text, and may be nil.
func (s *Stage) Seal(ctx context.Context, protects func(rel string) bool, redact func(string) string) (Summary, error) {
	m, err := s.seal(ctx, protects, redact)
	if err != nil {
		return Summary{}, fmt.Errorf("read the stage: %w", err)
	}
	summary := s.summarize(m)
	summary.Changes = s.tally(m)
	return summary, nil
}

// seal may be repeated until it has saved the manifest.
func (s *Stage) seal(ctx context.Context, protects func(rel string) bool, redact func(string) string) (*manifest, error) {
	// With the kernel's own directories gone, the rest needs no root.
	if err := state.Remove(s.path(movedDir), s.path(s.workspaceLayer().work), s.path(s.gitLayer().work)); err != nil {
		return nil, err
	}
	var before baseline
	protect, err := pattern.Compile(s.record.Protect)
	if err := errors.Join(err, s.load(baselineFile, &before), os.Mkdir(s.path(movedDir), 0o700)); err != nil {
		return nil, err
	}
	unprotected, err := mounts.LoadUnprotected(s.unit.Dir)
	if err != nil {
		return nil, err
	}
	dir, err := safefs.OpenDir(s.path())
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	v, err := s.openView(s.workspaceLayer())
	if err != nil {
		return nil, err
	}
	defer v.close()

	scanner := scanner{view: v, stage: dir, twins: map[uint64]safefs.Name{}}
	scanner.rules = rules{protects: protects, protect: protect, unprotected: unprotected, workspace: s.workspace(), stateDir: s.stateDir()}
	if err := scanner.scan(before); err != nil {
		return nil, err
	}
	m := &manifest{versioned: current, Changes: scanner.found, Omitted: scanner.omitted}
	for i := range s.record.Repos {
		h, events, err := s.readHistory(ctx, i, protects)
		if err != nil {
			return nil, err
		}
		m.Committed = append(m.Committed, events...)
		if len(h.Tips) > 0 {
			m.Histories = append(m.Histories, h)
		}
	}
	if redact != nil && s.record.Secrets {
		if m.Screening, err = s.screen(m, v.lower, dir, redact); err != nil {
			return nil, err
		}
	}
	if m.empty() {
		return m, s.save(changesFile, m)
	}
	// The manifest must never name content that a power cut could still take.
	if err := safefs.SyncTree(s.path()); err != nil {
		return nil, err
	}
	return m, state.Save(s.path(changesFile), m)
}
