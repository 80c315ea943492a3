// Package history reads repositories that a unit can write. It knows which
// commits the host vouches for, and finds those with which a unit changed a
// protected path, as it can without writing the file.
//
// Everything in a git directory is the unit's. Refs are read from their files.
// Objects are read by a git that sees only a scratch directory, so no hook,
// config, graft, replacement or commit graph of the repository counts, and
// each object is checked against its ID.
package history

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

const (
	maxEvents = 200
	// maxPaths bounds the changed paths of one check: a few trees that share
	// their subtrees can name billions.
	maxPaths = 2_000_000
)

var errEnough = errors.New("enough has been found")

type checker struct {
	*reader
	work     *Work
	protects func(rel string) bool
	old      []*commit
	checked  map[*commit]bool
	reported map[string]bool
	bases    map[[2]*commit]*commit
	recent   []*commit
	// made holds commits that the unit wrote, and others those that it is known not to have.
	made    map[string]bool
	others  map[*commit]bool
	asked   bool
	unasked error
	paths   int
	events  []audit.Event
}

// Check returns a path.committed event for each protected path that the unit's
// commits change and for each ref that cannot be checked, and a ref.rewritten
// event for each of other people's refs that it has harmed. protects is given
// paths from the workspace.
func (w *Work) Check(ctx context.Context, protects func(rel string) bool) ([]audit.Event, error) {
	c := &checker{
		work: w, protects: protects,
		checked: map[*commit]bool{}, others: map[*commit]bool{}, reported: map[string]bool{}, bases: map[[2]*commit]*commit{},
	}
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
	endangered := w.endangered()
	if len(tips)+len(endangered) == 0 {
		return c.events, nil
	}
	var err error
	if c.reader, err = w.repo.newReader(ctx, w.view.Objects, isSHA256(append(tips, Tip{ID: slices.Max(append(known, ""))}))); err != nil {
		// A check that could not run has not passed.
		for _, tip := range slices.Concat(tips, endangered) {
			c.unchecked(tip, err)
		}
		return c.events, nil
	}
	c.checkTips(tips, known)
	for _, tip := range endangered {
		if err := c.checkRewritten(tip); err != nil {
			c.unchecked(tip, err)
		}
	}
	return c.events, c.Close()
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

// findOld gathers the commits that are not the unit's: those that the refs
// reached before the run, and those that the host has added since.
func (c *checker) findOld(known []string) (err error) {
	if c.old, err = c.present(known); err != nil {
		return err
	}
	c.findMade()
	return c.excuseHost()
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
		if !c.checked[commit] && !c.others[commit] {
			c.checked[commit] = true
			if c.isMade(commit.id) && len(c.work.Made) < maxMade {
				// A commit's time is rounded down.
				c.work.Made = append(c.work.Made, audit.Activity{
					Kind: audit.DidCommit, Commit: commit.id, Ref: c.work.repo.Label(string(tip.Ref)), Detail: commit.subject, Time: time.Unix(commit.time+1, 0),
				})
			}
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
		c.paths++
		if c.paths > maxPaths {
			return fmt.Errorf("its commits change over %d paths", maxPaths)
		}
		rel, outside := c.work.repo.fromWorkspace(name)
		if c.reported[rel] || c.others[made] || !outside && !c.protects(rel) {
			return nil
		}
		result, err := c.lookup(made, name)
		if err != nil || loose && result == (entry{}) {
			return err
		}
		if excused, err := c.excused(difference{tip, made, parents, name, result}); err != nil || excused || c.fetched(made) {
			return err
		}
		c.reported[rel] = true
		verb := "changes"
		if result == (entry{}) {
			verb = "deletes"
		}
		detail := fmt.Sprintf("commit %.12s on %s %s it", made.id, c.work.repo.Label(string(tip.Ref)), verb)
		if c.unasked != nil && !c.isMade(made.id) {
			detail += fmt.Sprintf("; it may have been fetched, but %v", c.unasked)
		}
		return c.report(rel, detail)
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
	loose = previous == nil
	if loose && err == nil {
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
	_ = c.report(string(c.work.repo.Tree), detail) // past the limit, the verdict stands
}

func (c *checker) report(rel, detail string) error {
	return c.record(audit.Event{
		Kind: audit.PathCommitted, Severity: audit.Critical, Path: path.Join(string(c.work.repo.Workspace), rel),
		Detail: strings.ReplaceAll(detail, "\n", "; "),
	})
}

func (c *checker) record(event audit.Event) error {
	if len(c.events) == maxEvents {
		return errEnough
	}
	event.Actor = audit.ByUnit
	if !c.work.staged && (c.work.repo.watch == nil || c.work.repo.watch.whole) {
		event.Actor = audit.ByUnknown
	}
	c.events = append(c.events, event)
	return nil
}

// fromWorkspace places a path of the work tree, which may reach above the workspace.
func (r *Repo) fromWorkspace(name string) (rel string, outside bool) {
	rel, _ = filepath.Rel(string(r.Workspace), path.Join(r.WorkTree(), name)) // both are absolute
	return rel, !filepath.IsLocal(rel)
}

// Check compares the repository with how it was, and returns the unit's work
// and the events of [Work.Check]. Call it when the unit is dead.
func (r *Repo) Check(ctx context.Context, protects func(rel string) bool) (work *Work, events []audit.Event, err error) {
	work = &Work{}
	err = r.onHost(func(view View) error {
		work = r.Compare(view)
		events, err = work.Check(ctx, protects)
		return err
	})
	if safefs.Gone(err) && work.Moved == nil {
		return work, nil, nil // The repository is gone, and its commits with it.
	}
	return work, events, err
}
