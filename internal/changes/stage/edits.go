package stage

import (
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// NoteSecrets is for a run with secrets that its policy does not tell of. It comes before Seal.
func (s *Stage) NoteSecrets() error {
	if s.record.Secrets {
		return nil
	}
	s.record.Secrets = true
	return s.save(recordFile, s.record)
}

// Edits follows Seal. It visits the files of the workspace that applying the stage would change.
func (s *Stage) Edits(visit func(changes.Edit)) error {
	var m manifest
	if err := s.load(changesFile, &m); err != nil {
		return err
	}
	site, err := s.open()
	if err != nil {
		return err
	}
	defer site.Close()
	for _, c := range m.Changes {
		if c.Old.Kind == changes.Regular && c.New.Kind == changes.Regular {
			visit(changes.Edit{
				Path:   safefs.Join(s.workspace(), string(c.Path)),
				Before: changes.Side{Entry: c.Old, In: site.Root, Name: string(c.Path)},
				After:  changes.Side{Entry: c.New, In: site.Source, Name: string(c.Content)},
			})
		}
	}
	return nil
}
