package history

import (
	"container/heap"
	"context"
	"errors"
	"math"
	"slices"
)

// newestFirst is a heap of commits.
type newestFirst []*commit

func (q newestFirst) Len() int           { return len(q) }
func (q newestFirst) Less(i, j int) bool { return q[i].time > q[j].time }
func (q newestFirst) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *newestFirst) Push(c any)        { *q = append(*q, c.(*commit)) }

func (q *newestFirst) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// present returns the commits among ids. Shallow clones and garbage
// collection leave IDs that name nothing.
func (o *objects) present(ids []string) ([]*commit, error) {
	var commits []*commit
	o.preload(ids)
	for _, id := range ids {
		c, err := o.commit(id)
		if err != nil && !errors.Is(err, errMissing) {
			return nil, err
		}
		if c != nil {
			commits = append(commits, c)
		}
	}
	return commits, context.Cause(o.ctx)
}

// commitOf returns the commit that a ref leads to, or nil.
func (o *objects) commitOf(refs refValues, ref string) (*commit, error) {
	id := refs.resolve(ref)
	if !IsID(id) {
		return nil, nil
	}
	commits, err := o.present([]string{id})
	if len(commits) == 0 {
		return nil, err
	}
	return commits[0], err
}

// ancestry is some commits and all that they reach. It is walked only as far back as it
// is asked about, and only once, so many questions take no longer than one long one.
type ancestry struct {
	objects *objects
	has     map[*commit]bool
	// unwalked holds those whose parents have not been added.
	unwalked newestFirst
}

func (o *objects) ancestryOf(tips []*commit) *ancestry {
	a := &ancestry{objects: o, has: make(map[*commit]bool, len(tips))}
	a.add(tips)
	return a
}

// ancestryOfIDs leaves out the commits that are missing.
func (o *objects) ancestryOfIDs(ids []string) (*ancestry, error) {
	tips, err := o.present(ids)
	return o.ancestryOf(tips), err
}

func (a *ancestry) add(tips []*commit) {
	for _, c := range tips {
		if !a.has[c] {
			a.has[c] = true
			heap.Push(&a.unwalked, c)
		}
	}
}

// cover adds an answer of beyond, which needs no further walk.
func (a *ancestry) cover(commits []*commit) {
	for _, c := range commits {
		a.has[c] = true
	}
}

// walkTo goes back until it has come to a commit, or to older ones.
func (a *ancestry) walkTo(c *commit) error {
	for !a.has[c] && len(a.unwalked) > 0 && a.unwalked[0].time >= c.time {
		parents, err := a.objects.present(a.unwalked[0].parents)
		if err != nil {
			return err
		}
		heap.Pop(&a.unwalked)
		a.add(parents)
	}
	return nil
}

// beyond returns up to limit commits that from reaches and the ancestry lacks, newest
// first. Dates only order the walk: a false one can make an old commit look new, and never the reverse.
func (a *ancestry) beyond(from []*commit, limit int) (found []*commit, err error) {
	other := a.objects.ancestryOf(from)
	for len(other.unwalked) > 0 && len(found) < limit {
		c := heap.Pop(&other.unwalked).(*commit)
		if err := a.walkTo(c); err != nil {
			return nil, err
		}
		if a.has[c] {
			continue
		}
		parents, err := a.objects.present(c.parents)
		if err != nil {
			return nil, err
		}
		found = append(found, c)
		other.add(parents)
	}
	// A commit with a false date may have been passed before the walk came to it.
	for _, c := range found {
		if err := a.walkTo(c); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(found, func(c *commit) bool { return a.has[c] }), nil
}

// exclusive is one question to an ancestry.
func (o *objects) exclusive(from, not []*commit, limit int) ([]*commit, error) {
	return o.ancestryOf(not).beyond(from, limit)
}

// mergeBase returns the newest common ancestor of a and b, or nil.
func (o *objects) mergeBase(a, b *commit) (*commit, error) {
	onlyA, err := o.exclusive([]*commit{a}, []*commit{b}, math.MaxInt)
	if err != nil || len(onlyA) == 0 {
		return a, err
	}
	inside := map[string]bool{}
	for _, c := range onlyA {
		inside[c.id] = true
	}
	var shared []string
	for _, c := range onlyA {
		shared = append(shared, slices.DeleteFunc(slices.Clone(c.parents), func(id string) bool { return inside[id] })...)
	}
	bases, err := o.present(shared)
	if err != nil || len(bases) == 0 {
		return nil, err
	}
	// A base that another one reaches is not the newest, whatever its date.
	var older []string
	for _, base := range bases {
		older = append(older, base.parents...)
	}
	not, err := o.present(older)
	if err != nil {
		return nil, err
	}
	if bases, err = o.exclusive(bases, not, math.MaxInt); err != nil || len(bases) == 0 {
		return nil, err
	}
	return bases[0], nil
}
