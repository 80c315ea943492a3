package follow

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
)

const (
	maxContent = 256 << 20
	// maxTold is how many paths git's user is told about by name.
	maxTold = 10
)

var errEdited = errors.New("the host has changes to it that are not committed")

// followed is the history of a path that has followed.
type followed struct {
	// first is what the host had there, and last what was put there most recently.
	first, last version
}

// version identifies some content.
type version struct {
	mode uint32
	sum  [32]byte
}

// settle ends a checkout.
func (w *Watch) settle(t *workTree) {
	changed := len(t.checkout.dirs) > 0
	// As for git, what goes must make room for what comes.
	w.apply(t, slices.SortedFunc(maps.Values(t.checkout.updates), func(a, b *update) int {
		return cmp.Or(cmp.Compare(min(a.mode, 1), min(b.mode, 1)), strings.Compare(a.name, b.name))
	}))
	w.abandon(t)
	if changed {
		w.unit.Rearm()
	}
}

// apply carries out the updates that may be, and tells git's user about the others.
func (w *Watch) apply(t *workTree, updates []*update) {
	if len(updates) == 0 {
		return
	}
	w.relocate(t)
	g := updater{Watch: w, workTree: t}
	var refused []string
	for _, x := range updates {
		if why := g.apply(x); why != nil {
			w.unit.Kept(safefs.Join(t.root, x.name))
			refused = append(refused, fmt.Sprintf("supervisor: %s is protected and was left as it is: %s", text.Line(x.name), text.Line(why.Error())))
			event := audit.Event{
				Kind: audit.WriteBlocked, Source: audit.FromBroker, Actor: audit.ByGit, Path: safefs.Join(t.root, x.name), Process: x.process,
				Rule: x.refusal.Rule.Pattern, Origin: x.refusal.Rule.Origin.String(), Expected: x.refusal.Expected, Detail: why.Error(),
			}
			// A stash comes here while the user has an edit staged, and a rebase passes through old versions.
			if errors.Is(why, errEdited) || t.checkout.replaying && errors.Is(why, history.ErrUnvouched) {
				event.Severity = audit.Info
			}
			w.unit.Record(event)
		}
	}
	g.close()
	if more := len(refused) - maxTold; more > 0 {
		refused = append(refused[:maxTold], fmt.Sprintf("supervisor: and so were %d more", more))
	}
	if len(refused) > 0 {
		process(t.checkout.pid).tell(append(refused, t.checkout.advice()))
	}
}

// advice follows the paths that were left as they are.
func (c *checkout) advice() string {
	if c.byJJ {
		return `supervisor: jj has done the rest. "jj status" will list such a path as changed; leave it out of your commits.`
	}
	return `supervisor: git has done the rest. If "git status" lists such a path, leave it out of your commits; the user can update it on the host.`
}

// updater holds what one batch of updates shares.
type updater struct {
	*Watch
	*workTree
	dir     *safefs.Dir
	voucher *history.Voucher
	changed bool
}

func (g *updater) close() {
	if g.dir != nil {
		g.dir.Close()
	}
	if g.voucher != nil {
		_ = g.voucher.Close() // What it leaves goes with the unit's directory.
	}
	if g.changed {
		g.unit.Rearm()
	}
}

func (g *updater) apply(x *update) (err error) {
	host := safefs.Join(g.root, x.name)
	barred := g.barred(host, x.refusal)
	if x.refusal.Kind != mounts.Protect {
		return errors.New(barred) // Comparing would tell the unit what a hidden file holds.
	}
	if g.dir == nil {
		if g.dir, err = g.open(); err != nil {
			return err
		}
	}
	want, err := x.content()
	if err != nil {
		return err
	}
	have, now, err := read(g.dir, x.name)
	if err != nil || have.Mode == want.Mode && bytes.Equal(have.Data, want.Data) {
		return err
	}
	if barred != "" {
		return errors.New(barred)
	}
	proof, err := g.prove(x.name, have, want)
	if err != nil {
		return err
	}
	var guarded bool
	if want.Mode == unix.S_IFLNK {
		r, ok := g.unit.Plan().At(path.Join(path.Dir(host), x.target)).Refusal()
		guarded = ok && r.Kind != mounts.Pin
		if err := g.checkTarget(x.name, x.target, guarded); err != nil {
			return err
		}
	}
	g.changed = true
	g.unit.Note(host)
	if err := g.replace(g.dir, x.name, now, want, x.perm); err != nil {
		return err
	}
	if want.Mode == unix.S_IFLNK {
		// The target is guarded only from here on, and may have changed meanwhile.
		g.unit.Rearm()
		if err := g.checkTarget(x.name, x.target, guarded); err != nil {
			link, _ := g.dir.Stat(x.name) // If it is gone, replace says so.
			return errors.Join(err, g.replace(g.dir, x.name, link, have, now.Mode&0o777))
		}
	}
	g.remember(x.name, have, want)
	verb := "updated"
	if have.Mode == 0 {
		verb = "created"
	} else if want.Mode == 0 {
		verb = "deleted"
		g.prune(path.Dir(x.name))
	}
	g.unit.Record(audit.Event{
		Kind: audit.PathFollowed, Source: audit.FromBroker, Actor: audit.ByGit, Path: host, Process: x.process, Commit: proof.Commit,
		Rule: x.refusal.Rule.Pattern, Origin: x.refusal.Rule.Origin.String(), Detail: verb + " to match " + proof.Source,
	})
	return nil
}

// prove finds the commit that lets a path go from what it has to what git wants.
func (g *updater) prove(name string, have, want history.Content) (proof history.Proof, err error) {
	if g.voucher == nil {
		if g.voucher, err = g.Voucher(g.ctx); err != nil {
			return proof, fmt.Errorf("the commits cannot be read: %w", err)
		}
	}
	past, followed := g.followed[name]
	if _, clean := g.voucher.AtStart(name, have); !clean && (!followed || past.last != versionOf(have)) {
		// The host may have committed since, or switched branch.
		if _, vouched := g.voucher.VouchHere(name, have); !vouched || !g.voucher.AtHead(name, have) {
			return proof, errEdited
		}
	}
	proof, ok := g.voucher.VouchHere(name, want)
	if id, started := g.voucher.AtStart(name, want); !ok && started && followed && past.first == versionOf(want) {
		// What the unit found here, it may put back.
		proof, ok = history.Proof{Commit: id, Source: "the commit that was checked out at the start"}, true
	}
	if !ok {
		proof, ok = g.voucher.VouchMerge(name, want, g.checkout.subcommand, g.protects)
	}
	if !ok {
		proof, err = g.voucher.Vouch(name, want)
	}
	return proof, err
}

// protects says whether a path of the work tree is protected.
func (g *updater) protects(name string) bool {
	r, guarded := g.unit.Plan().At(safefs.Join(g.root, name)).Refusal()
	return guarded && r.Kind == mounts.Protect
}

// checkTarget refuses a link to something that the unit could have prepared.
func (g *updater) checkTarget(name, target string, guarded bool) error {
	rel := path.Join(path.Dir(name), target)
	if path.IsAbs(target) || !filepath.IsLocal(rel) || strings.Contains(strings.TrimLeft(target, "./"), "..") {
		return errors.New("it is a link that leads out of the repository")
	}
	if guarded {
		return nil
	}
	content, _, err := read(g.dir, rel)
	if file, openErr := g.dir.Read(rel); openErr == nil {
		defer file.Close()
		if safefs.OpenForWriting(file) {
			err = unix.EBUSY
		}
	}
	if _, vouched := g.voucher.VouchHere(rel, content); err != nil || content.Mode == unix.S_IFLNK || content.Mode != 0 && !vouched {
		return fmt.Errorf("it is a link to %s, which the unit may have changed", rel)
	}
	return nil
}

func (g *updater) remember(name string, have, want history.Content) {
	past, known := g.followed[name]
	past.last = versionOf(want)
	if !known {
		past.first = versionOf(have)
	}
	g.followed[name] = past
}

// prune removes the directories that a deletion has emptied, as git does.
func (g *updater) prune(dir string) {
	for ; dir != "." && !safefs.Within(safefs.Join(g.root, dir), g.policy.Workspace); dir = path.Dir(dir) {
		entries, err := fs.ReadDir(g.dir, dir)
		if err != nil || len(entries) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(g.checkout.updates)), func(x *update) bool {
			return x.mode != 0 && strings.HasPrefix(x.name, dir+"/")
		}) {
			return
		}
		g.unit.Note(safefs.Join(g.root, dir))
		if g.removeDir(g.dir, dir) != nil {
			return
		}
	}
}

// content copies what git has written. The unit may still hold the draft open.
func (x *update) content() (content history.Content, err error) {
	content = history.Content{Mode: x.mode, Data: []byte(x.target)}
	if x.mode != unix.S_IFLNK && x.mode != 0 {
		content.Data, err = x.draft.Content(maxContent)
	}
	return content, err
}
