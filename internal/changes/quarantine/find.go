package quarantine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
)

// List returns the items and suspects of one unit or, with no name, of all. It
// returns all that it could read, along with any error.
func List(ctx context.Context, stateDir, unit string) ([]Item, error) {
	units, damage := state.Dir(stateDir).Units()
	if unit != "" {
		named, err := state.Dir(stateDir).Find(unit)
		if err != nil {
			return nil, err
		}
		units, damage = []state.Unit{named}, nil
	}
	var all []Item
	for _, u := range units {
		items, itemErr := stored(u)
		found, suspectErr := suspects(ctx, u)
		all, damage = slices.Concat(all, items, found), errors.Join(damage, itemErr, suspectErr)
	}
	return all, damage
}

// Holds says whether a unit's directory has any item.
func Holds(unitDir string) (bool, error) {
	items, err := stored(state.Unit{Dir: unitDir})
	return len(items) > 0, err
}

func suspects(ctx context.Context, unit state.Unit) ([]Item, error) {
	if unit.Staged || unit.Running() {
		return nil, nil
	}
	appeared, err := mounts.Suspects(ctx, unit.Workspace, unit.Dir)
	items := make([]Item, len(appeared))
	for i, access := range appeared {
		items[i] = newItem(unit, access.Path, access.Rule)
		items[i].Suspect = true
	}
	return items, err
}

// Find returns, of the items that an item ID, a path or a unit names, the latest for each path.
func Find(stateDir, ref string) ([]Item, error) {
	dir := state.Dir(stateDir)
	units, damage := dir.Units()
	unit, unitErr := dir.Find(ref) // it may well be a path
	path, err := filepath.Abs(ref)
	if err != nil {
		return nil, err
	}
	if parent, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		path = filepath.Join(parent, filepath.Base(path))
	}
	var found []Item
	for _, u := range units {
		items, err := stored(u)
		damage = errors.Join(damage, err)
		for _, item := range items {
			if item.ID == ref || item.Path == path || u.ID == unit.ID {
				found = append(slices.DeleteFunc(found, func(old Item) bool { return old.Path == item.Path }), item)
			}
		}
	}
	if len(found) == 0 && errors.Is(unitErr, state.ErrAmbiguous) {
		return nil, unitErr
	}
	if len(found) == 0 {
		return nil, errors.Join(fmt.Errorf("nothing in quarantine goes by %q; \"supervisor quarantine ls\" lists what does", ref), damage)
	}
	return found, nil
}
