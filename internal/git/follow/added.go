package follow

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/draft"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
)

// In a worktree that the unit adds, a guarded file may hold only what is the user's: what one of their own
// work trees has there, or a commit that they vouch for. So it does not matter which program writes it.

// addedTrees is what the judging of such files keeps. That happens when a draft is closed, and without Watch.mu.
type addedTrees struct {
	mu sync.Mutex
	// repos are by work tree of the user's.
	repos map[string]*history.Repo
}

// addedFile is a guarded file that the unit wants to make in a worktree of its own.
type addedFile struct {
	// top is the worktree on the host, and name the path from there.
	top, name string
	refusal   mounts.Refusal
	// users are the user's work trees of the same repository, or else all of them.
	users []string
}

// followAdded takes the making of a guarded file in a worktree that the unit has added.
func (w *Watch) followAdded(c *fileop.Change, r mounts.Refusal, drafts *draft.Queue) (fd int, taken bool, err error) {
	name, added := safefs.Rel(r.Tree, c.Path)
	if r.Tree == "" || !added || c.Type != 0 || c.Op != fileop.Symlink && c.Op != fileop.Open {
		return -1, false, nil
	}
	f := addedFile{top: strings.TrimSuffix(c.Host, "/"+name), name: name, refusal: r}
	repo, _ := gitdir.Find(f.top) // It may lead nowhere yet.
	// Its .git can be made to lead to any repository, so hooks are judged also while it leads to one of the unit's.
	known := slices.ContainsFunc(w.trees, func(t *workTree) bool { return string(t.CommonDir) == repo.Common })
	for _, t := range w.trees {
		if !known || string(t.CommonDir) == repo.Common {
			f.users = append(f.users, t.root)
		}
	}
	if len(f.users) == 0 || !command.ChecksOut(c.Caller.Argv()) && len(w.originals(f)) == 0 {
		return -1, false, nil
	}
	if c.Op == fileop.Symlink {
		taken = w.leadsToGuard(r.Tree, name, c.Target) && w.installAdded(f, history.Content{Mode: unix.S_IFLNK, Data: []byte(c.Target)}, 0) == nil
		return -1, taken, nil
	}
	mode, umask, writer := fileMode(c.Mode), c.Caller.Umask(), process(c.Caller.PID())
	dropped := blocked(c, r)
	fd, err = drafts.Open(nil, c.Flags, func(d *draft.Draft) {
		data, err := d.Content(maxContent)
		if err == nil {
			err = w.installAdded(f, history.Content{Mode: mode, Data: data}, umask)
		}
		if err == nil && r.Kind == mounts.Hide {
			w.unit.Copied(dropped.Path)
		}
		if err != nil {
			dropped.Detail = err.Error()
			w.unit.Record(dropped)
			writer.tell([]string{fmt.Sprintf("supervisor: %s is protected and was not made: %s", text.Line(name), text.Line(dropped.Detail))})
		}
	})
	return fd, true, err
}

// originals returns what the user's work trees hold at the file's path, where the unit cannot write it.
func (w *Watch) originals(f addedFile) (all []history.Content) {
	for _, top := range f.users {
		// Comparing would tell the unit what a hidden file holds.
		if r, guarded := w.unit.Plan().At(safefs.Join(top, f.name)).Refusal(); !guarded || r.Kind != mounts.Protect {
			continue
		}
		root, err := safefs.OpenDir(top)
		if err != nil {
			continue
		}
		if content, _, err := read(root, f.name); err == nil && content.Mode != 0 {
			all = append(all, content)
		}
		root.Close()
	}
	return all
}

// leadsToGuard says whether a link in a worktree leads to something that the unit cannot write.
func (w *Watch) leadsToGuard(top, name, target string) bool {
	plan := w.unit.Plan()
	at, rel := plan.At(top).AsTop(mounts.Checkout), path.Join(path.Dir(name), target)
	switch {
	case strings.Contains(strings.TrimLeft(target, "./"), ".."):
		return false
	case path.IsAbs(target):
		at = plan.At(path.Clean(target))
	case strings.HasPrefix(rel, "../"):
		at = plan.At(path.Join(top, rel))
	default:
		for part := range strings.SplitSeq(rel, "/") {
			at = at.Step(part)
		}
	}
	r, guarded := at.Refusal()
	host, _ := at.Host()
	return host == "" || guarded && r.Kind != mounts.Pin
}

func (w *Watch) installAdded(f addedFile, want history.Content, umask uint32) error {
	originals := w.originals(f)
	same := slices.IndexFunc(originals, func(c history.Content) bool {
		return c.Mode&unix.S_IFMT == want.Mode&unix.S_IFMT && bytes.Equal(c.Data, want.Data)
	})
	// Git has its own idea of the mode, and other programs set it afterwards.
	if same < 0 || originals[same].Mode != want.Mode {
		if err := w.vouchAdded(f, want); err != nil && same < 0 {
			return err
		} else if err != nil {
			want = originals[same]
		}
	}
	root, err := safefs.OpenDir(f.top)
	if err != nil {
		return err
	}
	defer root.Close()
	return w.replace(root, f.name, unix.Stat_t{}, want, (want.Mode&0o777|0o020)&^(umask&0o077))
}

func (w *Watch) vouchAdded(f addedFile, want history.Content) (err error) {
	a := &w.added
	a.mu.Lock()
	defer a.mu.Unlock()
	repo := a.repos[f.users[0]]
	if repo == nil {
		if repo, err = w.site.Open(f.users[0], "."); err != nil || repo == nil {
			return errors.Join(errors.New("the repository cannot be read"), err)
		}
		a.repos = map[string]*history.Repo{f.users[0]: repo}
	}
	voucher, err := repo.Voucher(w.ctx)
	if err != nil {
		return fmt.Errorf("the commits cannot be read: %w", err)
	}
	defer voucher.Close()
	// A worktree may show an old release. But a hook that the user has since changed must not run again.
	if _, ok := voucher.VouchHere(f.name, want); ok || f.refusal.Rule != rules.Hooks && voucher.Formerly(f.name, want) {
		return nil
	}
	_, err = voucher.Vouch(f.name, want)
	return err
}
