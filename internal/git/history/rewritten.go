package history

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// endangered returns the moved branches and tags that were not the unit's to
// work on: all that were there before, but for those that it checked out.
func (w *Work) endangered() []Tip {
	if w.staged {
		return nil
	}
	own := map[string]bool{}
	for _, refs := range []refValues{w.before, w.after} {
		target, _ := symbolic(refs["HEAD"])
		own[target] = true
	}
	t := w.repo.watch
	if !t.sees() {
		log := optional(w.view.GitDir, "logs/HEAD")
		for _, entry := range parseLog("", log[min(w.repo.logSize, int64(len(log))):]) {
			if words := strings.Fields(entry.message); len(words) > 2 && words[len(words)-2] == "to" {
				own["refs/heads/"+strings.TrimPrefix(words[len(words)-1], "refs/heads/")] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(w.Moved), func(tip Tip) bool {
		ref := string(tip.Ref)
		if !strings.HasPrefix(ref, "refs/heads/") && !strings.HasPrefix(ref, "refs/tags/") || !IsID(w.before[ref]) || t != nil && t.byHost[ref] {
			return true
		}
		if other := w.otherWorkTrees()[ref]; other != "" {
			// The unit cannot write that worktree's log.
			log := parseLog("", optional(w.view.CommonDir, path.Join(path.Dir(other), "logs/HEAD")))
			return !t.sees() && len(log) > 0 && log[len(log)-1].id == tip.ID
		}
		return own[ref] || t != nil && t.checkedOut[ref]
	})
}

// otherWorkTrees holds, by branch, the HEAD file of each work tree out of the unit's reach that has one checked out.
func (w *Work) otherWorkTrees() map[string]string {
	if w.others != nil {
		return w.others
	}
	w.others = map[string]string{}
	for head, workTree := range gitdir.WorkTrees(string(w.repo.CommonDir)) {
		if head == w.repo.head() || safefs.Within(string(w.repo.Workspace), workTree) {
			continue
		}
		if ref, ok := symbolic(looseValue(optional(w.view.CommonDir, head))); ok {
			w.others[ref] = head
		}
	}
	return w.others
}

// checkRewritten reports a ref that has lost commits, or was moved under another worktree.
func (c *checker) checkRewritten(tip Tip) error {
	w, ref := c.work, string(tip.Ref)
	old := w.before[ref]
	if t := w.repo.watch; t != nil {
		if hosts, moved := t.fromHost[ref]; moved {
			old = hosts
		}
	}
	if !IsID(old) || old == tip.ID {
		return nil
	}
	what := "was moved off its commits"
	if !IsID(tip.ID) {
		what = "was deleted"
	}
	if w.otherWorkTrees()[ref] != "" {
		what = strings.TrimSuffix(what, " off its commits") + " while another worktree has it checked out"
	} else if strings.HasPrefix(ref, "refs/heads/") {
		if lost, err := c.loses(old, tip.ID); err != nil || !lost {
			return err
		}
	}
	undo := text.Command([]string{"git", "-C", w.repo.WorkTree(), "update-ref", ref, old})
	return c.record(audit.Event{
		Kind: audit.RefRewritten, Path: w.repo.WorkTree(), Ref: w.repo.Label(ref), Commit: old, Detail: fmt.Sprintf("%s; to undo: %s", what, undo),
	})
}

// loses says whether a branch's old commit is out of reach of its new one.
func (c *checker) loses(old, now string) (bool, error) {
	from, err := c.present([]string{old})
	if err != nil || len(from) == 0 {
		return true, err
	}
	keepers, err := c.keepers(now)
	if err != nil {
		return true, err
	}
	lost, err := keepers.beyond(from, math.MaxInt)
	return len(lost) > 0, err
}

// keepers is the ancestry of a branch's new commit. For a deleted branch it is that
// of all refs, since deleting one that is merged, or renaming one, loses nothing.
func (c *checker) keepers(now string) (*ancestry, error) {
	if IsID(now) {
		return c.ancestryOfIDs([]string{now})
	}
	if c.kept == nil {
		refs := c.work.after
		kept, err := c.ancestryOfIDs(slices.Concat(refs.ids("refs/heads/"), refs.ids("refs/remotes/"), refs.ids("refs/tags/")))
		if err != nil {
			return nil, err
		}
		c.kept = kept
	}
	return c.kept, nil
}
