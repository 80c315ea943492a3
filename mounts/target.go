package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// reason is why, and how, a path is guarded.
type reason struct {
	kind    Kind
	rule    policy.Rule
	content []byte // of a Cover
	via     string // the path that led here, as a link or another name
	// volatile marks what the host's git rewrites all the time: it is guarded
	// again without a word, and never quarantined.
	volatile bool
	// sealed marks what is hidden for the host's sake, not by the policy.
	sealed bool
}

// target is a host path that must be guarded wherever the unit sees it.
type target struct {
	reason
	info tree.Info // zero while nothing is there
	// vacant says that whatever appears here is to be quarantined.
	vacant bool
	lost   time.Time // when the host removed it
	// late says that it came while the unit ran, and was open to it for a moment.
	late bool
}

func (t *target) present() bool { return t.info.Type != 0 }

// guard makes a target of path, and of all that could change what path means or
// holds: the directories and links on the way, and the links and names of its contents.
func (p *Plan) guard(path string, why reason) error {
	r := resolve(path)
	if r.err != nil && !tree.Gone(r.err) && !errors.Is(r.err, fs.ErrPermission) {
		return fmt.Errorf("cannot protect %s: %w", path, cause(r.err))
	}
	if r.path != path && why.via == "" {
		why.via = path
	}
	p.holdWay(r, why)
	if len(r.links) > 0 && why.kind > Protect {
		// Should the host put a file in place of the link, that too must be hidden.
		own := tree.Join(resolve(filepath.Dir(path)).path, filepath.Base(path))
		if t := p.targets[own]; t != nil && t.info.Type == linkType {
			t.reason = why
		}
	}
	if why.via != "" && !why.sealed && tree.Within(r.path, p.policy.Workspace) {
		p.warn("%s leads to %s, which holds the whole workspace and is left as it is", why.via, r.path)
		return nil
	}
	fresh := p.set(r.path, r.info, why)
	if !fresh || r.info.Type == 0 || why.sealed {
		return nil
	}
	return p.examine(r.path, r.info, why)
}

// holdWay fixes the steps of a lookup. The way to an absent path is left free:
// it holds nothing, and what appears at its end is found however it came.
func (p *Plan) holdWay(r resolution, why reason) {
	why.content, why.sealed = nil, false
	for _, link := range r.links {
		why.kind = Protect
		p.links[link.path] = link.text
		p.set(link.path, link.info, why)
	}
	why.kind = Pin
	for _, dir := range r.dirs {
		if r.err == nil || len(r.links) > 0 {
			p.set(dir.path, dir.info, why)
		}
	}
}

// set records a target, unless as much is already asked of that path.
func (p *Plan) set(path string, info tree.Info, why reason) bool {
	if old := p.targets[path]; old != nil && (old.vacant || old.kind >= why.kind) {
		return false
	}
	if why.kind == Pin && !p.view.writable(path) {
		return false
	}
	t := &target{reason: why, info: info}
	t.vacant = !t.present() && !why.volatile && !why.sealed
	p.targets[path] = t
	return true
}

// examine looks for other ways to the contents of a target.
func (p *Plan) examine(path string, info tree.Info, why reason) error {
	p.noteFile(path, info, why)
	if info.Type != dirType || why.volatile {
		return nil
	}
	// What a unit cannot reach may be huge, and only its top is worth a look.
	deep := len(p.view.places(path, false)) > 0 && (why.kind != Protect || p.view.writable(path))
	var links []string
	_, err := tree.Walk(path, func(fd int, dir string, entry tree.Entry) bool {
		switch entry.Type {
		case linkType:
			links = append(links, tree.Join(dir, entry.Name))
		case fileType:
			if info, err := tree.StatEntry(fd, entry.Name); err == nil {
				p.noteFile(tree.Join(dir, entry.Name), info, why)
			}
		}
		// Agents keep whole checkouts in their directories, with packages that are
		// linked to the workspace's own.
		return deep && (why.rule.Origin != fromGit || !pattern.Skipped(entry.Name))
	})
	if err != nil || why.kind != Protect {
		return err
	}
	for _, link := range links {
		why.via = link
		r := resolve(link)
		leaves := func(h hop) bool { return !tree.Within(path, h.path) && (deep || p.view.writable(h.path)) }
		if slices.ContainsFunc(r.links, leaves) || leaves(hop{path: r.path}) {
			if err := p.guard(link, why); err != nil {
				return err
			}
		}
	}
	return nil
}

// grace is how long a path that the host removed counts as being replaced.
// After it, what appears there is as likely to be the unit's.
const grace = time.Second

// refresh brings the targets up to date with the host.
func (p *Plan) refresh() error {
	var replaced []string
	for path, t := range p.targets {
		if t.vacant {
			continue
		}
		info, err := tree.Stat(unix.AT_FDCWD, path)
		switch {
		case info.ID == t.info.ID || err != nil && !tree.Gone(err) || t.kind == Pin && !t.present() && info.Type != dirType:
		case info.Type == 0 || t.kind == Pin && info.Type != dirType:
			p.removed[path] = true
			t.info, t.lost = tree.Info{}, time.Now()
		case !t.present() && t.kind == Protect && !t.volatile && time.Since(t.lost) > grace:
			t.vacant = true
		default:
			p.removed[path] = true
			t.info, t.late = info, true
			replaced = append(replaced, path)
		}
	}
	for _, path := range replaced {
		if err := p.reexamine(path, p.targets[path]); err != nil {
			return err
		}
	}
	return p.settle()
}

func (p *Plan) reexamine(path string, t *target) error {
	switch {
	case t.kind == Pin || t.sealed:
		return nil
	case t.info.Type == linkType:
		return p.guard(path, t.reason)
	case t.rule == gitConfig || t.rule == gitInclude:
		for _, repo := range p.repos {
			if err := p.guardConfigured(repo); err != nil {
				return err
			}
		}
	}
	return p.examine(path, t.info, t.reason)
}
