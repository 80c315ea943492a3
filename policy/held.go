package policy

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// Load finds and reads the workload file that a request means, if there is one, and resolves
// the request against it. Where a unit has changed a file that rules come from, and the user
// has not accepted that, whatever the change loosened stays as it was, with a warning.
// The machine's managed policy is applied last.
func Load(r Request, c Caller) (*Policy, error) { return underManaged(c, r.load) }

func (r Request) load(c Caller) (*Policy, error) {
	history, err := held.In(c.StateDir).Open(absolute(c.Dir, r.Workspace))
	if err != nil {
		return nil, err
	}
	for {
		p, err := loadHeld(r, c, history)
		if !history.Raced() {
			return p, cmp.Or(history.Err(), err)
		}
	}
}

func loadHeld(r Request, c Caller, history *held.History) (*Policy, error) {
	c.files = history.Now()
	file, err := r.find(c)
	if err != nil {
		return nil, err
	}
	p, err := file.resolve(r, c)
	if err != nil {
		return nil, err
	}
	h := holder{now: p, caller: c}
	byUnit := false
	for view := range history.Earlier {
		if h.left == nil {
			// What the user has mended since cannot be told from what the unit left.
			if h.left, err = r.loadFrom(history.Left(), c); err != nil {
				h.left = new(*p)
			}
		}
		if h.was, err = r.loadFrom(view, c); err == nil && h.was.Workspace != p.Workspace && h.was.File != "" && p.File != "" {
			err = fmt.Errorf("the workspace was %s", h.was.Workspace)
		}
		if err != nil {
			return nil, fmt.Errorf("%s, and the earlier rules cannot be kept: %w; %s", whatChanged(history), err, p.howToAccept(history, c))
		}
		h.hold()
		byUnit = byUnit || !view.Derived && len(h.held) > 0
	}
	if len(h.held) > 0 {
		cause := whatChanged(history)
		if !byUnit {
			cause = derivedCause(history)
		}
		const shown = 8
		if more := len(h.held) - shown; more > 0 {
			h.held = append(h.held[:shown], fmt.Sprintf("and %d more", more))
		}
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s, %s: %s; %s", cause, held.Notice, strings.Join(h.held, ", "), p.howToAccept(history, c)))
	}
	return p, nil
}

// loadFrom is for comparing, and not for running. Of a file that could not have run, only the restrictions count.
func (r Request) loadFrom(view *held.View, c Caller) (*Policy, error) {
	c.files = view
	if r.File != "" {
		if version, ok := view.File(absolute(c.Dir, r.File)); ok && !version.Exists {
			r.File = ""
		}
	}
	file, err := r.find(c)
	if err != nil {
		return nil, err
	}
	if p, err := file.resolve(r, c); err == nil {
		return p, nil
	}
	if !slices.Contains(agents.Presets(), r.Workload) || file.has(r.Workload) {
		r.Workload = ""
	}
	return build(file, r.Workload, r, c, nil)
}

func whatChanged(history *held.History) string {
	var changes []string
	for _, r := range history.Changed() {
		changes = append(changes, fmt.Sprintf("unit %s changed %s", r.Unit, r.Path))
	}
	if len(changes) == 0 {
		return derivedCause(history)
	}
	return text.Line(strings.Join(changes[:min(len(changes), 3)], " and "))
}

func derivedCause(history *held.History) string {
	return text.Line("this worktree has the rules of " + string(history.Worktree.From))
}

func (p *Policy) howToAccept(history *held.History, c Caller) string {
	command, dir := "supervisor trust", p.Workspace
	for _, r := range history.Changed() {
		path := string(r.Path)
		if path == p.File && !slices.Contains(fileNames, filepath.Base(path)) {
			command += " -f " + text.Command([]string{path})
		} else if w := history.Worktree; w != nil && safefs.Within(string(w.From), path) && !safefs.Within(string(w.Path), path) {
			dir, _ = w.Origin(p.Workspace)
		} else if path == p.File {
			dir = filepath.Dir(path)
		}
	}
	advice := `to accept the change, run "` + command + `"`
	if dir != safefs.Trace(c.Dir).Path || history.Worktree != nil {
		advice += " in " + dir
	}
	return text.Line(advice)
}
