package history

import "slices"

// Git's merges follow a file that one side has renamed and the other has changed. So must we, to repeat them.

// threeWay is a merge of commits. A cherry-pick is one whose base is the parent of theirs.
type threeWay struct{ base, ours, theirs *commit }

// versionAt is nothing if it cannot be read, and that merges with nothing.
func (o *objects) versionAt(c *commit, name string) entry {
	version, _ := o.lookup(c, name)
	return version
}

// mergesRenamed says whether a merge gives a result at a path, to or from which one side has renamed another.
func (r *reader) mergesRenamed(m threeWay, name, other string, result entry) bool {
	from, to := other, name
	if result == (entry{}) {
		from, to = name, other
	}
	lacks := func(c *commit, name string) bool { return r.versionAt(c, name) == entry{} }
	merges := func(renamer, editor *commit) bool {
		original, edited, moved := r.versionAt(m.base, from), r.versionAt(editor, from), r.versionAt(renamer, to)
		if !original.isFile() || !edited.isFile() || !moved.isFile() || !lacks(renamer, from) || !lacks(m.base, to) || !lacks(editor, to) {
			return false
		}
		if result != (entry{}) {
			return r.gives(name, original, edited, moved, result)
		}
		_, clean := r.merge(original, edited, moved, nil)
		return clean
	}
	return merges(m.ours, m.theirs) || merges(m.theirs, m.ours)
}

// otherNames lists the paths that may be a file's name before or after a rename between two commits.
func (o *objects) otherNames(from, to *commit, name string, isHosts func(name string) bool) (names []string) {
	had, has := o.versionAt(from, name) != entry{}, o.versionAt(to, name) != entry{}
	if had == has || from == nil {
		return nil
	}
	if has {
		from, to = to, from
	}
	// A failure stays in o.failed.
	_ = o.differences("", from.root(), to.root(), func(other string) error {
		if o.versionAt(from, other) == (entry{}) && isHosts(other) {
			names = append(names, other)
		}
		if len(names) == maxSquashed {
			return errEnough
		}
		return nil
	})
	return names
}

// mergesAcrossRename is mergesRenamed for any other name that isHosts accepts.
func (r *reader) mergesAcrossRename(m threeWay, name string, result entry, isHosts func(name string) bool) bool {
	others := slices.Concat(r.otherNames(m.base, m.ours, name, isHosts), r.otherNames(m.base, m.theirs, name, isHosts))
	return slices.ContainsFunc(others, func(other string) bool { return r.mergesRenamed(m, name, other, result) })
}

// replaysAcrossRename is replays for a file that the host has had under several names, which isHosts must accept.
func (r *reader) replaysAcrossRename(pastOf func(name string) *past, isHosts func(name string) bool, onto *commit, name string, result entry, backward bool) bool {
	names := []string{name}
	var merges []threeWay
	for i := 0; i < min(len(names), maxSquashed); i++ {
		for _, e := range pastOf(names[i]).edits {
			merges = append(merges, threeWay{e.parent, onto, e.commit})
			if backward {
				merges = append(merges, threeWay{e.commit, onto, e.parent})
			}
			names = append(names, r.otherNames(e.parent, e.commit, names[i], func(other string) bool { return !slices.Contains(names, other) && isHosts(other) })...)
		}
	}
	return slices.ContainsFunc(names[1:], func(other string) bool {
		return slices.ContainsFunc(merges, func(m threeWay) bool { return r.mergesRenamed(m, name, other, result) })
	})
}

// renamed says whether merging one of the host's branches gives a version, where git follows a rename to it.
func (v *Voucher) renamed(name string, result entry, head *commit) bool {
	const maxTried = 16
	if head == nil || !slices.Contains(commitsOf(v.local), head) {
		return false
	}
	return slices.ContainsFunc(latest(commitsOf(v.local), maxTried), func(tip *commit) bool {
		base, _ := v.mergeBase(head, tip) // A failure stays in v.failed.
		return base != nil && v.mergesAcrossRename(threeWay{base, head, tip}, name, result, func(string) bool { return true })
	})
}
