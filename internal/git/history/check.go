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
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

const (
	maxEvents = 200
	// refsRule and objectsRule are as path.left events name them.
	refsRule, objectsRule = "git refs", "git objects"
	// maxPaths bounds the changed paths of one commit: a few trees that share
	// their subtrees can name billions.
	maxPaths = 2_000_000
)

var (
	errEnough    = errors.New("enough has been found")
	errFetchHead = errors.New("it named a commit that changes a protected path, and was removed")
)

type checker struct {
	*reader
	work     *Work
	protects func(rel string) bool
	old      []*commit
	// done has those, and all that the leads so far have led to. kept is what the refs reach now.
	done, kept *ancestry
	checked    map[*commit]bool
	reported   map[string]bool
	bases      map[[2]*commit]*commit
	// further names tips that are not among old, and whose history may have changes of others too.
	further []string
	// recent holds the latest commits that are not the unit's, and pasts what they did to each path.
	recent []*commit
	pasts  map[string]*past
	// accepted and refused are for the record.
	accepted []change
	refused  []string
	// made holds commits that the unit wrote, and others those that it is known not to have.
	made    map[string]bool
	others  map[*commit]bool
	asked   bool
	unasked error
	events  []audit.Event
	// hosts returns the branches as the host left them, and the record.
	hosts func() (refValues, *record, error)
}

func (w *Work) newChecker(protects func(rel string) bool) *checker {
	return &checker{
		work: w, protects: protects, pasts: map[string]*past{},
		checked: map[*commit]bool{}, others: map[*commit]bool{}, reported: map[string]bool{}, bases: map[[2]*commit]*commit{},
	}
}

// Check returns a path.committed event for each protected path that the unit's commits change, a path.left
// event for each ref that misleads git or cannot be checked, and a ref.rewritten event for each of
// other people's refs that it has harmed. protects is given paths from the workspace.
func (w *Work) Check(ctx context.Context, protects func(rel string) bool) ([]audit.Event, error) {
	defer w.repo.dropIndex()
	left := w.repo.watch.left(w.repo)
	if w.before == nil && len(left) == 0 {
		return nil, nil
	}
	w.parse()
	c := w.newChecker(protects)
	known := slices.Concat(w.before.ids(""), w.host.ids(""), w.repo.Stashes)
	slices.Sort(known)
	leads := c.findLeads(left, known)
	c.checkSymbolic()
	shadows, endangered := w.shadows(left), w.endangered()
	reported := w.reportedBefore()
	if len(leads)+len(shadows)+len(endangered)+len(reported) == 0 {
		return c.events, nil
	}
	var err error
	if c.reader, err = w.repo.newReader(ctx, w.view.Objects, w.repo.IDSize() == sha256.Size, w.repo.checkPatience()); err != nil {
		// A check that could not run has not passed.
		c.unchecked("what the unit committed", err)
		return c.events, nil
	}
	// Each protected path asks for them.
	var branches refValues
	var rec *record
	c.hosts = func() (_ refValues, _ *record, err error) {
		if rec == nil {
			branches, rec, err = c.refStore.hostBranches()
		}
		return branches, rec, err
	}
	c.checkLeads(leads, known)
	c.checkShadows(shadows)
	if err := c.checkSpread(reported); err != nil {
		c.unchecked("what earlier units committed", err)
	}
	for _, tip := range endangered {
		if err := c.checkRewritten(tip); err != nil && !c.goesOn(string(tip.Ref), err) {
			break
		}
	}
	return c.events, errors.Join(c.remember(), c.Close())
}

// lead is a ref, a log or another file by which git can come to commits that the unit put there.
type lead struct {
	// name is the ref's, or the file's from the common directory.
	name string
	ids  []string
	kind leadKind
	// err is why it cannot be read.
	err error
}

type leadKind int

const (
	byRef leadKind = iota
	byStash
	byLog
	// byFile is for ORIG_HEAD and the like, whose commits git does not keep.
	byFile
)

// findLeads joins the moved refs and what else the unit left, less the commits that are known.
func (c *checker) findLeads(left []lead, known []string) []lead {
	var leads []lead
	for _, tip := range c.work.Moved {
		ref := string(tip.Ref)
		switch {
		case tip.ID == "":
		case tip.ID == unreadable:
			c.unchecked(ref, errors.New("it is not a plain file that names a commit"))
		case strings.HasPrefix(ref, "refs/replace/"):
			c.left(ref, "makes git show one object in place of another; remove it with git replace -d")
		case ref != stashRef:
			leads = append(leads, lead{name: ref, ids: []string{tip.ID}})
		case !c.work.repo.watch.sees() || c.work.repo.watch.stashed[tip.ID]:
			leads = append(leads, lead{name: ref, ids: []string{tip.ID}, kind: byStash})
		}
	}
	leads = append(leads, left...)
	stashes := slices.Sorted(slices.Values(c.work.repo.Stashes))
	for i, l := range leads {
		leads[i].ids = slices.DeleteFunc(slices.Clone(l.ids), func(id string) bool {
			if l.kind == byStash {
				_, existed := slices.BinarySearch(stashes, id)
				return existed || id == c.work.before[stashRef]
			}
			_, existed := slices.BinarySearch(known, id)
			return existed || !IsID(id)
		})
	}
	return slices.DeleteFunc(leads, func(l lead) bool { return len(l.ids) == 0 && l.err == nil })
}

// remember stores what later runs need to know of the unit's commits.
func (c *checker) remember() error {
	if len(c.accepted)+len(c.refused) == 0 {
		return nil
	}
	return c.refStore.edit(func(rec *record) {
		for _, ch := range c.accepted {
			rec.Accepted = newest(rec.Accepted, ch, maxAccepted)
		}
		for _, id := range c.refused {
			rec.Reported, rec.Made = newest(rec.Reported, id, maxMoves), newest(rec.Made, id, maxMade)
		}
	})
}

func (c *checker) checkLeads(leads []lead, known []string) {
	if len(leads) == 0 {
		return
	}
	broken := c.findOld(known)
	for _, l := range leads {
		err := cmp.Or(l.err, broken)
		if err == nil {
			err = c.checkLead(l)
		}
		if errors.Is(err, errEnough) && !slices.ContainsFunc(c.events, isCommitted) {
			c.unchecked(l.name, errors.New("there is too much else to report"))
		}
		if err != nil && !c.goesOn(l.name, err) {
			return
		}
	}
}

// goesOn reports the failure of one ref's check, and says whether the others are worth trying.
func (c *checker) goesOn(ref string, err error) bool {
	if errors.Is(err, errEnough) {
		return false
	}
	c.unchecked(ref, cmp.Or(context.Cause(c.ctx), err))
	return c.ctx.Err() == nil && len(c.events) < maxEvents
}

// findOld gathers the commits that are not the unit's: those that the refs
// reached before the run, and those that the host has added since.
func (c *checker) findOld(known []string) (err error) {
	if c.old, err = c.present(known); err != nil {
		return err
	}
	c.done = c.ancestryOf(c.old)
	c.findMade()
	return c.excuseHost()
}

func (c *checker) checkLead(l lead) error {
	var heads []*commit
	c.preload(l.ids)
	for _, id := range l.ids {
		head, err := c.commit(id)
		if err != nil && (!errors.Is(err, errMissing) || l.kind != byFile) {
			return err
		}
		if head != nil && l.kind == byStash && len(head.parents) > 1 {
			if head, err = c.checkStash(head); err != nil {
				return err
			}
		}
		if head != nil && !c.checked[head] {
			heads = append(heads, head)
		}
	}
	if len(heads) == 0 {
		return nil
	}
	fresh, err := c.done.beyond(heads, math.MaxInt)
	if err != nil {
		return err
	}
	for _, commit := range slices.Backward(fresh) {
		if c.checked[commit] || c.others[commit] {
			continue
		}
		c.checked[commit] = true
		if l.kind == byRef && c.isMade(commit.id) && len(c.work.Made) < maxMade {
			c.work.Made = append(c.work.Made, c.work.repo.deed(commit, l.name))
		}
		// A shallow or partial fetch brings commits whose parents or trees are missing.
		if err := c.checkCommit(l, commit); errors.Is(err, errFetchHead) {
			delete(c.checked, commit) // Another lead may come to it.
			return c.removeFetchHead(l.name)
		} else if err != nil && (!errors.Is(err, errMissing) || !c.fetched(commit)) {
			return err
		}
	}
	c.done.cover(fresh)
	return nil
}

// removeFetchHead takes back the record of a fetch, such as one that only looked at a stranger's branch. The next fetch replaces it anyway.
func (c *checker) removeFetchHead(file string) error {
	if err := c.repo.watch.remove(file); err != nil {
		return err
	}
	return c.record(audit.Event{Kind: audit.PathReverted, Rule: refsRule, Path: path.Join(string(c.repo.CommonDir), file), Detail: errFetchHead.Error()})
}

// guards says whether a path of the work tree is protected.
func (c *checker) guards(name string) bool {
	return Guards(string(c.work.repo.Workspace), path.Join(c.work.repo.WorkTree(), name), c.protects)
}

// Guards says whether a unit's commits must leave a path of the host alone. protects is given paths from the workspace.
func Guards(workspace, host string, protects func(rel string) bool) bool {
	rel, inside := safefs.Rel(workspace, host)
	return !inside || protects(cmp.Or(rel, "."))
}

// eachDifference calls visit for the protected paths, not yet reported, at which a commit differs from another.
func (c *checker) eachDifference(from, to *commit, visit func(name string, result entry) error) error {
	return c.differences("", from.root(), to.root(), bounded(func(name string) error {
		if c.reported[name] || !c.guards(name) {
			return nil
		}
		result, err := c.lookup(to, name)
		if err != nil {
			return err
		}
		return visit(name, result)
	}))
}

// eachChosen calls visit for the protected paths to which a commit gives content that a unit chose.
// A commit that is condemned stays so, even if the host has since built on it.
func (c *checker) eachChosen(ref string, made *commit, condemned bool, visit func(name string, result entry) error) error {
	parents, loose, err := c.baselines(ref, made)
	if err != nil {
		return err
	}
	judge := func(name string, result entry) error {
		if c.others[made] || loose && result == (entry{}) {
			return nil
		}
		if condemned && len(parents) == 1 {
			return visit(name, result)
		}
		if ok, err := c.isHosts(difference{ref, made, parents, name, result}); err != nil || ok || c.fetched(made) {
			return err
		}
		return visit(name, result)
	}
	for _, parent := range parents {
		if err := c.eachDifference(parent, made, judge); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) checkCommit(l lead, made *commit) error {
	return c.eachChosen(l.name, made, false, func(name string, result entry) error {
		if path.Base(l.name) == "FETCH_HEAD" && c.repo.watch.sees() {
			return errFetchHead
		}
		label, kind := c.work.repo.Label(l.name), audit.PathCommitted
		detail := fmt.Sprintf("commit %.12s on %s %s it", made.id, label, verb(result))
		if l.kind == byLog || l.kind == byFile {
			kind, detail = audit.PathLeft, fmt.Sprintf("commit %.12s %s it, and git can still come to that commit by %s", made.id, verb(result), label)
		}
		if c.unasked != nil && !c.isMade(made.id) {
			kind, detail = audit.PathLeft, fmt.Sprintf("%s; it may have been fetched, but %v", detail, c.unasked)
		} else {
			c.refused = append(c.refused, made.id, l.ids[0])
		}
		return c.report(kind, name, detail)
	})
}

func verb(result entry) string {
	if result == (entry{}) {
		return "deletes"
	}
	return "changes"
}

// checkStash reports what applying a stash's entry would do to protected paths, but for
// putting back what the host had there. It returns the commit that the entry was made on.
func (c *checker) checkStash(stash *commit) (*commit, error) {
	parents, _, err := c.baselines(stashRef, stash)
	if err != nil {
		return nil, err
	}
	visit := func(name string, result entry) error {
		if c.hostHad(name, result) || onDisk(c.repo.WorkTree(), name, result) {
			return nil
		} else if c.failed != nil {
			return c.failed
		}
		return c.report(audit.PathCommitted, name, fmt.Sprintf("commit %.12s on %s %s it", stash.id, c.repo.Label(stashRef), verb(result)))
	}
	// An entry holds the work tree, and its further parents the index and the untracked files.
	pairs := [][2]*commit{{parents[0], stash}, {parents[0], parents[1]}}
	for _, untracked := range parents[2:] {
		pairs = append(pairs, [2]*commit{nil, untracked})
	}
	for _, pair := range pairs {
		if err := c.eachDifference(pair[0], pair[1], visit); err != nil {
			return nil, err
		}
	}
	return parents[0], nil
}

// baselines returns what a commit is compared with: its parents, or for a
// first commit what its ref held before. A first commit on a new ref is loose:
// it is compared with the old HEAD, and deletes nothing by lacking a file.
func (c *checker) baselines(ref string, made *commit) (parents []*commit, loose bool, err error) {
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
	previous, err := c.commitOf(c.work.before, ref)
	loose = previous == nil
	if loose && err == nil {
		previous, err = c.commitOf(c.work.before, "HEAD")
	}
	return []*commit{previous}, loose, err
}

func isCommitted(e audit.Event) bool { return e.Kind == audit.PathCommitted }

// unchecked fails the run, and charges the unit with nothing. It is recorded however much else has been.
func (c *checker) unchecked(ref string, why error) {
	r := c.work.repo
	event := audit.Event{
		Kind: audit.PathLeft, Severity: audit.Critical, Path: r.WorkTree(), Rule: audit.RuleUnchecked,
		Detail: fmt.Sprintf("%s cannot be checked: %v", r.Label(ref), why),
	}
	if c.record(event) != nil {
		c.events = c.events[:len(c.events)-1]
		_ = c.record(event) // There is room now.
	}
}

func (c *checker) left(ref, detail string) {
	r := c.work.repo
	_ = c.record(audit.Event{Kind: audit.PathLeft, Severity: audit.Critical, Path: r.WorkTree(), Rule: refsRule, Detail: r.Label(ref) + " " + detail}) // Past the limit, the verdict stands.
}

func (c *checker) report(kind audit.Kind, name, detail string) error {
	c.reported[name] = true
	event := audit.Event{Kind: kind, Severity: audit.Critical, Path: path.Join(c.work.repo.WorkTree(), name), Detail: detail}
	if kind == audit.PathLeft {
		event.Rule = refsRule
	}
	return c.record(event)
}

func (c *checker) record(event audit.Event) error {
	if len(c.events) >= maxEvents {
		return errEnough
	}
	event.Actor, event.Detail = audit.ByUnit, strings.ReplaceAll(event.Detail, "\n", "; ")
	if !c.work.staged && !c.work.repo.watch.sees() {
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
