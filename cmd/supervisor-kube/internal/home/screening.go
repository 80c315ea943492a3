package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/cmd/supervisor-kube/internal/screen"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/state"
)

// keepScreening has a new stage shown without the run's secrets. The results of the node are in from.
func keepScreening(unit state.Unit, from string) error {
	screening, err := os.Open(filepath.Join(from, pod.ScreeningName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // An older node made none, and "diff" says so.
	} else if err != nil {
		return err
	}
	defer screening.Close()
	changed, err := os.Open(filepath.Join(from, pod.ChangesName))
	if err != nil {
		return err
	}
	defer changed.Close()
	return stage.Dir(unit.Dir).Screened(func(copies string) (changes.Screening, error) {
		found, err := screen.Read(screening, copies)
		if err == nil {
			err = screen.AddLocal(&found, copies, unit.Workspace, changed)
		}
		return found, err
	})
}
