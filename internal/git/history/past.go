package history

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"agent-supervisor/internal/safefs"
)

const (
	// maxPast bounds the commits in which the host's changes to a path are looked for.
	// Once a reader has read maxPastBytes for that, it is minPast.
	minPast, maxPast, maxPastBytes = 200, 5000, 256 << 20
	// A branch may have begun before those. So the last few commits of each of the latest branches count too.
	maxBranches, maxBranchPast = 50, 200
	// maxSquashed is how many successive changes a merge of lines may take at once.
	maxSquashed = 20
)

// past holds the changes that have been made to one path.
type past struct {
	name string
	// edits holds the host's commits that changed the path.
	edits []edit
	// next holds the versions that followed each, and versions all of them, newest first.
	next     map[entry][]entry
	versions []entry
	// units holds the versions that a unit chose, and that the host has not taken for its own.
	units map[entry]bool
}

// edit is a commit with its first parent, which may be nil.
type edit struct{ parent, commit *commit }

// change is one that a unit made to a path with the host's content alone, as a record stores it.
type change struct {
	Name safefs.Name `json:"name"`
	From string      `json:"from"`
	To   string      `json:"to"`
}

func newChange(name string, from, to entry) change {
	return change{safefs.Name(name), from.String(), to.String()}
}

func (p *past) add(from, to entry) {
	for _, version := range []entry{to, from} {
		if !p.has(version) {
			p.next[version], p.versions = nil, append(p.versions, version)
		}
	}
	if !slices.Contains(p.next[from], to) {
		p.next[from] = append(p.next[from], to)
	}
}

func (p *past) has(version entry) bool {
	_, ok := p.next[version]
	return ok
}

// isHosts says whether no unit chose a version.
func (p *past) isHosts(version entry) bool {
	return (p.has(version) || version == entry{}) && !p.units[version]
}

// after returns up to limit versions that came of one, nearest first.
func (p *past) after(version entry, limit int) []entry {
	found, seen := []entry{version}, map[entry]bool{version: true}
	for i := 0; i < len(found) && len(found) <= limit; i++ {
		for _, next := range p.next[found[i]] {
			if !seen[next] {
				seen[next], found = true, append(found, next)
			}
		}
	}
	return found[1 : 1+min(len(found)-1, limit)]
}

// behind returns some commits and the newest of their ancestors.
func (o *objects) behind(tips []*commit) []*commit {
	commits, _ := o.exclusive(tips, nil, maxPast) // A failure stays in o.failed.
	return append(commits, tips[:min(len(tips), maxRecent)]...)
}

// latest returns the newest of some commits.
func latest(commits []*commit, count int) []*commit {
	sorted := slices.SortedFunc(slices.Values(commits), func(a, b *commit) int { return cmp.Compare(b.time, a.time) })
	return sorted[:min(len(sorted), count)]
}

// withBranches adds the last commits of some branches, if there were too many others to reach them.
func (o *objects) withBranches(commits, tips []*commit) []*commit {
	if len(commits) < maxPast {
		return commits
	}
	commits = slices.Clip(commits)
	for _, tip := range latest(tips, maxBranches) {
		last, _ := o.exclusive([]*commit{tip}, nil, maxBranchPast) // A failure stays in o.failed.
		commits = append(commits, last...)
	}
	return commits
}

// readPast finds the changes that some commits make to a path. The versions at tips are the host's, whoever made them.
func (o *objects) readPast(name string, commits, tips []*commit, rec *record) *past {
	p := &past{name: name, next: map[entry][]entry{}, units: map[entry]bool{}}
	hosts, made := map[entry]bool{}, map[string]bool{}
	for _, id := range slices.Concat(rec.Made, rec.Doubted) {
		made[id] = true
	}
	for _, tip := range tips {
		if version, err := o.lookup(tip, name); err == nil {
			p.add(version, version)
			hosts[version] = true
		}
	}
	began := o.bytes
	for i, c := range o.withBranches(commits, tips) {
		if i >= minPast && o.pastBytes+o.bytes-began > maxPastBytes {
			break
		}
		parents, _ := o.present(c.parents) // A failure stays in o.failed.
		var first *commit
		if len(parents) > 0 {
			first = parents[0]
		}
		from, errFrom := o.lookup(first, name)
		to, errTo := o.lookup(c, name)
		if errFrom != nil || errTo != nil || from == to {
			continue
		}
		p.add(from, to)
		if len(parents) > 1 && slices.ContainsFunc(parents[1:], func(other *commit) bool {
			same, _ := o.has(other, name, to) // In doubt, the merge brought it.
			return same
		}) {
			continue
		}
		if made[c.id] {
			p.units[to] = true
		} else {
			hosts[to] = true
			p.edits = append(p.edits, edit{first, c})
		}
	}
	o.pastBytes += o.bytes - began
	for _, ch := range rec.Accepted {
		if string(ch.Name) != name {
			continue
		}
		from, to := parseEntry(ch.From), parseEntry(ch.To)
		if !p.has(from) {
			from = to // What the host's edit replaced may have been a unit's.
		}
		p.add(from, to)
		hosts[to] = true
	}
	maps.DeleteFunc(p.units, func(version entry, _ bool) bool { return hosts[version] })
	p.edits = slices.DeleteFunc(p.edits, func(e edit) bool { return p.units[o.versionAt(e.parent, name)] })
	return p
}

// replays says whether a result comes of making past changes to ours, as a
// cherry-pick, a rebase or a squash does, or with backward of undoing them.
func (r *reader) replays(p *past, ours, result entry, backward bool) bool {
	if p.units[result] || ours == result {
		return false
	}
	if slices.Contains(p.after(ours, math.MaxInt), result) || backward && slices.Contains(p.after(result, math.MaxInt), ours) {
		return true
	}
	for _, older := range p.versions {
		for _, newer := range p.after(older, maxSquashed) {
			if !p.units[newer] && r.gives(p.name, older, ours, newer, result) || backward && !p.units[older] && r.gives(p.name, newer, ours, older, result) {
				return true
			}
		}
	}
	return false
}

// mergers are the git commands that combine changes. A unit can give any process such a name,
// and gains nothing by it: the result must still come of the host's own changes.
var mergers = []string{"merge", "merge-recursive", "cherry-pick", "revert", "rebase", "stash", "am"}

// VouchMerge says whether some content is the clean result of a git subcommand that merges,
// repeats or reverts the host's changes to a path. From then on it is vouched for. guards says which other paths are protected.
func (v *Voucher) VouchMerge(name string, content Content, subcommand string, guards func(name string) bool) (Proof, bool) {
	if !slices.Contains(mergers, subcommand) {
		return Proof{}, false
	}
	// Most of what a pull brings needs no search.
	if proof, err := v.Vouch(name, content); err == nil {
		return proof, true
	}
	like := string(make([]byte, 2*v.repo.IDSize()))
	versions := []entry{{}}
	if content.Mode != 0 {
		versions = []entry{blob(content.Mode, like, content.Data)}
	}
	if plain, ok := withoutCRLF(content); ok && v.asksForCRLF(v.startCommit(), name) {
		versions = append(versions, blob(content.Mode, like, plain.Data))
	}
	ok := slices.ContainsFunc(versions, func(version entry) bool { return v.merges(name, version, subcommand, guards) })
	return Proof{Source: "a clean " + subcommand + " of the host's changes"}, ok
}

// merges is VouchMerge for a version that git has stored.
func (v *Voucher) merges(name string, result entry, subcommand string, guards func(name string) bool) bool {
	head, _ := v.commitOf(v.refs(), "HEAD") // Without a HEAD, the path is absent there.
	atHead, err := v.lookup(head, name)
	if err != nil {
		return false
	}
	pasts := map[string]*past{}
	pastOf := func(name string) *past {
		if pasts[name] == nil {
			pasts[name] = v.pastOf(name, head)
		}
		return pasts[name]
	}
	p, backward := pastOf(name), subcommand == "revert"
	candidates := v.repo.mayHold(name)
	if p.isHosts(atHead) {
		candidates = append([]entry{atHead}, candidates...)
	}
	for _, ours := range candidates {
		if v.replays(p, ours, result, backward) {
			return v.accept(name, ours, result)
		}
	}
	if subcommand == "merge" {
		return v.renamed(name, result, head) && v.accept(name, atHead, result)
	}
	// The unit chooses HEAD, and its commits are not checked before it ends.
	isHosts := func(other string) bool { return guards(other) && pastOf(other).isHosts(v.versionAt(head, other)) }
	return p.isHosts(atHead) && v.replaysAcrossRename(pastOf, isHosts, head, name, result, backward) && v.accept(name, atHead, result)
}

// pastOf returns what the host and its remotes have done to a path.
func (v *Voucher) pastOf(name string, head *commit) *past {
	if v.recent == nil {
		v.recent = v.behind(commitsOf(slices.Concat(v.local, v.stash)))
	}
	p := v.readPast(name, v.recent, commitsOf(v.local), v.record)
	v.addRemotes(p, name, head)
	return p
}

// addRemotes counts each version that a remote vouches for as one change, from where its commit and HEAD part.
func (v *Voucher) addRemotes(p *past, name string, head *commit) {
	added := map[entry]bool{}
	for _, c := range slices.Concat(v.confirmed, v.remote) {
		version, err := v.lookup(c.commit, name)
		if err != nil || head == nil || added[version] || v.planted(c.commit, name) {
			continue
		}
		base, _ := v.mergeBase(head, c.commit) // A failure stays in v.failed.
		original, err := v.lookup(base, name)
		if err != nil {
			continue
		}
		if !p.has(original) {
			p.units[original] = true // The unit chooses HEAD, and may have pushed it.
		}
		p.add(original, version)
		added[version] = true
		delete(p.units, version)
	}
}

// accept remembers a result for this run and for later ones.
func (v *Voucher) accept(name string, from, to entry) bool {
	err := v.refStore.edit(func(rec *record) {
		rec.Accepted = newest(rec.Accepted, newChange(name, from, to), maxAccepted)
		v.record = rec
	})
	if err == nil {
		v.repo.merged[name] = append(v.repo.merged[name], to)
	}
	return err == nil
}

func commitsOf(candidates []candidate) (commits []*commit) {
	for _, c := range candidates {
		commits = append(commits, c.commit)
	}
	return commits
}
