// Package prune deletes what ended units leave in the state directory.
package prune

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"time"

	"agent-supervisor/internal/buildcache"
	"agent-supervisor/internal/changes/quarantine"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/changes/undo"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// ProposalsDir holds what a unit proposes, in its directory, until that is collected.
const ProposalsDir = "proposals"

// Scratch removes what a unit needs only while it runs.
func Scratch(unit state.Unit) error {
	_ = os.Remove(unit.Path(ProposalsDir)) // It stays unless it is empty.
	return state.Remove(unit.Path(state.LayerDir), unit.Path(state.ScratchDir), unit.Path(control.SocketName))
}

// holds names what would be lost with a unit's directory, apart from its log.
func holds(unit state.Unit) (string, error) {
	quarantined, err := quarantine.Holds(unit.Dir)
	proposals, _ := os.ReadDir(unit.Path(ProposalsDir))
	kept := undo.Find(unit)
	switch {
	case quarantined:
		return "quarantined files", err
	case stage.Dir(unit.Dir).Pending():
		return "staged changes", err
	case kept != nil && kept.HasDestroyed():
		return "work that the unit destroyed, until that is undone or pruned with --undo", err
	case len(proposals) > 0:
		return "proposals that were never collected", err
	}
	return "", err
}

// Options say what is deleted besides scratch files, and caches that no unit can use again.
type Options struct {
	Logs, Caches, Undo, All bool
	// Age spares what is younger.
	Age time.Duration
}

// Outcome is what became of a unit, an undo store or a cache.
type Outcome struct {
	Name string
	Size int64  // of a store or a cache
	Kept string // why, or "" if it was deleted
}

// Units prunes the units that have ended. A failure with one does not stop the others.
func Units(dir state.Dir, o Options) (outcomes []Outcome, err error) {
	units, unitsErr := dir.Units()
	abandoned, abandonedErr := dir.Abandoned()
	failures := []error{unitsErr, abandonedErr}
	for _, unit := range append(units, abandoned...) {
		if unit.Running() || time.Since(unit.Started) < o.Age {
			continue
		}
		if err := Scratch(unit); err != nil || !o.Logs && !o.All {
			failures = append(failures, err)
		} else if kept, err := deleteUnit(unit, o.All); err != nil {
			failures = append(failures, err)
		} else {
			outcomes = append(outcomes, Outcome{Name: unit.ID, Kept: kept})
		}
	}
	return outcomes, errors.Join(failures...)
}

func deleteUnit(unit state.Unit, all bool) (kept string, err error) {
	if !all {
		if held, err := holds(unit); err != nil || held != "" {
			return "it holds " + held, err
		}
	}
	return "", state.Remove(unit.Dir)
}

// Stores prunes what undo keeps of each unit, and reports on every one.
func Stores(dir state.Dir, o Options) (outcomes []Outcome, err error) {
	units, _ := dir.Units() // Units reports the damaged ones.
	for _, unit := range units {
		store := undo.Find(unit)
		if store == nil {
			continue
		}
		outcome := Outcome{Name: "the undo store of " + unit.ID, Size: store.Used()}
		switch asked := (o.Undo || o.All) && time.Since(unit.Started) >= o.Age; {
		case unit.Running():
			outcome.Kept = "the unit is running"
		case !asked && time.Now().Before(store.Until):
			outcome.Kept = "it goes on " + store.Until.Format(time.DateOnly) + `, or with "supervisor prune --undo"`
		default:
			if failed := store.Delete(); failed != nil {
				err = errors.Join(err, failed)
				continue
			}
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes, err
}

// Caches prunes the download and build caches, and reports on every one.
func Caches(dir state.Dir, o Options) (outcomes []Outcome, err error) {
	caches, err := buildcache.List(dir)
	for _, c := range caches {
		outcome := Outcome{Name: "the cache of " + cmp.Or(c.Repository, "an unknown repository"), Size: c.Size()}
		if c.Staged {
			outcome.Name += " for staged units"
		}
		switch {
		case !o.Caches && !o.All && !c.Orphaned():
			outcome.Kept = `"supervisor prune --caches" frees it`
		case time.Since(c.Measured) < o.Age:
			outcome.Kept = "it was used lately"
		default:
			if failed := c.Delete(); errors.Is(failed, safefs.ErrBusy) {
				outcome.Kept = "a unit is using it"
			} else if failed != nil && !errors.Is(failed, fs.ErrNotExist) {
				err = errors.Join(err, failed)
				continue
			}
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes, err
}
