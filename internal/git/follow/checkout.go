package follow

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/draft"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// maxUpdates bounds the files that one git command may ask to change.
const maxUpdates = 20_000

// workTree is a work tree whose protected paths can follow git.
type workTree struct {
	*history.Repo
	// root and gitDir are its paths in the unit.
	root, gitDir string
	// checkout is set while a process of the unit holds the lock on the index.
	checkout *checkout
	// followed holds the paths that have followed.
	followed map[string]followed
	// jj is the same work tree with jj's checkout, which can overlap one of git's.
	jj *workTree
}

func newWorkTree(repo *history.Repo) *workTree {
	return &workTree{Repo: repo, root: repo.WorkTree(), gitDir: string(repo.GitDir), followed: map[string]followed{}}
}

// checkout is what one git command asks of protected paths. Git removes a file
// and then creates it anew. It is told that both have worked, and writes to
// memory. Nothing is changed until git is done, and the content can be judged.
type checkout struct {
	pid        int
	subcommand string
	updates    map[string]*update
	// replaying says that it is one step of a rebase.
	replaying bool
	byJJ      bool
	// dirs were made so that git could name the files in them.
	dirs []string
}

// update is what git wants a path to be.
type update struct {
	name    string
	refusal mounts.Refusal
	process *audit.Process
	// mode is zero if the path is to go. A file's content is in draft, and a link's in target.
	mode, perm uint32
	draft      *draft.Draft
	target     string
}

func (x *update) drop() {
	if x.draft != nil {
		x.draft.Close()
		x.draft = nil
	}
}

// treeOfLock returns the work tree whose index.lock a change takes or gives up.
func (w *Watch) treeOfLock(c *fileop.Change) *workTree {
	lock := c.Entry
	if c.Op == fileop.Rename {
		lock = *c.From
	}
	if lock.Name != "index.lock" || c.Op == fileop.Link {
		return nil
	}
	for _, t := range w.trees {
		// Renamed to anything but an index, the lock could become a ref.
		if lock.Host == t.gitDir+"/index.lock" && path.Dir(c.Host) == t.gitDir && strings.Contains(c.Name, "index") {
			return t
		}
	}
	return nil
}

func (w *Watch) aroundLock(t *workTree, c *fileop.Change, do func() error) error {
	switch {
	case c.Op == fileop.Open && c.Flags&unix.O_EXCL != 0:
		if err := do(); err != nil {
			return err
		}
		w.abandon(t)
		t.checkout = &checkout{pid: c.Caller.PID(), subcommand: command.Of(c.Caller.Argv()), updates: map[string]*update{}, replaying: w.isReplaying(c)}
		return nil
	case t.checkout == nil || t.checkout.pid != c.Caller.PID():
	case c.Op == fileop.Remove || c.Op == fileop.Rename:
		w.settle(t)
	}
	return do()
}

// isReplaying says whether a rebase or a run of cherry-picks is under way beside an index's lock.
func (w *Watch) isReplaying(lock *fileop.Change) bool {
	return slices.ContainsFunc([]string{"rebase-merge", "rebase-apply", "sequencer"}, func(name string) bool {
		return fileop.HasEntries(w.unit.Files, &fileop.Entry{Dir: lock.Dir, Name: name, File: -1})
	})
}

// abandon forgets the updates of a git that was killed.
func (w *Watch) abandon(t *workTree) {
	if t.checkout == nil {
		return
	}
	for _, x := range t.checkout.updates {
		x.drop()
	}
	if root, err := t.open(); err == nil {
		defer root.Close()
		for _, dir := range slices.Backward(t.checkout.dirs) {
			_ = w.removeDir(root, dir) // It stays if a file has followed into it.
		}
	}
	t.checkout = nil
}

// Follow is offered each change that is about to be refused. It takes those with which git
// checks out a protected path, and those of programs that only write their hooks again.
// The result is then the caller's, with fd as the descriptor that an Open gets.
func (w *Watch) Follow(c *fileop.Change, r mounts.Refusal, drafts *draft.Queue) (fd int, taken bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if fd, taken, err := w.followHook(c, r, drafts); taken {
		return fd, true, err
	}
	if fd, taken, err := w.followAdded(c, r, drafts); taken {
		return fd, true, err
	}
	// To git in the unit, the work trees that it cannot see look abandoned.
	if argv := c.Caller.Argv; r.Rule == rules.Worktree && c.Op == fileop.Remove && command.Of(argv()) == "worktree" && slices.Contains(argv(), "prune") {
		return -1, true, nil
	}
	// Git tries to remove the directories above each file that it removes, its own included.
	if c.RemovesDir() && r.Kind <= mounts.Protect && fileop.HasEntries(w.unit.Files, &c.Entry) {
		return -1, true, unix.ENOTEMPTY
	}
	t, name := w.treeOf(c.Host)
	if t == nil || c.Dir < 0 || r.Rule == rules.Pointer {
		return -1, false, nil
	}
	if t = w.checkoutBy(t, c.Caller); t == nil {
		return -1, false, nil
	}
	var seen unix.Stat_t
	exists := unix.Fstatat(c.Dir, c.Name, &seen, unix.AT_SYMLINK_NOFOLLOW) == nil
	x := t.checkout.updates[name]
	vacant := x == nil && !exists || x != nil && x.mode == 0
	switch {
	case r.Kind == mounts.Pin || seen.Mode&unix.S_IFMT == unix.S_IFDIR:
		return -1, false, nil
	case c.MakesDir() && !exists:
		return -1, true, w.makeDir(t, name, permissions(c))
	case c.Op == fileop.Remove && !vacant:
	case vacant && (c.Op == fileop.Symlink || c.Op == fileop.Open && c.Flags&unix.O_EXCL != 0):
	default:
		return -1, false, nil
	}
	if x == nil {
		if len(t.checkout.updates) == maxUpdates {
			return -1, true, unix.ENFILE
		}
		x = &update{name: name, refusal: r, process: c.Caller.Process()}
		t.checkout.updates[name] = x
	}
	x.drop()
	x.mode = 0
	switch c.Op {
	case fileop.Symlink:
		// Git looks at a link as soon as it has made it.
		x.mode, x.target = unix.S_IFLNK, c.Target
		delete(t.checkout.updates, name)
		w.apply(t, []*update{x})
	case fileop.Open:
		if x.draft, fd, err = draft.New(nil, c.Flags); err == nil {
			x.mode, x.perm = fileMode(c.Mode), permissions(c)
		}
		if t.checkout.byJJ {
			w.jjFile.Store(&jjFile{t.checkout.pid, x})
		}
		return fd, true, err
	}
	return -1, true, nil
}

// permissions are those that git would give, but never close the file to its owner or open it to all.
func permissions(c *fileop.Change) uint32 {
	perm := uint32(0o664)
	if c.Op == fileop.Make || c.Mode&0o100 != 0 {
		perm = 0o775
	}
	return perm &^ (c.Caller.Umask() & 0o077)
}

// fileMode is what a git tree keeps of a regular file's mode.
func fileMode(mode uint32) uint32 {
	if mode&0o100 != 0 {
		return unix.S_IFREG | 0o755
	}
	return unix.S_IFREG | 0o644
}

// treeOf returns the innermost work tree that holds a host path, and the path's name in it.
func (w *Watch) treeOf(host string) (found *workTree, name string) {
	for _, t := range w.trees {
		if rel, ok := safefs.Rel(t.root, host); ok && rel != "" && (found == nil || len(t.root) > len(found.root)) {
			found, name = t, rel
		}
	}
	if found == nil || safefs.Within(found.gitDir, host) || slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git") {
		return nil, ""
	}
	return found, name
}

func (w *Watch) makeDir(t *workTree, name string, perm uint32) error {
	w.relocate(t)
	root, err := t.open()
	if err != nil {
		return err
	}
	defer root.Close()
	w.unit.Note(safefs.Join(t.root, name))
	t.checkout.dirs = append(t.checkout.dirs, name)
	return w.change(fileop.Change{Op: fileop.Make, Mode: unix.S_IFDIR}, root, name, func() error { return root.Mkdir(name, perm) })
}

// barred says why the workload keeps a path from following, or returns "".
func (w *Watch) barred(host string, r mounts.Refusal) string {
	p := w.policy
	explicit := func(rule policy.Rule) bool {
		spelled := rule.Pattern
		if !path.IsAbs(spelled) {
			spelled = glob.Literal(p.Workspace) + "/" + spelled
		}
		return !rule.Origin.Implicit() && doublestar.MatchUnvalidated(spelled+"/**", host)
	}
	rule := r.Rule
	if i := slices.IndexFunc(p.Protect, explicit); i >= 0 {
		rule = p.Protect[i]
	}
	switch {
	case r.Kind != mounts.Protect:
		return "it is hidden from the unit"
	case r.ReadOnly && r.Rule.Origin != rules.Rest:
		return "it is in a read-only mount"
	case p.Follow == policy.FollowNone:
		return `the workload sets "git.follow: none"`
	case p.Follow != policy.FollowAll && rule.Origin.Managed():
		return "the managed policy protects it (" + rule.Origin.String() + ")"
	case p.Follow != policy.FollowAll && !rule.Origin.Implicit() && rule.Origin != rules.Rest:
		return "it is protected by " + rule.Pattern + " (" + rule.Origin.String() + `), which follows git only under "git.follow: all"`
	}
	return ""
}
