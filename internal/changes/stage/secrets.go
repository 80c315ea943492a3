package stage

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// screening is where the run's secrets are in a stage. Their values are known
// only while the run lasts, so whatever may be shown later is redacted then.
type screening struct {
	// Names holds the paths, links and refs with a secret in them.
	Names []screenedName `json:"names,omitempty"`
	// Files counts the contents with one. Each has a redacted copy, named by its digest.
	Files int `json:"files,omitempty"`
}

type screenedName struct {
	Raw   safefs.Name `json:"raw"`
	Shown safefs.Name `json:"shown"`
}

func (s *Stage) screen(m *manifest, workspace, stage *safefs.Dir, redact func(string) string) (*screening, error) {
	found := &screening{}
	var names []string
	for _, c := range m.Changes {
		names = append(names, string(c.Path), string(c.New.Target))
	}
	for _, o := range m.Omitted {
		names = append(names, string(o.Path))
	}
	for _, h := range m.Histories {
		for _, tip := range h.Tips {
			// A ref arrives under another prefix.
			names = append(names, strings.TrimPrefix(string(tip.Ref), "refs/"))
		}
	}
	for _, event := range m.Committed {
		names = append(names, event.Path, event.Detail)
	}
	for _, name := range names {
		if shown := redact(name); shown != name {
			found.Names = append(found.Names, screenedName{safefs.Name(name), safefs.Name(shown)})
		}
	}

	if err := os.MkdirAll(s.path(redactedDir), 0o700); err != nil {
		return nil, err
	}
	for _, c := range m.Changes {
		// What cannot be read cannot be shown either.
		before, _, _ := patch{}.read(workspace, string(c.Path), c.Old)
		after, _, _ := patch{}.read(stage, string(c.Content), c.New)
		for _, content := range []string{before, after} {
			if shown := redact(content); shown != content {
				found.Files++
				if err := os.WriteFile(s.redactedCopy(content), []byte(shown), 0o600); err != nil {
					return nil, err
				}
			}
		}
	}
	return found, nil
}

func (s *Stage) redactedCopy(content string) string {
	sum := sha256.Sum256([]byte(content))
	return s.path(redactedDir, hex.EncodeToString(sum[:]))
}

// redactContent returns a file's content as it may be shown.
func (s *Stage) redactContent(content string) (string, error) {
	shown, err := os.ReadFile(s.redactedCopy(content))
	if errors.Is(err, fs.ErrNotExist) {
		return content, nil
	}
	return string(shown), err
}

// Secrets says what is known of the run's secrets in a stage.
type Secrets struct {
	// Found says that a name or a changed file holds one.
	Found bool
	// Unknown says that the run had secrets, and was cut short before it could look for them.
	Unknown bool

	names *strings.Replacer
}

// Redact replaces the stage's names that hold a secret, wherever they are in a message.
func (s Secrets) Redact(message string) string {
	if s.names == nil {
		return message
	}
	return s.names.Replace(message)
}

// Secrets knows nothing of a stage that cannot be read.
func (d Dir) Secrets() Secrets {
	s := &Stage{unit: d.unit()}
	var m manifest
	if s.load(changesFile, &m) != nil || m.Screening == nil {
		return Secrets{Unknown: s.load(recordFile, &s.record) == nil && s.record.Secrets}
	}
	names := m.Screening.Names
	slices.SortFunc(names, func(a, b screenedName) int { return cmp.Compare(len(b.Raw), len(a.Raw)) })
	var pairs []string
	for _, name := range names {
		for _, spell := range []func(string) string{strings.Clone, text.Line, func(name string) string { return strings.Trim(quote(name), `"`) }} {
			pairs = append(pairs, spell(string(name.Raw)), spell(string(name.Shown)))
		}
	}
	return Secrets{Found: len(names)+m.Screening.Files > 0, names: strings.NewReplacer(pairs...)}
}
