package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/rules"

	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

const (
	dirType  = unix.DT_DIR
	fileType = unix.DT_REG
	linkType = unix.DT_LNK
)

// reason is why, and how, a path is guarded.
type reason struct {
	Kind Kind
	Rule policy.Rule
	Via  string // the path that led here, as a link or another name
	// Canary is the file, as the policy names it, whose content a Cover shows.
	Canary string
	// Volatile marks what the host's git rewrites all the time, and is guarded again without a word.
	Volatile bool
	// Sealed marks what is hidden for the host's sake, not by the policy.
	Sealed bool
	// Split marks a directory that holds an unprotected path, and Part what is guarded only as another entry of one.
	Split, Part bool
}

// outranks says whether a reason asks more of a path than another does.
func (r reason) outranks(other reason) bool {
	return r.Kind > other.Kind || r.Kind == other.Kind && (other.Split || other.Part) && !r.Split && !r.Part
}

// target is a host path that must be guarded wherever the unit sees it.
type target struct {
	Why  reason
	Info safefs.Info // zero while nothing is there
}

func (t target) present() bool { return t.Info.Type != 0 }

// vacant says that nothing is there, and that the unit may put nothing there.
func (t target) vacant() bool { return !t.present() && !t.Why.Volatile && !t.Why.Sealed }

// guard makes a target of path, and of all that could change what path means or
// holds: the directories and links on the way, and the links and names of its contents.
func (p *planner) guard(path string, why reason) error {
	if p.spares(path, why) {
		return nil
	}
	r := safefs.Trace(path)
	if r.Err != nil && !safefs.Gone(r.Err) && !errors.Is(r.Err, fs.ErrPermission) {
		return fmt.Errorf("cannot protect %s: %w", path, safefs.Cause(r.Err))
	}
	if r.Path != path && why.Via == "" {
		why.Via = path
	}
	p.holdWay(r, why)
	if len(r.Links) > 0 && why.Kind > Protect {
		// Should the host put a file in place of the link, that too must be hidden.
		own := safefs.Join(safefs.Trace(filepath.Dir(path)).Path, filepath.Base(path))
		if t := p.targets[own]; t.Info.Type == linkType {
			p.targets[own] = target{why, t.Info}
		}
	}
	if why.Via != "" && !why.Sealed && safefs.Within(r.Path, p.policy.Workspace) {
		p.warn("%s leads to %s, which holds the whole workspace and is left as it is", why.Via, r.Path)
		return nil
	}
	if l := p.lifting(); p.spares(r.Path, why) {
		return nil
	} else if l.yields(why.Kind, why.Rule) && l.leadsTo(r.Path) {
		return p.split(r, why)
	}
	fresh := p.set(r.Path, r.Info, why)
	if !fresh || r.Info.Type == 0 || why.Sealed {
		return nil
	}
	return p.examine(r.Path, r.Info, why)
}

// holdWay fixes the steps of a lookup. The way to an absent path is left free:
// it holds nothing, and what appears at its end is found however it came.
func (p *planner) holdWay(r safefs.Way, why reason) {
	why.Sealed = false
	for _, link := range r.Links {
		why.Kind = Protect
		p.set(link.Path, link.Info, why)
	}
	why.Kind = Pin
	for _, dir := range r.Dirs {
		if r.Err == nil || len(r.Links) > 0 {
			p.set(dir.Path, dir.Info, why)
		}
	}
}

// set records a target, unless as much is already asked of that path.
func (p *planner) set(path string, info safefs.Info, why reason) bool {
	if old, ok := p.targets[path]; ok && !why.outranks(old.Why) {
		return false
	}
	if why.Kind == Pin && !p.view.writable(path) {
		return false
	}
	p.targets[path] = target{why, info}
	return true
}

// examine looks for other ways to the contents of a target.
func (p *planner) examine(path string, info safefs.Info, why reason) error {
	p.noteFile(path, info, why)
	if info.Type != dirType || why.Volatile {
		return nil
	}
	// What a unit cannot reach may be huge, and only its top is worth a look.
	deep := len(p.view.places(path, false)) > 0 && (why.Kind != Protect || p.view.writable(path))
	var links []string
	_, err := safefs.Walk(path, func(fd int, dir string, entry safefs.Entry) bool {
		if why.Kind == Hide && p.shown(safefs.Join(dir, entry.Name)) {
			return false
		}
		switch entry.Type {
		case linkType:
			links = append(links, safefs.Join(dir, entry.Name))
		case fileType:
			if info, err := safefs.StatEntry(fd, entry.Name); err == nil {
				p.noteFile(safefs.Join(dir, entry.Name), info, why)
			}
		}
		// Agents keep whole checkouts in their directories, with packages that are
		// linked to the workspace's own.
		return deep && (why.Rule.Origin != rules.Hooks.Origin || !pattern.Skipped(entry.Name))
	})
	if err != nil || why.Kind != Protect {
		return err
	}
	for _, link := range links {
		why.Via = link
		r := safefs.Trace(link)
		leaves := func(h safefs.Hop) bool { return !safefs.Within(path, h.Path) && (deep || p.view.writable(h.Path)) }
		if slices.ContainsFunc(r.Links, leaves) || leaves(safefs.Hop{Path: r.Path}) {
			if err := p.guard(link, why); err != nil {
				return err
			}
		}
	}
	return nil
}
