package stage

import (
	"fmt"
	"path"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// maxShown is the size past which a patch does not show a file.
const maxShown = 8 << 20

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
	p := patch{planner: r.planner, asText: o.Text, line: line}
	if o.Redact {
		p.redact = r.stage.redactContent
	}
	// Git's format has no word for a directory, and skips what precedes the first file.
	filled := map[string]bool{}
	for _, item := range r.Items {
		filled[path.Dir(item.Path)], filled[path.Dir(item.From)] = true, true
	}
	for _, item := range r.Items {
		if item.Status == Modified && item.before.Kind == item.after.Kind && item.after.Kind == directory {
			p.header("# directory %s: mode %03o becomes %03o", quote(item.Path), item.before.Mode, item.after.Mode)
		} else if item.Type == string(directory) && !filled[item.Path] {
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
	*planner
	asText bool
	line   func(Role, string)
	redact func(string) (string, error)
}

func (p patch) header(format string, args ...any) { p.line(Header, fmt.Sprintf(format, args...)) }

// item shows a change of type as git does: a deletion, then an addition.
func (p patch) item(item Item) error {
	if item.Status == Renamed {
		p.header("diff --git %s %s", quote("a/"+item.From), quote("b/"+item.Path))
		p.modes(item.before, item.after)
		p.header("similarity index 100%%")
		p.header("rename from %s", quote(item.From))
		p.header("rename to %s", quote(item.Path))
		return nil
	}
	if item.before.Kind == item.after.Kind {
		return p.file(item, item.before, item.after)
	}
	if err := p.file(item, item.before, entry{}); err != nil {
		return err
	}
	return p.file(item, entry{}, item.after)
}

func (p patch) file(item Item, before, after entry) error {
	if gitMode(before) == "" && gitMode(after) == "" {
		return nil
	}
	old, oldShown, err := p.read(p.workspace, item.Path, before)
	if err != nil {
		return err
	}
	staged, stagedShown, err := p.read(p.stage, item.content, after)
	if err != nil {
		return err
	}
	if p.redact != nil && oldShown && stagedShown {
		if old, err = p.redact(old); err != nil {
			return err
		}
		if staged, err = p.redact(staged); err != nil {
			return err
		}
	}
	from, to := quote("a/"+item.Path), quote("b/"+item.Path)
	p.header("diff --git %s %s", from, to)
	switch {
	case before.Kind == absent:
		from = "/dev/null"
		p.header("new file mode %s", gitMode(after))
	case after.Kind == absent:
		to = "/dev/null"
		p.header("deleted file mode %s", gitMode(before))
	default:
		p.modes(before, after)
	}
	switch {
	case oldShown && stagedShown:
		return p.hunks(from, to, old, staged)
	case old != staged || max(before.Size, after.Size) > maxShown:
		p.header("Binary files %s and %s differ", from, to)
	}
	return nil
}

func (p patch) modes(before, after entry) {
	if before.Mode != after.Mode {
		p.header("old mode %s", gitMode(before))
		p.header("new mode %s", gitMode(after))
	}
}

func (p patch) hunks(from, to, old, staged string) error {
	unified, err := udiff.ToUnified("", "", old, udiff.Lines(old, staged), udiff.DefaultContextLines)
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

// read returns what a file holds or a link says, and whether that is text to show.
func (p patch) read(dir *safefs.Dir, name string, e entry) (content string, shown bool, err error) {
	if e.Kind != regular || e.Size > maxShown {
		return string(e.Target), e.Kind != regular, nil
	}
	file, err := dir.Read(name)
	if err != nil {
		return "", false, err
	}
	defer file.Close()
	data, _, err := safefs.ReadOpen(file, maxShown)
	content = string(data)
	// As in git, only the start counts: a NUL at the end of a script must not hide it.
	const sniffed = 8000
	return content, p.asText || !strings.Contains(content[:min(len(content), sniffed)], "\x00"), err
}

func gitMode(e entry) string {
	switch e.Kind {
	case regular:
		return fmt.Sprintf("100%03o", e.Mode)
	case symlink:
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
