package history

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// difference is a protected path at which a new commit differs from a parent.
type difference struct {
	ref     string
	made    *commit
	parents []*commit
	name    string
	result  entry
}

// isHosts says whether a commit only carries along what someone else did to a path.
func (c *checker) isHosts(d difference) (ok bool, err error) {
	versions := make([]entry, len(d.parents))
	for i, parent := range d.parents {
		if versions[i], err = c.lookup(parent, d.name); err != nil {
			return false, err
		}
	}
	// A merge that keeps one side's version has dropped the other's, whoever else had it.
	isNew := !slices.Contains(versions, d.result)
	switch {
	case len(versions) > 1 && c.isMerge(d, versions):
		ok = true
	case isNew && c.isEdit(d):
		ok = true
		if c.repo.watch.sees() {
			c.accepted = newest(c.accepted, newChange(d.name, versions[0], d.result), maxAccepted)
		}
	case len(versions) == 1:
		ok = c.isReplay(d, versions[0])
	}
	// What could not be read is no evidence against the unit.
	return ok, cmp.Or(c.failed, context.Cause(c.ctx))
}

// isReplay says whether the result comes of repeating or reverting what others did.
func (c *checker) isReplay(d difference, ours entry) bool {
	backward := d.made.reverts || c.repo.watch.sees() && c.repo.watch.reverted.Load()
	pastOf := func(name string) *past { return c.pastOf(d.ref, name) }
	return c.replays(pastOf(d.name), ours, d.result, backward) || c.replaysAcrossRename(pastOf, c.guards, d.parents[0], d.name, d.result, backward)
}

// isMerge says whether the result is what git makes of the parents' versions, with no conflict.
func (c *checker) isMerge(d difference, versions []entry) bool {
	merges := c.anyMerge(d.name, func(options []string) bool {
		merged, clean := versions[0], true
		for i := 1; i < len(versions) && clean; i++ {
			base := c.baseOf(d.parents[0], d.parents[i])
			if base == nil && (merged != entry{} || d.result == entry{}) {
				continue // An unrelated history need not bring its own files.
			}
			original, err := c.lookup(base, d.name)
			if err != nil {
				return false
			}
			merged, clean = c.merge(original, merged, versions[i], options)
		}
		return clean && merged == d.result
	})
	base := c.baseOf(d.parents[0], d.parents[1])
	return merges || len(versions) == 2 && base != nil && c.mergesAcrossRename(threeWay{base, d.parents[0], d.parents[1]}, d.name, d.result, c.guards)
}

func (c *checker) baseOf(a, b *commit) *commit {
	pair := [2]*commit{a, b}
	base, known := c.bases[pair]
	if !known {
		var err error
		base, err = c.mergeBase(a, b)
		c.bases[pair], c.failed = base, cmp.Or(c.failed, err)
	}
	return base
}

// isEdit says whether the result is a change that the host had made and not committed.
// A version that a checkout brought, or left behind, is none.
func (c *checker) isEdit(d difference) bool {
	start, _ := c.commitOf(c.work.before, "HEAD") // One that cannot be read has nothing.
	if unchanged, _ := c.has(start, d.name, d.result); !unchanged && c.hostHad(d.name, d.result) {
		return true
	}
	if d.result == (entry{}) {
		// The host has deleted a file in the rest of a monorepo.
		_, outside := c.repo.fromWorkspace(d.name)
		return outside && onDisk(c.repo.WorkTree(), d.name, d.result)
	}
	holds := func(workTree string) bool { return onDisk(workTree, d.name, d.result) }
	return slices.ContainsFunc(c.repo.workTrees(), holds) && !c.pastOf(d.ref, d.name).has(d.result)
}

func (c *checker) hostHad(name string, version entry) bool {
	return slices.Contains(c.repo.hadAt(name), version) || c.wasStaged(name, version)
}

// pastOf returns what others than the unit have done to a path.
func (c *checker) pastOf(ref, name string) *past {
	if p := c.pasts[name]; p != nil {
		return p
	}
	branches, rec, err := c.hosts()
	if err != nil {
		c.failed = cmp.Or(c.failed, err)
		return &past{}
	}
	// A rebase repeats what its branch had, whoever put it there.
	ids := branches.ids("refs/heads/")
	if id := c.work.before.resolve(strings.TrimPrefix(ref, "logs/")); IsID(id) {
		ids = append(ids, id)
	}
	tips, _ := c.present(ids) // A failure stays in c.failed.
	if c.recent == nil {
		further, _ := c.present(c.further) // A failure stays in c.failed.
		roots := slices.Concat(c.old, further)
		for commit, isOthers := range c.others {
			if isOthers {
				roots = append(roots, commit)
			}
		}
		c.recent = c.behind(roots)
	}
	// Where nobody saw who moved a branch, the unit's own may be among the host's.
	old := c.ancestryOf(c.old) // Until it is walked, it has only those.
	tips = slices.DeleteFunc(tips, func(tip *commit) bool { return !c.others[tip] && !old.has[tip] })
	c.pasts[name] = c.readPast(name, c.recent, tips, rec)
	return c.pasts[name]
}
