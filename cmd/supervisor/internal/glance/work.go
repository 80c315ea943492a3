package glance

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// Work is what a unit made. Its text is the unit's, and is not yet safe to show.
type Work struct {
	Branch string `json:"branch,omitempty"`
	// Commits lists the first few, oldest first, and Committed counts all.
	Commits   []Commit `json:"commits,omitempty"`
	Committed uint64   `json:"committed"`
	// Pushes has the last one of each of the first few branches.
	Pushes []Push `json:"pushes,omitempty"`
	// Changes is nil if the changed files are not known.
	Changes *audit.Changes `json:"changes,omitempty"`
	// Usage is nil if it asked nothing of a model.
	Usage *audit.Usage `json:"usage,omitempty"`
}

// Commit is one that a unit made.
type Commit struct {
	ID      string `json:"commit"`
	Ref     string `json:"ref"`
	Subject string `json:"subject"`
}

// Push is where a unit left a remote's branch.
type Push struct {
	Remote string `json:"remote"`
	Ref    string `json:"ref"`
	Commit string `json:"commit"`
}

func (p Push) String() string { return strings.TrimPrefix(p.Ref, "refs/heads/") + " to " + p.Remote }

const maxCommits = 50

// WorkOf takes the unit's exit record, which may be nil. The Work is valid even with an error.
func WorkOf(unit audit.Unit, exit *audit.Exit) (w Work, err error) {
	// Commits and files are recorded at the end, and pushes at once.
	if exit == nil && unit.Running() {
		w.Branch = branch(unit.Workspace)
	}
	if exit != nil && exit.Changes != nil {
		w.Branch, w.Changes = exit.Changes.Branch, exit.Changes
	}
	if exit == nil {
		w.Usage, err = unit.Usage()
		err = errors.Join(err, w.readPushes(unit))
		return w, err
	}
	w.Usage = exit.Usage
	deeds, err := unit.Activity()
	for _, deed := range deeds {
		switch deed.Kind {
		case audit.DidPush:
			w.addPush(Push{deed.Remote, deed.Ref, deed.Commit})
		case audit.DidCommit:
			w.Committed += max(deed.Count, 1)
			if !deed.Mixed && len(w.Commits) < maxCommits {
				w.Commits = append(w.Commits, Commit{deed.Commit, deed.Ref, deed.Detail})
			}
		}
	}
	return w, err
}

// readPushes spares a listing that is refreshed often the reading of all the activity.
func (w *Work) readPushes(unit audit.Unit) error {
	return audit.Query{Kinds: []audit.Kind{audit.GitPushed}}.Read([]audit.Unit{unit}, func(_ audit.Unit, r *audit.Record) error {
		w.addPush(Push{r.Remote, r.Ref, r.Commit})
		return nil
	})
}

func (w *Work) addPush(p Push) {
	if i := slices.IndexFunc(w.Pushes, func(old Push) bool { return old.Remote == p.Remote && old.Ref == p.Ref }); i >= 0 {
		w.Pushes[i] = p
	} else if len(w.Pushes) < maxCommits {
		w.Pushes = append(w.Pushes, p)
	}
}

// Any says whether the unit is known to have committed, pushed or changed something.
func (w Work) Any() bool {
	return w.Committed > 0 || len(w.Pushes) > 0 || w.Changes != nil && w.Changes.Total() > 0
}

// Heading is empty if nothing is known.
func (w Work) Heading() string {
	var parts []string
	if w.Branch != "" {
		parts = append(parts, "on "+w.Branch)
	}
	if w.Committed > 0 {
		parts = append(parts, text.Count(w.Committed, "commit"))
	}
	if len(w.Pushes) > 0 {
		parts = append(parts, "pushed")
	}
	if w.Changes != nil {
		parts = append(parts, changed(w.Changes))
	}
	if w.Usage != nil {
		parts = append(parts, audittext.Usage(w.Usage))
	}
	return strings.Join(parts, ", ")
}

func changed(c *audit.Changes) string {
	if c.Total() == 0 {
		return "no file changed"
	}
	var parts []string
	for i, n := range []uint64{c.Added, c.Modified, c.Deleted, c.Renamed} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", []string{"added", "modified", "deleted", "renamed"}[i]))
		}
	}
	words := fmt.Sprintf("%s changed (%s)", text.Count(c.Total(), "file"), strings.Join(parts, ", "))
	if c.Approximate {
		return "about " + words
	}
	return words
}

// Line is a line of a listing.
type Line struct {
	Label, Words string
	// Runs says why the host will probably run the file.
	Runs string
}

// Lines has one for each model, commit, push and file that is listed.
func (w Work) Lines() (lines []Line) {
	for _, words := range w.models() {
		lines = append(lines, Line{Label: "model", Words: words})
	}
	for _, c := range w.Commits {
		lines = append(lines, Line{Label: "commit", Words: w.describe(c)})
	}
	if listed := uint64(len(w.Commits)); w.Committed > listed {
		lines = append(lines, Line{Words: "and " + text.Count(w.Committed-listed, "more commit")})
	}
	for _, p := range w.Pushes {
		lines = append(lines, Line{Label: "pushed", Words: fmt.Sprintf("%.12s %s", p.Commit, p)})
	}
	if w.Changes == nil || len(w.Changes.Files) == 0 {
		return lines
	}
	for _, file := range w.Changes.Files {
		lines = append(lines, Line{file.Status, file.Path, file.Runs})
	}
	if listed := uint64(len(w.Changes.Files)); w.Changes.Total() > listed {
		lines = append(lines, Line{Words: "and " + text.Count(w.Changes.Total()-listed, "more file")})
	}
	return lines
}

func (w Work) models() (all []string) {
	if w.Usage == nil {
		return nil
	}
	for _, m := range w.Usage.Models {
		all = append(all, audittext.Model(m))
	}
	return all
}

func (w Work) describe(c Commit) string {
	words := c.ID[:min(len(c.ID), 12)] + " " + c.Subject
	if name := strings.TrimPrefix(c.Ref, "refs/heads/"); name != w.Branch {
		words += " (on " + name + ")"
	}
	return words
}

// MayRun labels the files that the host will probably run.
const MayRun = "may run"

// Brief has at most five lines, whose words are about as long as width.
func (w Work) Brief(width int) []Line {
	var subjects, pushes, run, others []string
	for _, p := range w.Pushes {
		pushes = append(pushes, p.String())
	}
	for _, c := range w.Commits {
		subjects = append(subjects, c.Subject)
	}
	var files uint64
	if w.Changes != nil && len(w.Changes.Files) > 0 {
		files = w.Changes.Total()
		for _, file := range w.Changes.Files {
			if file.Runs != "" {
				run = append(run, file.Path+" ("+file.Runs+")")
			} else {
				others = append(others, file.Path)
			}
		}
	}
	running, models := uint64(len(run)), w.models()
	return slices.DeleteFunc([]Line{
		{Label: "commits", Words: list(subjects, w.Committed, "; ", width)},
		{Label: "pushed", Words: list(pushes, uint64(len(pushes)), ", ", width)},
		{Label: MayRun, Words: list(run, running, ", ", width)},
		{Label: "files", Words: list(others, files-min(running, files), ", ", width)},
		{Label: "models", Words: list(models, uint64(len(models)), "; ", width)},
	}, func(l Line) bool { return l.Words == "" })
}

// list joins the names that fit, and counts the rest of total.
func list(names []string, total uint64, separator string, width int) string {
	if len(names) == 0 {
		if total == 0 {
			return ""
		}
		return fmt.Sprint(total, " more")
	}
	room := max(width-len(", and 1000 more"), 1)
	words, listed := text.Cut(names[0], room), uint64(1)
	for _, name := range names[1:] {
		if len(words)+len(separator)+len(name) > room {
			break
		}
		words += separator + name
		listed++
	}
	if total > listed {
		words += fmt.Sprintf("%sand %d more", separator, total-listed)
	}
	return words
}
