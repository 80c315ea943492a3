package history

import (
	"maps"
	"slices"

	"agent-supervisor/internal/safefs"
)

const (
	// maxPast bounds the commits in which the host's changes to a path are looked for.
	// Once a reader has read maxPastBytes for that, it is minPast.
	minPast, maxPast, maxPastBytes = 200, 5000, 256 << 20
	// maxSquashed is how many successive changes a merge of lines may take at once.
	maxSquashed = 20
)

// past holds the changes that have been made to one path.
type past struct {
	// next holds the versions that followed each, and versions all of them, newest first.
	next     map[entry][]entry
	versions []entry
	// units holds the versions that a unit chose, and that the host has not taken for its own.
	units map[entry]bool
}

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

// after returns the versions that came of one, nearest first.
func (p *past) after(version entry) []entry {
	found, seen := []entry{version}, map[entry]bool{version: true}
	for i := 0; i < len(found); i++ {
		for _, next := range p.next[found[i]] {
			if !seen[next] {
				seen[next], found = true, append(found, next)
			}
		}
	}
	return found[1:]
}

// behind returns some commits and the newest of their ancestors.
func (o *objects) behind(tips []*commit) []*commit {
	commits, _ := o.exclusive(tips, nil, maxPast) // A failure stays in o.failed.
	return append(commits, tips[:min(len(tips), maxRecent)]...)
}

// readPast finds the changes that some commits make to a path. The versions at tips are the host's, whoever made them.
func (o *objects) readPast(name string, commits, tips []*commit, rec *record) *past {
	p := &past{next: map[entry][]entry{}, units: map[entry]bool{}}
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
	for i, c := range commits {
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
	return p
}

// replays says whether a result comes of making past changes to ours, as a
// cherry-pick, a rebase or a squash does, or with backward of undoing them.
func (r *reader) replays(p *past, ours, result entry, backward bool) bool {
	if p.units[result] || ours == result {
		return false
	}
	if slices.Contains(p.after(ours), result) || backward && slices.Contains(p.after(result), ours) {
		return true
	}
	for _, older := range p.versions {
		later := p.after(older)
		for _, newer := range later[:min(len(later), maxSquashed)] {
			if !p.units[newer] && r.gives(older, ours, newer, result) || backward && !p.units[older] && r.gives(newer, ours, older, result) {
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
// repeats or reverts the host's changes to a path. From then on it is vouched for.
func (v *Voucher) VouchMerge(name string, content Content, subcommand string) (Proof, bool) {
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
	if plain, ok := withoutCRLF(content); ok && (v.crlf || v.asksForCRLF(v.start())) {
		versions = append(versions, blob(content.Mode, like, plain.Data))
	}
	ok := slices.ContainsFunc(versions, func(version entry) bool { return v.merges(name, version, subcommand) })
	return Proof{Source: "a clean " + subcommand + " of the host's changes"}, ok
}

// merges is VouchMerge for a version that git has stored.
func (v *Voucher) merges(name string, result entry, subcommand string) bool {
	refs, _ := v.repo.refsOnHost()      // Without a HEAD, the path is absent there.
	head, _ := v.commitOf(refs, "HEAD") // The same.
	atHead, err := v.lookup(head, name)
	if err != nil {
		return false
	}
	if v.recent == nil {
		v.recent = v.behind(commitsOf(slices.Concat(v.local, v.stash)))
	}
	p := v.readPast(name, v.recent, commitsOf(v.local), v.record)
	v.addRemotes(p, name, head)
	candidates := v.repo.mayHold(name)
	if (p.has(atHead) || atHead == entry{}) && !p.units[atHead] {
		candidates = append([]entry{atHead}, candidates...)
	}
	for _, ours := range candidates {
		if v.replays(p, ours, result, subcommand == "revert") {
			return v.accept(name, ours, result)
		}
	}
	return subcommand == "merge" && v.renamed(name, result, head) && v.accept(name, atHead, result)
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

// renamed says whether merging one of the host's branches gives a version, where git follows a rename to it.
func (v *Voucher) renamed(name string, result entry, head *commit) bool {
	const maxTried = 16
	if head == nil || !slices.Contains(commitsOf(v.local), head) {
		return false
	}
	newestFirst := slices.SortedFunc(slices.Values(commitsOf(v.local)), func(a, b *commit) int { return int(b.time - a.time) })
	return slices.ContainsFunc(newestFirst[:min(len(newestFirst), maxTried)], func(tip *commit) bool {
		base, _ := v.mergeBase(head, tip) // A failure stays in v.failed.
		return base != nil && v.mergesAcrossRename(base, head, tip, name, result, func(string) bool { return true })
	})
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
