package commits

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
)

const (
	patience  = 2 * time.Minute
	maxEvents = 200
	// maxPaths bounds the changed paths of one check: a few trees that share
	// their subtrees can name billions.
	maxPaths = 2_000_000
)

var errEnough = errors.New("enough has been found")

type checker struct {
	*objects
	work     *Work
	protects func(rel string) bool
	old      []*commit
	checked  map[*commit]bool
	reported map[string]bool
	bases    map[[2]*commit]*commit
	recent   []*commit
	paths    int
	events   []audit.Event
}

// Check returns a path.committed event for each protected path that the new
// commits change, and for each ref that cannot be checked.
func (w *Work) Check(protects func(rel string) bool) ([]audit.Event, error) {
	c := &checker{work: w, protects: protects, checked: map[*commit]bool{}, reported: map[string]bool{}, bases: map[[2]*commit]*commit{}}
	known := slices.Concat(w.before.ids(""), w.host.ids(""), w.repo.Stashes)
	slices.Sort(known)
	var tips []Tip
	for _, tip := range w.Moved {
		_, existed := slices.BinarySearch(known, tip.ID)
		switch {
		case tip.ID == unreadable:
			c.unchecked(tip, errors.New("it is not a plain file that names a commit"))
		case tip.ID != "" && strings.HasPrefix(string(tip.Ref), "refs/replace/"):
			c.unchecked(tip, errors.New("it makes git show one object in place of another"))
		case tip.ID != "" && !existed:
			tips = append(tips, tip)
		}
	}
	if len(tips) == 0 {
		return c.events, nil
	}
	scratch, err := w.repo.newScratch(w.view.Objects, isSHA256(tips))
	if err != nil {
		return c.events, err
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), patience, fmt.Errorf("the check took over %v", patience))
	defer cancel()
	if c.objects, err = scratch.openObjects(ctx); err == nil {
		c.checkTips(tips, known)
		c.close()
	}
	return c.events, errors.Join(err, scratch.remove())
}

func isSHA256(tips []Tip) bool { return len(tips[0].ID) == 64 }

func (c *checker) checkTips(tips []Tip, known []string) {
	broken := c.findOld(known)
	for _, tip := range tips {
		err := broken
		if err == nil {
			err = c.checkTip(tip)
		}
		if errors.Is(err, errEnough) {
			return
		} else if err != nil {
			c.unchecked(tip, err)
		}
	}
}

// findOld gathers the commits from before the run: those that the refs
// reached, and those fetched since that carry an earlier date.
func (c *checker) findOld(known []string) (err error) {
	if c.old, err = c.present(known); err != nil {
		return err
	}
	ids, own := c.work.fetched()
	tips, err := c.present(ids)
	if err != nil {
		return err
	}
	fetched, err := c.exclusive(tips, c.old, math.MaxInt)
	for _, commit := range fetched {
		c.checked[commit] = commit.time <= c.work.repo.Time.Unix() && !own[commit.id]
	}
	return err
}

func (c *checker) checkTip(tip Tip) error {
	head, err := c.commit(tip.ID)
	if err != nil || head == nil || c.checked[head] {
		return err
	}
	fresh, err := c.exclusive([]*commit{head}, c.old, math.MaxInt)
	if err != nil {
		return err
	}
	for _, commit := range slices.Backward(fresh) {
		if !c.checked[commit] {
			c.checked[commit] = true
			if err := c.checkCommit(tip, commit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *checker) checkCommit(tip Tip, made *commit) error {
	parents, loose, err := c.baselines(tip, made)
	if err != nil {
		return err
	}
	visit := func(name string) error {
		if c.paths++; c.paths > maxPaths {
			return fmt.Errorf("its commits change over %d paths", maxPaths)
		}
		rel := path.Join(string(c.work.repo.Tree), name)
		if c.reported[rel] || !c.protects(rel) {
			return nil
		}
		result, err := c.lookup(made, name)
		if err != nil || loose && result == (entry{}) {
			return err
		}
		if excused, err := c.excused(change{tip, made, parents, name, result}); err != nil || excused {
			return err
		}
		c.reported[rel] = true
		verb := "changes"
		if result == (entry{}) {
			verb = "deletes"
		}
		return c.report(rel, fmt.Sprintf("commit %.12s on %s %s it", made.id, c.work.repo.Label(string(tip.Ref)), verb))
	}
	for _, parent := range parents {
		if err := c.differences("", parent.root(), made.root(), visit); err != nil {
			return err
		}
	}
	return nil
}

// baselines returns what a commit is compared with: its parents, or for a
// first commit what its ref held before. A first commit on a new ref is loose:
// it is compared with the old HEAD, and deletes nothing by lacking a file.
func (c *checker) baselines(tip Tip, made *commit) (parents []*commit, loose bool, err error) {
	for _, id := range made.parents {
		parent, err := c.commit(id)
		if err != nil {
			return nil, false, err
		}
		parents = append(parents, parent)
	}
	if len(parents) > 0 {
		if slices.Contains(parents, nil) {
			return nil, false, fmt.Errorf("commit %.12s is malformed", made.id)
		}
		return parents, false, nil
	}
	previous, err := c.previous(string(tip.Ref))
	if loose = previous == nil; loose && err == nil {
		previous, err = c.previous("HEAD")
	}
	return []*commit{previous}, loose, err
}

// previous returns the commit of a ref before the run, or nil.
func (c *checker) previous(ref string) (*commit, error) {
	id := c.work.before.resolve(ref)
	if !isID(id) {
		return nil, nil
	}
	commits, err := c.present([]string{id})
	if len(commits) == 0 {
		return nil, err
	}
	return commits[0], err
}

func (c *checker) unchecked(tip Tip, why error) {
	detail := fmt.Sprintf("%s cannot be checked: %v", c.work.repo.Label(string(tip.Ref)), why)
	_ = c.report(string(c.work.repo.Tree), strings.ReplaceAll(detail, "\n", "; ")) // past the limit, the verdict stands
}

func (c *checker) report(rel, detail string) error {
	if len(c.events) == maxEvents {
		return errEnough
	}
	c.events = append(c.events, audit.Event{
		Kind: audit.PathCommitted, Severity: audit.Critical, Path: path.Join(string(c.work.repo.Workspace), rel), Detail: detail,
	})
	return nil
}
