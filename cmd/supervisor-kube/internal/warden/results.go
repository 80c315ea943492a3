package warden

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/cmd/supervisor-kube/internal/screen"
	"agent-supervisor/cmd/supervisor-kube/internal/transcript"
	"agent-supervisor/internal/safefs"
)

// save makes a result appear whole, or not at all.
func (c Config) save(name string, write func(io.Writer) error) error {
	draft, err := safefs.Create(filepath.Join(State, name), 0o600)
	if err != nil {
		return err
	}
	defer draft.Discard()
	if err := write(&bounded{draft, c.MaxBytes}); err != nil {
		return err
	}
	return draft.Commit()
}

func (c Config) saveScreening(search *screen.Search) error {
	changed, err := os.Open(filepath.Join(State, pod.ChangesName))
	if err != nil {
		return err
	}
	defer changed.Close()
	return c.save(pod.ScreeningName, func(to io.Writer) error { return search.Write(to, changed) })
}

func (c Config) saveTranscripts(preset string, redact func(string) string) error {
	if preset == "" {
		return nil
	}
	return c.save(pod.TranscriptsName, func(to io.Writer) error { return transcript.Pack(to, State, preset, redact) })
}

// withoutNames returns an error's cause. The rest may hold a name that the unit chose, which no redactor has seen.
func withoutNames(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	} else if errors.Is(err, errTooLarge) {
		return errTooLarge
	}
	return err
}
