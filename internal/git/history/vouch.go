package history

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
)

// maxRecent bounds a search among a remote's commits.
const maxRecent = 1000

// ErrUnvouched is in the error for content that no branch and no remote has.
var ErrUnvouched = errors.New("that version is not at the tip of a branch as the host left it")

// Proof says why some content may stand at a path.
type Proof struct {
	Commit string
	// Source names the branch, for people.
	Source string
}

// Voucher says whether the host vouches for content. Nothing that a unit can
// write counts: branches are taken as the host left them, a remote is asked
// from outside the unit, and each object is checked against its ID.
type Voucher struct {
	*reader
	record *record
	// refs is read once, when first needed.
	refs func() refValues
	// ancestries holds those of some commits, and under everything that of all refs.
	ancestries map[string]*ancestry
	// The commits that vouch: the host's, those that a remote has confirmed before, and those that it does now.
	local, confirmed, remote []candidate
	// stash holds the newest entry of the stash as the host left it, and recent the host's latest commits.
	stash   []candidate
	recent  []*commit
	asked   bool
	unasked error
	// crlf and modes say that git converts line ends here, and that it heeds the executable bit.
	crlf, modes bool
}

type candidate struct {
	*commit
	source string
}

// Voucher sees the repository as it is now. It must be closed.
func (r *Repo) Voucher(ctx context.Context) (_ *Voucher, err error) {
	reader, err := r.newReader(ctx, "", r.IDSize() == sha256.Size, patience)
	if err != nil {
		return nil, err
	}
	v := &Voucher{reader: reader, ancestries: map[string]*ancestry{}}
	v.refs = sync.OnceValue(func() refValues {
		refs, _ := r.refsOnHost() // What cannot be read has no refs.
		return refs
	})
	settings := r.Settings()
	v.crlf = gitdir.IsTrue(settings.Get("core.autocrlf")) || settings.Get("core.eol") == "crlf"
	v.modes = settings.Get("core.filemode") == "" || gitdir.IsTrue(settings.Get("core.filemode"))
	var branches refValues
	if branches, v.record, err = v.refStore.hostBranches(); err != nil {
		return nil, errors.Join(err, v.Close())
	}
	v.preload(branches.ids(""))
	for _, ref := range slices.Sorted(maps.Keys(branches)) {
		if ref == stashRef {
			v.add(&v.stash, branches[ref], "the stash")
		} else if ref != "HEAD" {
			v.add(&v.local, branches[ref], "the branch "+strings.TrimPrefix(ref, "refs/heads/"))
		}
	}
	for _, id := range v.record.Confirmed {
		v.add(&v.confirmed, id, "the remote's default branch")
	}
	return v, nil
}

func (v *Voucher) add(to *[]candidate, id, source string) {
	if !IsID(id) {
		return
	}
	if c, _ := v.commit(id); c != nil { // A commit that cannot be read vouches for nothing.
		*to = append(*to, candidate{c, source})
	}
}

// Vouch finds a commit that the host vouches for, and that has this content at
// a path of the work tree. If there is none, the error says so in words for the unit.
func (v *Voucher) Vouch(name string, content Content) (Proof, error) {
	if proof, ok := v.VouchHere(name, content); ok {
		return proof, nil
	}
	if proof, ok := v.vouchPinned(name, content); ok {
		return proof, nil
	}
	v.askRemotes()
	for _, c := range v.remote {
		if v.holds(c.commit, name, content) && !v.planted(c.commit, name) {
			v.confirmed = append(v.confirmed, c)
			// The unit must be able to come back here when the remote has moved on.
			return Proof{c.id, c.source}, v.refStore.edit(func(rec *record) { rec.Confirmed = newest(rec.Confirmed, c.id, maxConfirmed) })
		}
	}
	if v.unasked != nil {
		return Proof{}, fmt.Errorf("%v, and %w", ErrUnvouched, v.unasked) //nolint:errorlint // it is not known to be unvouched
	}
	return Proof{}, fmt.Errorf("%w, and the remote's default branch lacks it, or got it from a unit or while one was connected to it", ErrUnvouched)
}

// VouchHere is Vouch without asking any remote.
func (v *Voucher) VouchHere(name string, content Content) (Proof, bool) {
	for _, c := range v.local {
		if v.holds(c.commit, name, content) {
			return Proof{c.id, c.source}, true
		}
	}
	for _, c := range v.confirmed {
		if v.holds(c.commit, name, content) && !v.planted(c.commit, name) {
			return Proof{c.id, c.source}, true
		}
	}
	for _, version := range v.repo.mayHold(name) {
		if v.is(name, version, content, v.startCommit()) {
			return Proof{Source: "the host's own changes"}, true
		}
	}
	return v.vouchAccepted(name, content)
}

// vouchAccepted finds a branch on which a unit has merged or committed the host's changes, with this result.
func (v *Voucher) vouchAccepted(name string, content Content) (Proof, bool) {
	if !slices.ContainsFunc(v.record.Accepted, func(ch change) bool {
		return string(ch.Name) == name && v.is(name, parseEntry(ch.To), content, v.startCommit())
	}) {
		return Proof{}, false
	}
	tips, _ := v.present(v.refs().ids("refs/heads/")) // A commit that cannot be read vouches for nothing.
	for _, tip := range tips {
		if v.holds(tip, name, content) {
			return Proof{tip.id, "the host's changes, as a unit committed them"}, true
		}
	}
	return Proof{}, false
}

// AtStart says whether the content is what HEAD had when the unit started, and returns that commit.
func (v *Voucher) AtStart(name string, content Content) (string, bool) {
	id := v.repo.refsAtStart().resolve("HEAD")
	return id, v.at(id, name, content)
}

// AtHead says whether the content is what HEAD has now. A unit can make that so.
func (v *Voucher) AtHead(name string, content Content) bool {
	return v.at(v.refs().resolve("HEAD"), name, content)
}

func (v *Voucher) at(id, name string, content Content) bool {
	if !IsID(id) {
		return id == "" && content.Mode == 0
	}
	c, _ := v.commit(id) // A commit that cannot be read has nothing.
	if c == nil {
		return false
	}
	if e, err := v.lookup(c, name); err == nil && !v.modes && e.mode&unix.S_IFMT == content.Mode&unix.S_IFMT {
		content.Mode = e.mode
	}
	return v.holds(c, name, content)
}

// holds says whether git would check the content out from a commit.
func (v *Voucher) holds(c *commit, name string, content Content) bool {
	e, err := v.lookup(c, name)
	return err == nil && v.is(name, e, content, c)
}

// is says whether git would check a path's version out as the content, under the attributes of a commit.
func (v *Voucher) is(name string, e entry, content Content, c *commit) bool {
	return e.is(content) || e.isWithCRLF(content) && v.asksForCRLF(c, name)
}

// askRemotes finds the commits of the default branch that are newer than what the host has.
func (v *Voucher) askRemotes() {
	if v.asked {
		return
	}
	v.asked = true
	remotes := v.refStore.vouchingRemotes(v.record)
	if len(remotes) == 0 {
		v.unasked = errors.New("the host has set up no remote that could confirm it")
		return
	}
	// A rebase comes here at each step, and must not wait each time.
	v.unasked = v.repo.slow
	if time.Now().Before(v.repo.slowUntil) {
		return
	}
	ctx, cancel := context.WithTimeoutCause(v.ctx, remotePatience, errSlow)
	defer cancel()
	v.unasked = nil
	for _, r := range remotes {
		if err := v.askRemote(ctx, r); err != nil {
			v.unasked = err
		}
	}
	if errors.Is(v.unasked, errSlow) {
		v.repo.slow, v.repo.slowUntil = v.unasked, time.Now().Add(3*remotePatience)
	}
}

func (v *Voucher) askRemote(ctx context.Context, r remote) error {
	a, err := v.ask(ctx, r, false)
	if err != nil || !IsID(a.head) {
		return err
	}
	tip, err := v.commit(a.head)
	if err != nil || tip == nil {
		return err
	}
	pushed := map[string]bool{}
	if err := v.markPushed(a.pushed, pushed); err != nil {
		return err
	}
	// Stored, since a commit that is confirmed for one path is later asked about others.
	if err := v.refStore.edit(func(rec *record) {
		for id := range pushed {
			rec.Made = newest(rec.Made, id, maxMade)
		}
		v.refStore.endVisits(rec, r.digest(), a.head, "")
		v.record = rec
	}); err != nil {
		return err
	}
	doubted, err := v.doubted(v.record.Visits, r.digest(), a.head)
	if err != nil {
		return err
	}
	if err := v.refStore.edit(func(rec *record) {
		for _, id := range doubted {
			rec.Doubted = newest(rec.Doubted, id, maxMade)
		}
		v.record = rec
	}); err != nil {
		return err
	}
	fresh, err := v.exclusive([]*commit{tip}, commitsOf(v.local), maxRecent)
	// The unit may have fetched before the latest push. Only the branch's own
	// line counts, and not the commits that were merged into it.
	for c := tip; c != nil && (c == tip || slices.Contains(fresh, c)); {
		v.remote = append(v.remote, candidate{c, "the default branch of " + r.name})
		if len(c.parents) == 0 {
			break
		}
		c = v.commits[c.parents[0]]
	}
	return err
}

// markPushed adds the commits that some moves brought to a branch.
func (o *objects) markPushed(moves []move, made map[string]bool) error {
	for _, m := range moves {
		ends, err := o.present([]string{m.To, m.From})
		if err != nil {
			return err
		}
		if len(ends) < 2 {
			continue
		}
		brought, err := o.exclusive(ends[:1], ends[1:], maxRecent)
		if err != nil {
			return err
		}
		for _, c := range brought {
			made[c.id] = true
		}
	}
	return nil
}

// planted says whether a unit's commit brought a path's version to a remote's
// branch. Someone else's merge of that commit is their own decision.
func (v *Voucher) planted(c *commit, name string) bool {
	version, err := v.lookup(c, name)
	// A unit must not be able to bury its commit under more than we look at.
	buried := false
	for range maxRecent {
		own := slices.ContainsFunc(v.local, func(l candidate) bool { return l.commit == c })
		parents, parentsErr := v.present(c.parents)
		if err != nil || parentsErr != nil || own {
			return !own
		}
		same := slices.IndexFunc(parents, func(parent *commit) bool {
			has, _ := v.has(parent, name, version) // In doubt, this commit brought it.
			return has
		})
		made := slices.Contains(v.record.Made, c.id) || slices.Contains(v.record.Doubted, c.id)
		if same < 0 || same > 0 && !made {
			return made
		}
		c, buried = parents[same], buried || made
	}
	return buried
}
