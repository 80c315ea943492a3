package history

import (
	"encoding/hex"
	"io"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// maxRecent is how many old commits are searched for an earlier version of a file.
const maxRecent = 1000

// difference is a protected path at which a new commit differs from a parent.
type difference struct {
	tip     Tip
	made    *commit
	parents []*commit
	name    string
	result  entry
}

// excused says whether a change only carries along what someone else did.
func (c *checker) excused(ch difference) (bool, error) {
	for _, excuse := range []func(difference) (bool, error){c.merged, c.rewritten, c.squashed, c.hostEdited} {
		if ok, err := excuse(ch); ok || err != nil {
			return ok, err
		}
	}
	return false, nil
}

// merged is true of a merge that takes the version of the side that changed
// the path. Taking the other side's would undo that change.
func (c *checker) merged(ch difference) (bool, error) {
	versions := make([]entry, len(ch.parents))
	for i, parent := range ch.parents {
		var err error
		if versions[i], err = c.lookup(parent, ch.name); err != nil {
			return false, err
		}
	}
	taken := slices.Index(versions, ch.result)
	if taken < 0 {
		return false, nil
	}
	for other, version := range versions {
		if version == ch.result {
			continue
		}
		pair := [2]*commit{ch.parents[taken], ch.parents[other]}
		base, known := c.bases[pair]
		if !known {
			var err error
			if base, err = c.mergeBase(pair[0], pair[1]); err != nil {
				return false, err
			}
			c.bases[pair] = base
		}
		original, err := c.lookup(base, ch.name)
		undone := original == ch.result
		if base == nil {
			undone = taken != 0 && version != entry{}
		}
		if err != nil || undone {
			return false, err
		}
	}
	return true, nil
}

// rewritten is true when an amend or a rebase repeats a change that the
// branch had before the run.
func (c *checker) rewritten(ch difference) (bool, error) {
	previous, err := c.previous(string(ch.tip.Ref))
	if err != nil || previous == nil {
		return false, err
	}
	from, err := c.lookup(ch.parents[0], ch.name)
	if err != nil {
		return false, err
	}
	dropped, err := c.exclusive([]*commit{previous}, []*commit{ch.made}, math.MaxInt)
	if err != nil {
		return false, err
	}
	for _, old := range dropped {
		parents, err := c.present(old.parents)
		if err != nil {
			return false, err
		}
		if len(parents) == 0 {
			continue
		}
		if same, err := c.has(old, ch.name, ch.result); err != nil {
			return false, err
		} else if !same {
			continue
		}
		if same, err := c.has(parents[0], ch.name, from); same || err != nil {
			return same, err
		}
	}
	return false, nil
}

// squashed is true when a commit makes the change that merging one of the
// host's branches would, as a squash or a cherry-pick does.
func (c *checker) squashed(ch difference) (bool, error) {
	branches, _, err := c.refStore.hostBranches()
	if err != nil || len(ch.made.parents) != 1 {
		return false, err
	}
	tips, err := c.present(branches.ids("refs/heads/"))
	if err != nil {
		return false, err
	}
	from, err := c.lookup(ch.parents[0], ch.name)
	for _, tip := range tips {
		if same, _ := c.has(tip, ch.name, ch.result); !same || !slices.Contains(c.old, tip) && !c.others[tip] {
			continue
		}
		base, err := c.mergeBase(ch.parents[0], tip)
		if err != nil {
			return false, err
		}
		if same, _ := c.has(base, ch.name, from); same && base != nil { // What cannot be read excuses nothing.
			return true, nil
		}
	}
	return false, err
}

func (o *objects) has(in *commit, name string, want entry) (bool, error) {
	got, err := o.lookup(in, name)
	return err == nil && got == want, err
}

// hostEdited is true when the commit holds what a work tree does, which the
// unit cannot have written. A version that was committed before is no edit:
// it is what a refused checkout left behind.
func (c *checker) hostEdited(ch difference) (bool, error) {
	if len(ch.parents) == 1 && slices.Contains(c.work.repo.had[ch.name], ch.result) {
		return true, nil
	}
	holds := func(dir string) bool { return onDisk(dir, ch.name, ch.made.id) == ch.result }
	if _, outside := c.work.repo.fromWorkspace(ch.name); outside && ch.result == (entry{}) {
		// The host has deleted a file in the rest of a monorepo.
		_, err := os.Lstat(path.Join(c.work.repo.WorkTree(), ch.name))
		return safefs.Gone(err), nil
	}
	if ch.result == (entry{}) || !slices.ContainsFunc(c.work.repo.workTrees(), holds) {
		return false, nil
	}
	if c.recent == nil {
		heads, err := c.present(c.work.before.ids("refs/heads/"))
		if err != nil {
			return false, err
		}
		behind, err := c.exclusive(heads, nil, maxRecent)
		if err != nil {
			return false, err
		}
		c.recent = slices.Concat(heads, behind)
	}
	for _, old := range c.recent {
		if stale, err := c.has(old, ch.name, ch.result); stale || err != nil {
			return false, err
		}
	}
	return true, nil
}

// workTrees returns the repository's own work tree, and its others that lie
// outside the workspace, where someone else may commit during the run.
func (r *Repo) workTrees() []string {
	workspace, common := string(r.Workspace), string(r.CommonDir)
	trees := []string{r.WorkTree()}
	for _, other := range gitdir.WorkTrees(common) {
		if safefs.Within(workspace, other) || safefs.Within(common, other) {
			continue
		}
		if found, err := gitdir.Find(other); err == nil && found.Common == common {
			trees = append(trees, other)
		}
	}
	return trees
}

// onDisk returns the entry that git would make of a file, with an ID like another.
func onDisk(workTree, name, like string) entry {
	dir, err := safefs.OpenDir(workTree)
	if err != nil {
		return entry{}
	}
	defer dir.Close()
	if target, err := dir.Target(name); err == nil {
		return blob(unix.S_IFLNK, like, strings.NewReader(target), int64(len(target)))
	}
	file, err := dir.Read(name)
	if err != nil {
		return entry{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.IsDir() {
		return entry{}
	}
	if info.Mode()&0o100 != 0 {
		return blob(unix.S_IFREG|0o755, like, file, info.Size())
	}
	return blob(unix.S_IFREG|0o644, like, file, info.Size())
}

func blob(mode uint32, like string, content io.Reader, size int64) entry {
	sum := newHash(like, "blob", size)
	if _, err := io.Copy(sum, content); err != nil {
		return entry{}
	}
	return entry{mode, hex.EncodeToString(sum.Sum(nil))}
}
