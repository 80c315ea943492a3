package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/safefs"
)

// Outgoing is the commits that a push would send. It must be closed.
type Outgoing struct {
	checker *checker
	// fresh holds them, oldest first.
	fresh []*commit
	// known holds commits that the remote has, and tips names more.
	known []*commit
	tips  []string
	// reported holds those for which a unit's run has failed.
	reported []string
}

// Push names the commits that Tip reaches and Known do not.
type Push struct {
	Workspace, WorkTree string
	// Start is the repository as it was at the start, or nil for one that came later, in which the host vouches for nothing.
	Start *Repo
	// Objects is a directory of the repository's objects apart from Start's, if any.
	Objects string
	// Dir is a repository that has the commits, and that no unit can change.
	Dir   string
	Tip   string
	Known []string
	// Tips are the remote's branches, which need not have been fetched.
	Tips []string
}

// Change is what a commit does to a protected path.
type Change struct {
	// Name is the path in the work tree.
	Commit, Name string
	Deletes      bool
	// Reported says that an earlier unit made the commit, and failed for it.
	Reported bool
}

// Outgoing may be called while the unit runs. protects is given paths from the workspace.
func (s Site) Outgoing(ctx context.Context, p Push, protects func(rel string) bool) (*Outgoing, error) {
	r := p.Start
	tree, err := filepath.Rel(p.Workspace, p.WorkTree)
	if err != nil {
		return nil, err
	}
	// The copy is ours alone, whatever the host renames meanwhile.
	repo := &Repo{Workspace: safefs.Name(p.Workspace), Tree: safefs.Name(tree), GitDir: safefs.Name(p.Dir), CommonDir: safefs.Name(p.Dir), site: s}
	if r != nil {
		repo.GitDir, repo.CommonDir, repo.Alternates, repo.Index = r.GitDir, r.CommonDir, r.Alternates, r.Index
		repo.Files, repo.Reftable, repo.Stashes, repo.watch, repo.had = r.Files, r.Reftable, r.Stashes, r.watch, r.hadSoFar()
	}
	c := (&Work{repo: repo, before: repo.refsAtStart()}).newChecker(protects)
	if c.reader, err = repo.newReader(ctx, p.Objects, len(p.Tip) == 2*sha256.Size, patience); err != nil {
		return nil, err
	}
	o := &Outgoing{checker: c}
	branches, rec := refValues{}, &record{Born: true}
	if r != nil {
		branches, rec, err = c.refStore.hostBranches()
	}
	if err == nil {
		err = cmp.Or(c.include(path.Join(p.Dir, "objects")), c.restart())
	}
	if err == nil {
		err = o.sort(p, branches, rec)
	}
	if err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}

func (r *Repo) hadSoFar() map[string][]entry {
	r.hadMu.Lock()
	defer r.hadMu.Unlock()
	return maps.Clone(r.had)
}

// Close ends git.
func (o *Outgoing) Close() error { return o.checker.Close() }

// sort finds the commits, and tells other people's from those that a unit may have made.
func (o *Outgoing) sort(p Push, branches refValues, rec *record) error {
	c := o.checker
	// A unit of any run can have moved a branch, so those count only as the host left them.
	fetched := maps.Clone(c.work.before)
	delete(fetched, "HEAD")
	tip, errTip := c.present([]string{p.Tip})
	known, errKnown := c.present(p.Known)
	hosts, errHosts := c.present(branches.ids("refs/heads/"))
	others, errOthers := c.present(slices.Concat(fetched.ids("refs/remotes/"), fetched.ids("refs/tags/")))
	if err := cmp.Or(errTip, errKnown, errHosts, errOthers); err != nil {
		return err
	}
	if len(tip) == 0 {
		return fmt.Errorf("commit %.12s %w", p.Tip, errMissing)
	}
	fresh, errFresh := c.exclusive(tip, known, math.MaxInt)
	notHosts, errHosts := c.exclusive(tip, slices.Concat(known, hosts), math.MaxInt)
	notOthers, errOthers := c.exclusive(tip, slices.Concat(known, hosts, others), math.MaxInt)
	if err := cmp.Or(errFresh, errHosts, errOthers); err != nil {
		return err
	}
	slices.Reverse(fresh)
	o.fresh, o.known, o.tips, o.reported = fresh, known, p.Tips, rec.Reported
	c.old, c.made = slices.Concat(known, hosts, others), map[string]bool{}
	c.further = slices.Concat(c.work.before.ids(""), c.repo.Stashes, p.Tips)
	if c.repo.watch.sees() {
		c.made = c.repo.watch.madeSoFar()
	}
	for _, id := range rec.Reported {
		c.made[id] = true
	}
	for _, commit := range fresh {
		c.others[commit] = !c.made[commit.id]
	}
	units := map[string]bool{}
	for _, id := range rec.Made {
		units[id] = true
	}
	for _, commit := range notHosts {
		if units[commit.id] {
			c.others[commit], c.made[commit.id] = false, true
		}
	}
	for _, commit := range notOthers {
		c.others[commit] = false
	}
	c.hosts = func() (refValues, *record, error) {
		// A commit that is being judged is no precedent for itself.
		judged := *rec
		judged.Made = slices.Clone(rec.Made)
		for _, commit := range fresh {
			if !c.others[commit] {
				judged.Made = append(judged.Made, commit.id)
			}
		}
		return branches, &judged, nil
	}
	return nil
}

// IsOthers says whether one of the commits is known not to be a unit's.
func (o *Outgoing) IsOthers(id string) bool { return o.checker.others[o.checker.commits[id]] }

// FirstChange returns the oldest change to a protected path that a unit chose, as Work.Check judges that, or nil.
func (o *Outgoing) FirstChange() (first *Change, err error) {
	c := o.checker
	for _, made := range o.fresh {
		if c.others[made] {
			continue
		}
		reported := slices.Contains(o.reported, made.id)
		err := c.eachChosen("", made, reported, func(name string, result entry) error {
			first = &Change{made.id, name, result == entry{}, reported}
			return errEnough
		})
		if first != nil {
			return first, nil
		} else if err != nil && (!errors.Is(err, errMissing) || !c.fetched(made)) {
			return nil, err
		}
	}
	return nil, nil
}
