package loss

import (
	"slices"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/history"
)

const (
	// maxCommits bounds a walk for lost commits.
	maxCommits = 100_000
	// maxTwins bounds the commits among which a reworked one is looked for, and maxPast those in which a version is.
	maxTwins, maxPast = 2000, 100
	// maxPaths bounds the files by which a stash or a branch is judged.
	maxPaths = 200
	// maxLostTips is how many refs may lose commits before those of further ones are counted without a search for their changes.
	maxLostTips = 20
	// stashUntracked is the parent of a stash that holds its untracked files.
	stashUntracked = 2
	stashRef       = "refs/stash"
)

// change is what some commits did to one path. A blob is "" where there is no file.
type change struct{ name, from, to string }

// search looks for changes in what a repository still has.
type search struct {
	*Judge
	repo  *repository
	store *history.Store
	tops  []string
	// keepers are the present tips, in order, and kept is what they reach.
	keepers []string
	kept    func() history.Ancestry
	// recent returns the newest commits that the repository has gained, and twins has those by their authors.
	recent func() []history.Commit
	twins  func() map[string][]history.Commit
	// applied and amended are what the unit's commands suggest.
	applied, amended bool
	// lostTips counts those that have lost commits.
	lostTips int
}

// newSearch returns nil if it fails. What many refs or stashes ask of a search is found only once.
func (j *Judge) newSearch(r *repository) *search {
	store, err := j.store(r)
	if err != nil {
		j.fail(err)
		return nil
	}
	s := &search{Judge: j, repo: r, store: store, tops: j.workTrees(r), keepers: tips(r.now(), ""), applied: j.appliedStash()}
	s.amended = slices.ContainsFunc(j.o.Ran, func(argv []string) bool { return slices.Contains(argv, "--amend") })
	s.kept = sync.OnceValue(func() history.Ancestry {
		kept, err := store.Ancestry(s.keepers)
		j.fail(err)
		return kept
	})
	s.recent = sync.OnceValue(func() []history.Commit {
		old := tips(r.before(), "")
		if moved := without(s.keepers, old); len(moved) > 0 {
			return s.exclusive(moved, old, maxTwins)
		}
		return nil
	})
	s.twins = sync.OnceValue(func() map[string][]history.Commit {
		byAuthor := map[string][]history.Commit{}
		// Commits that were there before may share a second with others by chance.
		for _, c := range s.recent() {
			byAuthor[c.Author] = append(byAuthor[c.Author], c)
		}
		return byAuthor
	})
	return s
}

// dropped returns up to limit commits of an old tip that no present one reaches.
func (s *search) dropped(tip string, limit int) []history.Commit {
	if _, isKeeper := slices.BinarySearch(s.keepers, tip); isKeeper {
		return nil
	}
	commits, err := s.kept().Beyond([]string{tip}, limit)
	s.fail(err)
	return commits
}

func (j *Judge) judgeStashes(r *repository) {
	gone := without(r.before().Stashes, r.now().Stashes)
	if len(gone) == 0 {
		return
	}
	s := j.newSearch(r)
	for _, id := range gone {
		if j.err != nil {
			return
		}
		if s.stashLost(id) && j.err == nil {
			argv := j.commandFor(r.common, "logs/"+stashRef, stashRef, tableList, "packed-refs")
			j.report.add(loss{rule: audit.LostStash, command: argv, path: r.common, ref: stashRef, count: 1})
		}
	}
}

func (s *search) stashLost(id string) bool {
	parents := s.parents(s.repo, id)
	if len(parents) == 0 {
		return true
	}
	if len(s.dropped(id, maxPast)) == 0 {
		return false
	}
	changes := map[string]change{}
	ok := s.collect(changes, parents[0], id, id)
	if len(parents) > stashUntracked {
		ok = s.collect(changes, "", parents[stashUntracked], parents[stashUntracked]) && ok
	}
	recent := func() []history.Commit { return s.recent()[:min(len(s.recent()), maxPast)] }
	for _, c := range changes {
		ok = ok && (s.survives(c, recent) || s.applied && s.differs(c))
	}
	return !ok
}

// appliedStash says whether the unit's commands suggest that it used the stashes that it removed.
func (j *Judge) appliedStash() bool {
	verbs := map[string]bool{}
	for _, argv := range j.o.Ran {
		if command.Of(argv) != "stash" {
			continue
		}
		verb := "push"
		if i := slices.IndexFunc(argv, func(word string) bool { return slices.Contains(stashVerbs, word) }); i >= 0 {
			verb = argv[i]
		}
		verbs[verb] = true
	}
	// A unit that stashes and pops its own work has not used the stash that it drops besides.
	return (verbs["pop"] || verbs["apply"] || verbs["branch"]) && !verbs["clear"] && (!verbs["push"] || !verbs["drop"])
}

var stashVerbs = []string{"push", "pop", "apply", "branch", "drop", "clear", "list", "show"}

func (j *Judge) judgeCommits(r *repository) {
	before, now := r.before(), r.now()
	var s *search
	// Branches come first, so that commits are told by a branch's name if they have one.
	var names []string
	for ref, id := range before.Refs {
		if id != now.Refs[ref] {
			names = append(names, ref)
		}
	}
	slices.Sort(names)
	for _, prefix := range []string{"refs/heads/", "refs/tags/", "HEAD", "worktrees/"} {
		for _, ref := range names {
			if !strings.HasPrefix(ref, prefix) {
				continue
			}
			if s == nil {
				s = j.newSearch(r)
			}
			if j.err != nil {
				return
			}
			if count := s.lostCommits(before.Refs[ref]); count > 0 && j.err == nil {
				argv := j.commandFor(r.common, ref, "logs/"+ref, tableList, "packed-refs")
				j.report.add(loss{rule: audit.LostCommits, command: argv, path: r.common, ref: ref, count: count})
			}
		}
	}
}

// lostCommits counts the commits of an old tip that are neither reached nor reworked, and not yet counted.
func (s *search) lostCommits(tip string) int {
	dropped := s.dropped(tip, maxCommits)
	if len(dropped) == 0 {
		return 0
	}
	lost := slices.DeleteFunc(slices.Clone(dropped), func(c history.Commit) bool {
		// A rebase keeps the author's time and the subject, and an amend keeps that time and the parents.
		reworked := slices.ContainsFunc(s.twins()[c.Author], func(twin history.Commit) bool {
			return twin.Subject == c.Subject || s.amended && slices.Equal(twin.Parents, c.Parents)
		})
		return reworked || len(c.Parents) > 1
	})
	// The files of a whole history do not make up for it.
	whole := len(lost) > 1 && slices.ContainsFunc(lost, func(c history.Commit) bool { return len(c.Parents) == 0 })
	others := sync.OnceValue(func() []history.Commit { return s.exclusive(s.keepers, []string{tip}, maxPast) })
	survive := !whole && s.lostTips < maxLostTips && s.changesSurvive(lost, tip, others)
	// Tips that share these commits need not go through them again.
	if !survive || len(dropped) > maxPast {
		s.kept().Cover(dropped)
	}
	if survive {
		return 0
	}
	s.lostTips++
	return len(lost)
}

func (s *search) changesSurvive(lost []history.Commit, tip string, others func() []history.Commit) bool {
	changes := map[string]change{}
	for _, c := range slices.Backward(lost) {
		var base string
		if len(c.Parents) > 0 {
			base = c.Parents[0]
			// Where a shallow clone ends, a commit was fetched and not made.
			if found, err := s.store.Commits(base); err == nil && len(found) == 0 {
				continue
			}
		}
		if !s.collect(changes, base, c.ID, tip) {
			return false
		}
	}
	for _, c := range changes {
		if !s.survives(c, others) {
			return false
		}
	}
	return true
}

func (s *search) exclusive(from, not []string, limit int) []history.Commit {
	commits, err := s.store.Exclusive(from, not, limit)
	s.fail(err)
	return commits
}

// collect adds the paths that a commit changed from its base, with the content that they had in the end, at tip.
func (s *search) collect(changes map[string]change, base, commit, tip string) (ok bool) {
	if len(changes) >= maxPaths {
		return true
	}
	names, err := s.store.Changed(base, commit, maxPaths)
	for _, name := range names {
		if _, known := changes[name]; !known {
			changes[name] = change{name, s.lookup(s.repo, base, name), s.lookup(s.repo, tip, name)}
		}
	}
	if !history.IsMissing(err) {
		s.fail(err)
	}
	return err == nil
}

// survives says whether a work tree or a present tip carries a change, or one of some other commits has its result.
func (s *search) survives(c change, others func() []history.Commit) bool {
	if c.from == c.to || s.gained(s.repo).blobs[parseBlob(c.to)] {
		return true
	}
	carriedBy := func(text string) bool {
		from, _ := s.text(c.from)
		to, ok := s.text(c.to)
		return ok && carries(text, from, to)
	}
	for _, top := range s.tops {
		f := s.onDisk(top + "/" + c.name)
		if s.fileIs(f, c.to) {
			return true
		}
		if f.Open != nil {
			if data, ok := readText(f.Open); ok && carriedBy(string(data)) {
				return true
			}
		}
	}
	tried := map[string]bool{c.from: true}
	for _, commit := range s.places(s.repo) {
		id := s.lookup(s.repo, commit, c.name)
		// A commit may lack a file because it never had it.
		if id == "" || tried[id] {
			continue
		}
		tried[id] = true
		if text, ok := s.text(id); id == c.to || ok && carriedBy(text) {
			return true
		}
	}
	return c.to != "" && slices.ContainsFunc(others(), func(other history.Commit) bool { return s.lookup(s.repo, other.ID, c.name) == c.to })
}

// text returns the content of a blob that is small enough to compare by lines.
func (s *search) text(id string) (string, bool) {
	if id == "" {
		return "", false
	}
	text, ok := s.store.Blob(id)
	return text, ok && len(text) <= maxText
}

func (s *search) fileIs(f File, id string) bool {
	if f.Open == nil {
		return id == ""
	}
	return hashOf(f.Open, f.Size, s.repo.idSize).is(parseBlob(id))
}

// differs says whether a work tree or a new commit has something else at a path than a change began with.
func (s *search) differs(c change) bool {
	return s.gained(s.repo).paths[c.name] ||
		slices.ContainsFunc(s.tops, func(top string) bool { return !s.fileIs(s.onDisk(top+"/"+c.name), c.from) })
}
