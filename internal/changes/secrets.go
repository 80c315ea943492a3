package changes

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// Screening is where a run's secrets are in its changes. Their values are known
// only while the run lasts, so whatever may be shown later is redacted then.
type Screening struct {
	// Names holds the paths, links and refs with a secret in them.
	Names []ScreenedName `json:"names,omitempty"`
	// Files counts the contents with one. Each has a redacted copy, named by its digest.
	Files int `json:"files,omitempty"`
	// Partial says that only the contents with the digests in Seen were searched.
	Partial bool            `json:"partial,omitempty"`
	Seen    map[string]bool `json:"seen,omitempty"`

	named map[string]bool
}

// ScreenedName is a name with a secret in it.
type ScreenedName struct {
	Raw   safefs.Name `json:"raw"`
	Shown safefs.Name `json:"shown"`
}

// AddName searches a name.
func (s *Screening) AddName(name string, redact func(string) string) {
	if shown := redact(name); shown != name && !s.named[name] {
		s.Names = append(s.Names, ScreenedName{safefs.Name(name), safefs.Name(shown)})
		if s.named == nil {
			s.named = map[string]bool{}
		}
		s.named[name] = true
	}
}

// AddFile searches a file, and puts a redacted copy in dir if it holds a secret.
func (s *Screening) AddFile(file Side, dir string, redact func(string) string) error {
	content, _, _ := file.read() // What cannot be read cannot be shown either.
	if s.Partial {
		s.Seen[DigestOf(content)] = true
	}
	shown := redact(content)
	if shown == content {
		return nil
	}
	return s.AddCopy(dir, DigestOf(content), []byte(shown))
}

// AddCopy puts in dir the redacted copy of the content with a digest.
func (s *Screening) AddCopy(dir, digest string, shown []byte) error {
	if sum, err := hex.DecodeString(digest); err != nil || len(sum) != sha256.Size {
		return errors.New("a redacted copy is not named by a digest")
	}
	s.Files++
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, digest), shown, 0o600)
}

// DigestOf names a content's redacted copy.
func DigestOf(content string) string {
	sum := sha256.Sum256([]byte(content))
	return hex.EncodeToString(sum[:])
}

// Secrets says what is known of a run's secrets in its changes.
type Secrets struct {
	// Found says that a name or a changed file holds one.
	Found bool
	// Unknown says that the run had secrets, and was cut short before it could look for them.
	Unknown bool

	screening Screening
	dir       string
	names     *strings.Replacer
}

// Secrets is for showing changes, whose redacted copies are in dir.
func (s Screening) Secrets(dir string) Secrets {
	slices.SortFunc(s.Names, func(a, b ScreenedName) int { return cmp.Compare(len(b.Raw), len(a.Raw)) })
	var pairs []string
	for _, name := range s.Names {
		for _, spell := range []func(string) string{strings.Clone, text.Line, func(name string) string { return strings.Trim(quote(name), `"`) }} {
			pairs = append(pairs, spell(string(name.Raw)), spell(string(name.Shown)))
		}
	}
	return Secrets{Found: len(s.Names)+s.Files > 0, screening: s, dir: dir, names: strings.NewReplacer(pairs...)}
}

// Redact replaces the names that hold a secret, wherever they are in a message.
func (s Secrets) Redact(message string) string {
	if s.names == nil {
		return message
	}
	return s.names.Replace(message)
}

var errNotSearched = errors.New("it was not searched for the run's secrets")

// content returns a file's content as it may be shown.
func (s Secrets) content(content string) (string, error) {
	if s.dir == "" || content == "" {
		return content, nil
	}
	sum := DigestOf(content)
	if s.screening.Partial && !s.screening.Seen[sum] {
		return "", errNotSearched
	}
	shown, err := os.ReadFile(filepath.Join(s.dir, sum))
	if errors.Is(err, fs.ErrNotExist) {
		return content, nil
	}
	return string(shown), err
}
