package follow

import (
	"path"

	"agent-supervisor/internal/fileop"
)

// Jujutsu checks files out as git does, and they are judged in the same way. But it holds no lock on the
// index meanwhile. So its checkout begins with its first change to a guarded path, and ends when it records the tree.

// jjTreeState is that record, from the top of the work tree.
const jjTreeState = ".jj/working_copy/tree_state"

// jjFile is the guarded file that jj has made last. Its mode follows by path, where there may be nothing yet.
type jjFile struct {
	pid    int
	update *update
}

func isJJ(caller fileop.Caller) bool {
	argv := caller.Argv()
	return len(argv) > 0 && path.Base(argv[0]) == "jj"
}

// checkoutBy returns the work tree with the checkout that the caller takes part in, or nil.
func (w *Watch) checkoutBy(t *workTree, caller fileop.Caller) *workTree {
	if t.checkout != nil && checksOutFor(caller, t.checkout.pid) {
		return t
	}
	if !isJJ(caller) {
		return nil
	}
	if t.jj == nil {
		t.jj = &workTree{Repo: t.Repo, root: t.root, gitDir: t.gitDir, followed: t.followed}
	}
	if t.jj.checkout == nil || t.jj.checkout.pid != caller.PID() {
		w.abandon(t.jj)
		t.jj.checkout = &checkout{pid: caller.PID(), byJJ: true, updates: map[string]*update{}}
	}
	return t.jj
}

// AwaitsMode says whether a thread's next chmod may be for SetMode. It takes no lock.
func (w *Watch) AwaitsMode(pid int) bool {
	f := w.jjFile.Load()
	return f != nil && f.pid == pid
}

// SetMode takes the chmod of the file that jj has just written to memory, if that has the name.
func (w *Watch) SetMode(caller fileop.Caller, name string, mode uint32) (taken bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := w.jjFile.Swap(nil)
	if f == nil || f.pid != caller.PID() || f.update.draft == nil || path.Base(f.update.name) != name {
		return false
	}
	f.update.mode, f.update.perm = fileMode(mode), permissions(&fileop.Change{Op: fileop.Open, Mode: mode, Caller: caller})
	return true
}

// Before is told of each permitted change to the host's files. When jj records its tree, it makes the changes that jj has asked for.
func (w *Watch) Before(c *fileop.Change) {
	if c.Op != fileop.Rename || c.Name != path.Base(jjTreeState) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	t, name := w.treeOf(c.Host)
	if name == jjTreeState && t.jj != nil && t.jj.checkout != nil && t.jj.checkout.pid == c.Caller.PID() {
		w.settle(t.jj)
	}
}
