package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// finding is something that appeared at a protected path.
type finding struct {
	rule   policy.Rule
	detail string
	// harmless is the part of a git configuration that can stay.
	harmless []byte
}

// finder judges what a scan saw against what was there before the unit.
// Its methods need the plan's lock.
type finder struct {
	*Plan
	// old says whether a directory was there before the unit.
	old func(dir string) bool
	// unlock opens up a directory whose permissions are in the way, and says
	// whether to try again. It is set only once the unit is dead.
	unlock func(dir string) bool
	// watch, if set, is told of each directory whose changes call for another look at repo.
	watch func(dir, repo string)

	found   map[string]finding // by host path
	adopted map[string]reason  // the host's own doing, to be guarded in turn
	judged  map[string]bool
}

func (f *finder) find(s *scan, repos []string) error {
	f.found, f.adopted, f.judged = map[string]finding{}, map[string]reason{}, map[string]bool{}
	for _, m := range s.matches {
		if m.rule < len(f.policy.Protect) && !f.inNewRepo(m) {
			f.suspect(m.path, finding{rule: f.rules[m.rule]})
		}
	}
	for path, t := range f.targets {
		// What the host has removed and made again is judged as if it were new.
		if t.vacant && (!f.scansFor(t) || !f.rebuilt(filepath.Dir(path))) {
			f.suspect(path, finding{rule: t.rule})
		}
	}
	if !f.policy.Git {
		return nil
	}
	for _, workTree := range s.workTrees {
		f.judgeWorkTree(workTree)
	}
	for _, dir := range slices.Concat(s.bare, repos) {
		f.judgeRepo(dir)
	}
	if f.unlock == nil {
		return nil
	}
	return f.judgeUnwalked(s)
}

// inNewRepo spares the files of a repository that was cloned into a new
// directory, unless a pattern spells out the way there.
func (f *finder) inNewRepo(m match) bool {
	if !strings.HasPrefix(f.rules[m.rule].Pattern, "**/") {
		return false
	}
	for dir := filepath.Dir(m.path); tree.Within(f.policy.Workspace, dir) && (!f.old(dir) || f.rebuilt(dir)); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir + "/.git"); err == nil {
			return true
		}
	}
	return false
}

// scansFor says whether a scan would come upon a target anyway.
func (f *finder) scansFor(t *target) bool {
	return t.via == "" && (t.rule == gitHooks || t.rule == gitConfig || t.rule == gitPointer || slices.Contains(f.rules, t.rule))
}

// rebuilt says whether the host has removed dir, or one above it, since the unit began.
func (f *finder) rebuilt(dir string) bool {
	for ; dir != "/" && dir != f.policy.Workspace; dir = filepath.Dir(dir) {
		if f.removed[dir] {
			return true
		}
	}
	return false
}

func (f *finder) resolve(path string) resolution {
	r := resolve(path)
	for f.unlock != nil && errors.Is(r.err, fs.ErrPermission) && f.unlock(r.dirs[len(r.dirs)-1].path) {
		r = resolve(path)
	}
	return r
}

// suspect notes what makes path exist, if that is new. Of a way through a new
// link it is the link, since what that leads to may be anybody's.
func (f *finder) suspect(path string, why finding) {
	dir := f.resolve(filepath.Dir(path) + "/.")
	path = tree.Join(dir.path, filepath.Base(path))
	f.resolve(path)
	info, err := tree.Stat(unix.AT_FDCWD, path)
	if dir.err != nil || err != nil {
		return
	}
	for _, link := range dir.links {
		if f.links[link.path] != link.text && f.open(link.path) {
			path, info = link.path, link.info
			break
		}
	}
	switch {
	case !f.open(path):
	case f.guarded[info.ID] && info.Born.Sec != 0:
		// The host has moved a protected file here.
		f.adopted[path] = reason{kind: Protect, rule: why.rule}
	default:
		f.found[path] = why
	}
}

// open says whether a unit may have put something at a host path.
func (f *finder) open(path string) bool {
	for dir := path; dir != "/"; dir = filepath.Dir(dir) {
		if t := f.targets[dir]; t != nil && t.kind != Pin && !t.vacant && (!t.volatile || !t.late) && (t.present() || dir == path) {
			return false
		}
	}
	return f.view.exposed(path)
}
