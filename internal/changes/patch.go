package changes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// MaxShown is the size past which a patch does not show a file.
const MaxShown = 8 << 20

// Role is the part that a line plays in a patch.
type Role int

// The roles.
const (
	Context Role = iota
	Header
	Hunk
	Insertion
	Deletion
)

// PatchOptions adjust Patch.
type PatchOptions struct {
	// Text shows binary files, which are otherwise only named.
	Text bool
	// Redact replaces the run's secrets in the files. Such a patch does not apply.
	Redact bool
}

// Patch calls line for each line of a unified diff in git's format, without its
// newline. Content is as the unit wrote it, and not safe for a terminal.
func (r *Review) Patch(o PatchOptions, line func(Role, string)) error {
	p := patch{asText: o.Text, line: line}
	if o.Redact {
		p.secrets = r.Secrets
	}
	// Git's format has no word for a directory, and skips what precedes the first file.
	filled := map[string]bool{}
	for _, item := range r.Items {
		filled[path.Dir(item.Path)], filled[path.Dir(item.From)] = true, true
	}
	for _, item := range r.Items {
		if item.Status == Modified && item.Before.Kind == item.After.Kind && item.After.Kind == Directory {
			p.header("# directory %s: mode %03o becomes %03o", quote(item.Path), item.Before.Mode, item.After.Mode)
		} else if item.Type == string(Directory) && !filled[item.Path] {
			p.header("# empty directory %s: %s", quote(item.Path), item.Status)
		}
	}
	for _, item := range r.Items {
		if err := p.item(item); err != nil {
			return err
		}
	}
	return nil
}

type patch struct {
	asText  bool
	line    func(Role, string)
	secrets Secrets
}

func (p patch) header(format string, args ...any) { p.line(Header, fmt.Sprintf(format, args...)) }

// item shows a change of type as git does: a deletion, then an addition.
func (p patch) item(item Item) error {
	before, after := item.Before, item.After
	if item.Status == Renamed && gitMode(after.Entry) != "" {
		p.header("diff --git %s %s", quote("a/"+item.From), quote("b/"+item.Path))
		p.modes(before.Entry, after.Entry)
		p.header("similarity index 100%%")
		p.header("rename from %s", quote(item.From))
		p.header("rename to %s", quote(item.Path))
		return nil
	}
	if before.Kind == after.Kind {
		return p.file(item.Path, before, after)
	}
	if err := p.file(item.Path, before, Side{}); err != nil {
		return err
	}
	return p.file(item.Path, Side{}, after)
}

func (p patch) file(name string, before, after Side) error {
	if gitMode(before.Entry) == "" && gitMode(after.Entry) == "" {
		return nil
	}
	old, oldIsText, oldErr := p.read(before)
	now, nowIsText, nowErr := p.read(after)
	if err := cmp.Or(oldErr, nowErr); errors.Is(err, errNotKept) || errors.Is(err, errNotSearched) || errors.Is(err, fs.ErrPermission) {
		p.header("# %s is not shown: %v", quote(name), safefs.Cause(err))
		return nil
	} else if err != nil {
		return err
	}
	from, to := quote("a/"+name), quote("b/"+name)
	p.header("diff --git %s %s", from, to)
	switch {
	case before.Kind == Absent:
		from = "/dev/null"
		p.header("new file mode %s", gitMode(after.Entry))
	case after.Kind == Absent:
		to = "/dev/null"
		p.header("deleted file mode %s", gitMode(before.Entry))
	default:
		p.modes(before.Entry, after.Entry)
	}
	switch {
	case oldIsText && nowIsText:
		return p.hunks(from, to, old, now)
	case old != now || max(before.Size, after.Size) > MaxShown:
		p.header("Binary files %s and %s differ", from, to)
	}
	return nil
}

func (p patch) modes(before, after Entry) {
	if before.Mode != after.Mode {
		p.header("old mode %s", gitMode(before))
		p.header("new mode %s", gitMode(after))
	}
}

func (p patch) hunks(from, to, old, now string) error {
	unified, err := udiff.ToUnified("", "", old, udiff.Lines(old, now), udiff.DefaultContextLines)
	if err != nil || unified == "" {
		return err
	}
	p.header("--- %s", from)
	p.header("+++ %s", to)
	roles := map[byte]Role{'@': Hunk, '+': Insertion, '-': Deletion}
	const labels = 2
	for _, line := range strings.Split(strings.TrimSuffix(unified, "\n"), "\n")[labels:] {
		p.line(roles[line[0]], line)
	}
	return nil
}

// read returns a side as it may be shown, and whether that is text.
func (p patch) read(s Side) (content string, isText bool, err error) {
	content, fits, err := s.read()
	// As in git, only the start counts: a NUL at the end of a script must not hide it.
	const sniffed = 8000
	isText = fits && (p.asText || !strings.Contains(content[:min(len(content), sniffed)], "\x00"))
	if err == nil && isText {
		content, err = p.secrets.content(content)
	}
	return content, isText, err
}

var errNotKept = errors.New("that version of it was not kept")

// read returns what a file holds or a link says, if that is small enough to show.
func (s Side) read() (content string, fits bool, err error) {
	switch {
	case s.Kind != Regular || s.Size == 0:
		return string(s.Target), true, nil
	case s.Size > MaxShown:
		return "", false, nil
	case s.In == nil:
		return "", false, errNotKept
	}
	file, err := s.In.Read(s.Name)
	if err != nil {
		return "", false, err
	}
	defer file.Close()
	data, _, err := safefs.ReadOpen(file, MaxShown)
	return string(data), true, err
}

func gitMode(e Entry) string {
	switch e.Kind {
	case Regular:
		return fmt.Sprintf("100%03o", e.Mode)
	case Symlink:
		return "120000"
	}
	return ""
}

// quote writes an awkward name in the C style that git and patch read.
func quote(name string) string {
	if text.Line(name) == name && !strings.ContainsAny(name, "\"\\ ") {
		return name
	}
	var quoted strings.Builder
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			quoted.WriteString(`\` + string(c))
		case c < ' ' || c > '~':
			fmt.Fprintf(&quoted, `\%03o`, c)
		default:
			quoted.WriteByte(c)
		}
	}
	return `"` + quoted.String() + `"`
}
