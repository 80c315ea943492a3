package follow

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/enforce"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// maxWishes bounds the files that one git command may ask to change.
const maxWishes = 20_000

// workTree is a work tree whose protected paths can follow git.
type workTree struct {
	*history.Repo
	// root and gitDir are its paths in the unit.
	root, gitDir string
	// checkout is set while a process of the unit holds the lock on the index.
	checkout *checkout
	// settled holds the paths that have followed, and standing those whose index entries need mending.
	settled  map[string]settled
	standing map[string]standing
}

// checkout is what one git command asks of protected paths. Git removes a file
// and then creates it anew. It is told that both have worked, and writes to
// memory. Nothing is changed until git is done, and the content can be judged.
type checkout struct {
	pid    int
	wishes map[string]*wish
	// replaying says that it is one step of a rebase.
	replaying bool
	// dirs were made so that git could name the files in them.
	dirs []string
}

// wish is what git wants a path to be.
type wish struct {
	name    string
	refusal mounts.Refusal
	process *audit.Process
	// mode is zero if the path is to go. A file's content is in draft, and a link's in target.
	mode, perm uint32
	draft      *os.File
	target     string
	// seen is the file that was there, as the unit sees it.
	seen unix.Stat_t
}

func (x *wish) drop() {
	if x.draft != nil {
		x.draft.Close()
		x.draft = nil
	}
}

// treeOfLock returns the work tree whose index.lock a change takes or gives up.
func (w *Watch) treeOfLock(c enforce.Change) *workTree {
	lock := c.Entry
	if c.Op == enforce.Rename {
		lock = *c.From
	}
	if lock.Name != "index.lock" || c.Op == enforce.Link {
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

func (w *Watch) aroundLock(t *workTree, c enforce.Change, do func() error) error {
	switch {
	case c.Op == enforce.Open && c.Flags&unix.O_EXCL != 0:
		if err := do(); err != nil {
			return err
		}
		w.abandon(t)
		t.checkout = &checkout{pid: c.Caller.PID(), wishes: map[string]*wish{}, replaying: isReplaying(c.Dir)}
		return nil
	case t.checkout == nil || t.checkout.pid != c.Caller.PID():
	case c.Op == enforce.Remove:
		w.settle(t)
	case c.Op == enforce.Rename:
		replaying := t.checkout.replaying
		t.mendIndex(w.ctx, c.From, w.settle(t), process(c.Caller.PID()), replaying)
	}
	return do()
}

// abandon forgets the wishes of a git that was killed.
func (w *Watch) abandon(t *workTree) {
	if t.checkout == nil {
		return
	}
	for _, x := range t.checkout.wishes {
		x.drop()
	}
	if root, err := t.open(); err == nil {
		defer root.Close()
		for _, dir := range slices.Backward(t.checkout.dirs) {
			_ = removeDir(root, dir) // It stays if a file has followed into it.
		}
	}
	t.checkout = nil
}

// Follow takes the changes with which git checks out a protected path, and
// those of programs that only write their hooks again.
func (w *Watch) Follow(c enforce.Change, r mounts.Refusal) (file *os.File, taken bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.judgeRewrites(false)
	caller := process(c.Caller.PID())
	if file, taken, err := w.followHook(c, r, caller); taken {
		return file, true, err
	}
	// Git tries to remove the directories above each file that it removes, its own included.
	if c.Op == enforce.Remove && c.Flags&unix.AT_REMOVEDIR != 0 && r.Kind <= mounts.Protect && hasEntries(c.Dir, c.Name) {
		return nil, true, unix.ENOTEMPTY
	}
	t, name := w.treeOf(c.Host)
	if t == nil || t.checkout == nil || c.Dir < 0 || r.Rule == rules.Pointer || !caller.checksOutFor(t.checkout.pid) {
		return nil, false, nil
	}
	var seen unix.Stat_t
	exists := unix.Fstatat(c.Dir, c.Name, &seen, unix.AT_SYMLINK_NOFOLLOW) == nil
	x := t.checkout.wishes[name]
	vacant := x == nil && !exists || x != nil && x.mode == 0
	switch {
	case r.Kind == mounts.Pin || seen.Mode&unix.S_IFMT == unix.S_IFDIR:
		return nil, false, nil
	case c.Op == enforce.Make && c.Mode&unix.S_IFMT == unix.S_IFDIR && !exists:
		return nil, true, w.makeDir(t, name, permissions(c))
	case c.Op == enforce.Remove && !vacant:
	case vacant && (c.Op == enforce.Symlink || c.Op == enforce.Open && c.Flags&unix.O_EXCL != 0):
	default:
		return nil, false, nil
	}
	if x == nil {
		if len(t.checkout.wishes) == maxWishes {
			return nil, true, unix.ENFILE
		}
		x = &wish{name: name, refusal: r, process: c.Caller.Process(), seen: seen}
		t.checkout.wishes[name] = x
	}
	x.drop()
	switch x.mode = 0; c.Op {
	case enforce.Symlink:
		// Git looks at a link as soon as it has made it.
		x.mode, x.target = unix.S_IFLNK, c.Target
		delete(t.checkout.wishes, name)
		w.grant(t, []*wish{x})
	case enforce.Open:
		if x.draft, file, err = newDraft(); err == nil {
			x.mode, x.perm = fileMode(c.Mode), permissions(c)
		}
	}
	return file, true, err
}

// permissions are those that git would give, but never close the file to its owner or open it to all.
func permissions(c enforce.Change) uint32 {
	perm := uint32(0o664)
	if c.Op == enforce.Make || c.Mode&0o100 != 0 {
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
	w.guards.Note(safefs.Join(t.root, name), audit.ByGit)
	t.checkout.dirs = append(t.checkout.dirs, name)
	return root.At("mkdir", name, func(dir int, base string) error { return unix.Mkdirat(dir, base, perm) })
}

// barred says why the workload keeps a path from following, or returns "".
func (w *Watch) barred(host string, r mounts.Refusal) string {
	p := w.policy
	explicit := func(rule policy.Rule) bool {
		glob := rule.Pattern
		if !path.IsAbs(glob) {
			glob = policy.Literal(p.Workspace) + "/" + glob
		}
		return !rule.Origin.Implicit() && doublestar.MatchUnvalidated(glob+"/**", host)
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
	case p.Follow != policy.FollowAll && !rule.Origin.Implicit() && rule.Origin != rules.Rest:
		return "it is protected by " + rule.Pattern + " (" + rule.Origin.String() + `), which follows git only under "git.follow: all"`
	}
	return ""
}
