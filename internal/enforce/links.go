package enforce

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

// inGit is a path's place in the innermost git directory that holds it. It is zero if none does.
type inGit struct{ dir, rel string }

func (p inGit) isStore() bool { return gitdir.IsStore(p.rel) }

// enter steps to an entry of the directory dir, which is at p.
func (e *Enforcer) enter(p inGit, dir, name string) inGit {
	if !p.isStore() && e.isGitDir(dir, "") {
		return inGit{dir, name}
	}
	if p.dir == "" {
		return p
	}
	if gitdir.MayBeWorkTree(p.dir, p.rel) {
		if _, err := e.ns.stat(dir + "/.git"); err == nil {
			return inGit{}
		}
	}
	return inGit{p.dir, p.rel + "/" + name}
}

func (e *Enforcer) placeInGit(entry *Entry) (p inGit) {
	rel, _ := safefs.Rel(entry.bind.Target, entry.Path)
	dir := entry.bind.Target
	for name := range strings.SplitSeq(rel, "/") {
		p = e.enter(p, dir, name)
		dir = safefs.Join(dir, name)
	}
	return p
}

// checkLinks keeps out of git directories all but directories, and regular files with one name.
func (e *Enforcer) checkLinks(c *Change) error {
	if !e.guardsGit() || c.From != nil && c.From.bind != c.bind {
		return nil
	}
	kind := c.Mode & unix.S_IFMT
	switch {
	case c.Op == Symlink || c.Op == Make && kind != 0 && kind != unix.S_IFREG && kind != unix.S_IFDIR:
		if to := e.placeInGit(&c.Entry); to.dir != "" && !gitdir.IsProbe(to.rel, c.Target) {
			return e.refuseInGit(c.Path)
		}
	case c.Op == Link:
		from, to := e.placeInGit(c.From), e.placeInGit(&c.Entry)
		if to.dir != "" && (c.From.Type != unix.DT_REG || !to.isStore() || !from.isStore()) {
			return e.refuseInGit(c.Path)
		} else if to.dir == "" && from.dir != "" {
			return e.refuseInGit(c.From.Path)
		}
	case c.Op == Rename && c.Flags&unix.RENAME_WHITEOUT != 0 && e.placeInGit(c.From).dir != "":
		return e.refuseInGit(c.From.Path)
	case c.Op == Rename:
		if err := e.checkArrival(c.From, &c.Entry); err != nil || c.Flags&unix.RENAME_EXCHANGE == 0 {
			return err
		}
		return e.checkArrival(&c.Entry, c.From)
	}
	return nil
}

func (e *Enforcer) checkArrival(from, to *Entry) error {
	if from.Type == 0 || from.Type == unix.DT_REG && from.info.Links == 1 {
		return nil
	}
	p := e.placeInGit(to)
	if p.dir == "" {
		return nil
	}
	return e.checkPlain(from.Dir, from.Name, to.Path, p, e.placeInGit(from).isStore())
}

// checkPlain looks at a file, or all of a tree, that is to have the path to, at p.
// Shared says that it comes from a store, and so may have other names in stores.
func (e *Enforcer) checkPlain(dir int, name, to string, p inGit, shared bool) error {
	info, err := safefs.StatEntry(dir, name)
	switch {
	case err != nil:
		return err
	case info.Type == unix.DT_REG && (info.Links == 1 || shared && p.isStore()):
		return nil
	case info.Type != unix.DT_DIR:
		return e.refuseInGit(to)
	}
	fd, err := safefs.Open(dir, name, unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrPermission) {
		return e.refuseInGit(to)
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	entries, err := safefs.ReadDir(fd)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		next := inGit{p.dir, filepath.Join(p.rel, entry.Name)}
		if err := e.checkPlain(fd, entry.Name, safefs.Join(to, entry.Name), next, shared); err != nil {
			return err
		}
	}
	return nil
}

func (e *Enforcer) refuseInGit(path string) error {
	r := e.refuseGit(path, rules.Link)
	r.detail = "a git directory may hold only directories and plain files, since git would write through a link"
	return r
}
