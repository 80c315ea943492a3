package history

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
)

// searched is where git looks for a ref by its short name, in order. See gitrevisions(7).
var searched = []string{"", "refs/", "refs/tags/", "refs/heads/", "refs/remotes/"}

// shadow is a ref of the unit's that git finds first, when it is given the short name of someone else's.
type shadow struct{ ref, short, hidden string }

// shadows looks among the unit's new refs, and the other files in which it has named commits.
func (w *Work) shadows(left []lead) (found []shadow) {
	if w.staged {
		return nil // Its refs arrive under a name of their own.
	}
	var names []string
	for _, tip := range w.Moved {
		if ref := string(tip.Ref); tip.ID != "" && w.before[ref] == "" {
			names = append(names, ref)
		}
	}
	for _, l := range left {
		if l.kind == byFile {
			names = append(names, l.name)
		}
	}
	for _, ref := range names {
		_, name := splitWorktree(ref)
		for i, place := range searched {
			short, ok := strings.CutPrefix(name, place)
			for _, later := range searched[i+1:] {
				if hidden := later + short; ok && w.after[hidden] != "" && (w.before[hidden] != "" || !w.movedByUnit(hidden)) {
					found = append(found, shadow{ref, short, hidden})
				}
			}
		}
	}
	return found
}

func (c *checker) checkShadows(shadows []shadow) {
	for _, s := range shadows {
		if strings.HasPrefix(s.ref, "refs/tags/") && strings.HasPrefix(s.hidden, "refs/heads/") {
			// A release often has a branch and a tag of one name.
			tag, errTag := c.commitOf(c.work.after, s.ref)
			branch, errBranch := c.commitOf(c.work.after, s.hidden)
			if err := errors.Join(errTag, errBranch); err == nil && tag != nil && tag == branch {
				continue
			}
		}
		c.left(s.ref, fmt.Sprintf("is what git now takes %s for, in place of %s; remove it", s.short, s.hidden))
	}
}

// reportedBefore returns the commits that earlier runs were reported for, if this one has moved a ref.
func (w *Work) reportedBefore() (ids []string) {
	if len(w.Moved) == 0 || w.staged {
		return nil
	}
	_ = w.repo.withRefStore(func(b *refStore) error { // Without a record, none is known.
		return b.edit(func(rec *record) { ids = rec.Reported })
	})
	return ids
}

// checkSpread reports the refs that the unit has moved onto such a commit, which the host has not taken for its own.
func (c *checker) checkSpread(reported []string) error {
	commits, err := c.present(reported)
	if err != nil || len(commits) == 0 {
		return err
	}
	branches, _, err := c.hosts()
	if err != nil {
		return err
	}
	hosts, err := c.ancestryOfIDs(branches.ids("refs/heads/"))
	if err != nil {
		return err
	}
	if _, err := hosts.beyond(commits, math.MaxInt); err != nil {
		return err
	}
	commits = slices.DeleteFunc(commits, func(c *commit) bool { return hosts.has[c] })
	if len(commits) == 0 {
		return nil
	}
	for _, tip := range c.work.Moved {
		ref, before := string(tip.Ref), c.work.before
		if !IsID(tip.ID) || !IsID(before[ref]) || ref == stashRef || ref == "HEAD" {
			continue
		}
		had := []string{before[ref]}
		// A push brings a tracking branch to where the branch was.
		if parts := strings.SplitN(ref, "/", 4); len(parts) == 4 && parts[1] == "remotes" && IsID(before["refs/heads/"+parts[3]]) {
			had = append(had, before["refs/heads/"+parts[3]])
		}
		from, errFrom := c.present([]string{tip.ID})
		not, errNot := c.present(had)
		gained, err := c.exclusive(from, not, math.MaxInt)
		if err := errors.Join(errFrom, errNot, err); err != nil {
			return err
		}
		if i := slices.IndexFunc(gained, func(c *commit) bool { return slices.Contains(commits, c) }); i >= 0 {
			c.left(ref, fmt.Sprintf("now has commit %.12s, with which an earlier unit changed a protected path", gained[i].id))
		}
	}
	return nil
}

// checkSymbolic reports the symbolic refs by which a commit or a fetch would move another ref than it seems to.
func (c *checker) checkSymbolic() {
	w := c.work
	for _, ref := range slices.Sorted(maps.Keys(w.after)) {
		target, ok := symbolic(w.after[ref])
		if !ok || w.staged || w.after[ref] == w.before[ref] || !w.movedByUnit(ref) {
			continue
		}
		isAlias := strings.HasPrefix(ref, "refs/heads/") && w.before[ref] == ""
		isDefault := strings.HasPrefix(ref, "refs/remotes/") && path.Base(ref) == "HEAD" && strings.HasPrefix(target, path.Dir(ref)+"/")
		if !isDefault && (!strings.HasPrefix(target, "refs/heads/") || ref != "HEAD" && !isAlias) {
			c.left(ref, fmt.Sprintf("now stands for %s; see git symbolic-ref", target))
		}
	}
}
