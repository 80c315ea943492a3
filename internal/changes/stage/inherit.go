package stage

import (
	"errors"
	"fmt"
	"os"
)

// Inherit makes the changes of a unit that has ended the first of this stage, which
// nothing has written to yet. The other unit's stage is left without them.
func (s *Stage) Inherit(from Dir) error {
	earlier := &Stage{unit: from.unit()}
	var m manifest
	if err := earlier.load(changesFile, &m); err != nil {
		return err
	}
	// With the earlier baseline, what the host has changed since then is a conflict.
	names := []string{baselineFile}
	for _, l := range s.layers() {
		names = append(names, l.upper)
	}
	for _, name := range names {
		if err := errors.Join(os.Remove(s.path(name)), os.Rename(earlier.path(name), s.path(name))); err != nil {
			return fmt.Errorf("take over the stage of %s: %w", earlier.unit.ID, err)
		}
	}
	return s.dropProtected(m.Omitted)
}

// dropProtected takes away what was written at protected paths. It would never be applied, but the next unit would read it.
func (s *Stage) dropProtected(omitted []omission) error {
	upper, err := os.OpenRoot(s.path(s.workspaceLayer().upper))
	if err != nil {
		return err
	}
	defer upper.Close()
	for _, o := range omitted {
		if o.Reason != isProtected {
			continue
		}
		if err := upper.RemoveAll(string(o.Path)); err != nil {
			return fmt.Errorf("cannot take a protected path off the stage: %w", err)
		}
	}
	return nil
}
