package stage

import (
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// screen searches all that may be shown of a stage for the run's secrets.
func (s *Stage) screen(m *manifest, workspace, stage *safefs.Dir, redact func(string) string) (*changes.Screening, error) {
	found := &changes.Screening{}
	for _, o := range m.Omitted {
		found.AddName(string(o.Path), redact)
	}
	for _, h := range m.Histories {
		for _, tip := range h.Tips {
			// A ref arrives under another prefix.
			found.AddName(strings.TrimPrefix(string(tip.Ref), "refs/"), redact)
		}
	}
	for _, event := range m.Committed {
		found.AddName(event.Path, redact)
		found.AddName(event.Detail, redact)
	}
	for _, c := range m.Changes {
		found.AddName(string(c.Path), redact)
		found.AddName(string(c.New.Target), redact)
		for _, file := range []changes.Side{{Entry: c.Old, In: workspace, Name: string(c.Path)}, {Entry: c.New, In: stage, Name: string(c.Content)}} {
			if err := found.AddFile(file, s.path(redactedDir), redact); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// Screened keeps the search of a unit that ran on another machine. Read puts its redacted copies in the directory that it is given.
func (d Dir) Screened(read func(copies string) (changes.Screening, error)) error {
	s := &Stage{unit: d.unit()}
	found, err := read(s.path(redactedDir))
	if err != nil {
		return err
	}
	return s.save(screeningFile, &manifest{versioned: current, Screening: &found})
}

// Secrets knows nothing of a stage that cannot be read.
func (d Dir) Secrets() changes.Secrets {
	s := &Stage{unit: d.unit()}
	var m manifest
	if s.load(screeningFile, &m) == nil && m.Screening != nil {
		return m.Screening.Secrets(s.path(redactedDir))
	}
	if s.load(changesFile, &m) != nil || m.Screening == nil {
		return changes.Secrets{Unknown: s.load(recordFile, &s.record) == nil && s.record.Secrets}
	}
	return m.Screening.Secrets(s.path(redactedDir))
}
