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

// exclusive returns up to limit commits that from reaches and not does not,
// newest first. Dates only order the walk: a false one can make an old commit
// look new, and never the reverse.
func (o *objects) exclusive(from, not []*commit, limit int) ([]*commit, error) {
	var queue newestFirst
	var found []*commit
	excluded, seen, waiting := map[*commit]bool{}, map[*commit]bool{}, map[*commit]bool{}
	add := func(commits []*commit, exclude bool) {
		for _, c := range commits {
			if excluded[c] || seen[c] && !exclude {
				continue
			}
			seen[c], excluded[c], waiting[c] = true, exclude, true
			if exclude {
				delete(waiting, c)
			}
			heap.Push(&queue, c)
		}
	}
	add(not, true)
	add(from, false)
	// Excluded commits as new as the oldest find may still reach it.
	oldest := int64(math.MaxInt64)
	for len(queue) > 0 && len(found) < limit && (len(waiting) > 0 || queue[0].time >= oldest) {
		c := heap.Pop(&queue).(*commit)
		if waiting[c] {
			delete(waiting, c)
			found, oldest = append(found, c), min(oldest, c.time)
		}
		parents, err := o.present(c.parents)
		if err != nil {
			return nil, err
		}
		add(parents, excluded[c])
	}
	return slices.DeleteFunc(found, func(c *commit) bool { return excluded[c] }), nil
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
