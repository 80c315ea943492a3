package mounts

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/tree"
	"agent-supervisor/mounts/quarantine"
	"agent-supervisor/policy"
)

const (
	// baselineName is in a unit's directory from its start until its last sweep.
	baselineName    = "unswept.json"
	baselineVersion = 1
)

// baseline is what was there before the unit. Paths are bytes, as names need not be UTF-8.
type baseline struct {
	V       int      `json:"v"`
	Protect [][]byte `json:"protect"`
	Git     bool     `json:"git"`
	Present [][]byte `json:"present"`
	Absent  [][]byte `json:"absent"`
}

func (p *Plan) saveBaseline(unit state.Unit) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	b := baseline{V: baselineVersion, Git: p.policy.Git}
	for _, rule := range p.policy.Protect {
		b.Protect = append(b.Protect, []byte(rule.Pattern))
	}
	for path, t := range p.targets {
		if t.vacant {
			b.Absent = append(b.Absent, []byte(path))
		} else if t.kind != Pin {
			b.Present = append(b.Present, []byte(path))
		}
	}
	record, err := json.Marshal(b)
	if err != nil {
		return err
	}
	return os.WriteFile(unit.Path(baselineName), append(record, '\n'), 0o600)
}

// Suspects lists what the last sweep would take from the workspace of a unit
// whose supervisor died first. It moves nothing: by now the files may be the user's.
func Suspects(unit state.Unit) ([]quarantine.Item, error) {
	path := unit.Path(baselineName)
	record, err := os.ReadFile(path)
	if os.IsNotExist(err) || unit.Staged || unit.Running() || resolve(unit.Workspace).info.Type != dirType {
		return nil, nil
	}
	var b baseline
	if err == nil {
		err = json.Unmarshal(record, &b)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if b.V != baselineVersion {
		return nil, fmt.Errorf("%s has version %d, and this supervisor reads %d; upgrade it", path, b.V, baselineVersion)
	}
	p, err := b.plan(unit.Workspace)
	if err != nil {
		return nil, err
	}
	seen := p.newScan()
	seen.run(p.roots()...)
	f := finder{Plan: p, old: func(string) bool { return true }}
	err = errors.Join(seen.err, f.find(seen, nil))
	var suspects []quarantine.Item
	for _, path := range slices.Sorted(maps.Keys(f.found)) {
		suspects = append(suspects, quarantine.NewItem(unit, path, f.found[path].rule))
	}
	return suspects, err
}

func (b baseline) plan(workspace string) (*Plan, error) {
	pol := &policy.Policy{Workspace: workspace, Git: b.Git}
	for _, pattern := range b.Protect {
		pol.Protect = append(pol.Protect, policy.Rule{Pattern: string(pattern)})
	}
	p, err := New(pol, Options{})
	if err != nil {
		return nil, err
	}
	for _, path := range b.Present {
		p.targets[string(path)] = &target{reason: reason{kind: Protect}, info: tree.Info{Type: fileType}}
	}
	for _, path := range b.Absent {
		p.targets[string(path)] = &target{reason: reason{kind: Protect, rule: policy.Rule{Pattern: "absent protected path"}}, vacant: true}
	}
	return p, nil
}
