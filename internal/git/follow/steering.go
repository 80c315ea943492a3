package follow

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

// steeringFiles knows which of the project's files that steer git the unit may have changed: those that give it addresses or
// attributes. They cannot be protected, since "git submodule add" and "git lfs track" write them. All paths are the host's, as at the start.
type steeringFiles struct {
	mu sync.Mutex
	// hosts holds what a file held before the unit first touched it.
	hosts map[string][]byte
	// staged holds the git directories whose index the unit has written, and committed the files that its commits may change.
	staged, committed map[string]bool
}

var steeringNames = append([]string{ignore.AttributesFile}, rules.AddressFiles...)

func newSteeringFiles() *steeringFiles {
	return &steeringFiles{hosts: map[string][]byte{}, staged: map[string]bool{}, committed: map[string]bool{}}
}

// Noticing wraps the keeper of the unit's changes, to learn of those that bear on the files that steer git.
func (w *Watch) Noticing(keep fileop.Keeper) fileop.Keeper {
	return func(c *fileop.Change, do func() error) error {
		for _, e := range c.Entries() {
			if e.Host == "" {
				continue
			}
			if rules.Is(e.Name, "index", "index.lock") {
				w.steering.mark(w.steering.staged, path.Dir(e.Host))
			} else if rules.Is(e.Name, steeringNames...) {
				w.keepSteering(path.Join(path.Dir(e.Host), strings.ToLower(e.Name)))
			}
		}
		return keep(c, do)
	}
}

func (a *steeringFiles) mark(set map[string]bool, name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	set[name] = true
}

func (w *Watch) keepSteering(file string) {
	dir := path.Dir(file)
	if !slices.ContainsFunc(w.trees, func(t *workTree) bool { return t.root == dir }) && !w.leadsToGuarded(dir) {
		return
	}
	a := w.steering
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, kept := a.hosts[file]; !kept {
		a.hosts[file], _ = gitdir.ReadFile(w.Now(file)) // It may be new.
	}
}

// suspectSteering is for a unit without a broker, whose changes nobody sees.
func (w *Watch) suspectSteering() {
	for _, t := range w.trees {
		w.steering.mark(w.steering.staged, t.gitDir)
		for _, name := range steeringNames {
			w.keepSteering(t.root + "/" + name)
		}
	}
}

// noticingCommits wraps the test that is given each path which the unit's commits change.
func (w *Watch) noticingCommits(protects func(rel string) bool) func(rel string) bool {
	return func(rel string) bool {
		if slices.Contains(steeringNames, path.Base(rel)) {
			w.steering.mark(w.steering.committed, path.Join(w.policy.Workspace, rel))
		}
		return protects(rel)
	}
}

// steeringCheck is for one work tree of a dead unit.
type steeringCheck struct {
	*Watch
	tree   *workTree
	staged func() (*index.File, error)
}

// comparison says, in a phrase each, what a new version of a file changes that it must not.
type comparison func(name string, before, after []byte) []string

// checkSteering fails the run if the dead unit has changed where a submodule or Git LFS is
// fetched from, or how git converts a guarded file.
func (w *Watch) checkSteering(ctx context.Context, t *workTree) {
	c := steeringCheck{w, t, sync.OnceValues(func() (*index.File, error) { return index.Read(string(t.GitDir), t.IDSize()) })}
	for _, name := range rules.AddressFiles {
		c.check(ctx, name, rules.ChangedAddresses, rules.Addresses.Pattern, "fetch or push")
	}
	for _, name := range c.attributeFiles() {
		c.check(ctx, name, c.changedAttributes, attributesRule, "check out or commit")
	}
}

func (c steeringCheck) check(ctx context.Context, name string, compare comparison, rule, next string) {
	changed, err := c.changes(ctx, name, compare)
	detail := "the unit changed " + strings.Join(changed, ", ") + "; check that before you " + next
	if err != nil {
		rule = audit.RuleUnchecked
		detail = "look at it before you " + next + ", since it could not be checked: " + err.Error()
	}
	if changed != nil || err != nil {
		c.unit.Record(audit.Event{Kind: audit.PathLeft, Severity: audit.Critical, Path: c.tree.root + "/" + name, Rule: rule, Detail: detail})
	}
}

// changes also looks at the index and at HEAD, where git and Git LFS turn if the file is missing.
func (c steeringCheck) changes(ctx context.Context, name string, compare comparison) (_ []string, err error) {
	a, t := c.steering, c.tree
	file := t.root + "/" + name
	before, touched := a.hosts[file]
	if !touched && !a.staged[t.gitDir] && !a.committed[file] {
		return nil, nil
	}
	now, err := gitdir.ReadFile(c.Now(file))
	if !touched {
		before = now
	} else if err != nil && !safefs.Gone(err) {
		return nil, safefs.Cause(err)
	}
	var stagedIDs [][]byte
	if a.staged[t.gitDir] {
		// Git can do nothing with an index that cannot be read.
		if file, err := c.staged(); err == nil {
			for _, entry := range file.Find(name) {
				if !entry.Holds(now) {
					stagedIDs = append(stagedIDs, entry.ID())
				}
			}
		}
	}
	if compare(name, before, now) == nil && stagedIDs == nil && !a.committed[file] {
		return nil, nil
	}
	voucher, err := t.Voucher(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, voucher.Close()) }()
	versions, err := storedVersions(voucher, name, stagedIDs)
	for _, version := range append(versions, now) {
		if changed := compare(name, before, version); changed != nil && !isVouched(voucher, name, version) {
			return changed, context.Cause(ctx)
		}
	}
	return nil, err
}

// storedVersions returns what HEAD has at a path, and the blobs with these IDs.
func storedVersions(voucher *history.Voucher, name string, ids [][]byte) ([][]byte, error) {
	head, err := voucher.HeadHas(name)
	versions := [][]byte{head}
	for _, id := range ids {
		blob, blobErr := voucher.Blob(id)
		versions, err = append(versions, blob), errors.Join(err, blobErr)
	}
	return versions, err
}

func isVouched(voucher *history.Voucher, name string, data []byte) bool {
	content := history.Content{Data: data}
	if data != nil {
		content.Mode = fileMode(0o644)
	}
	if _, ok := voucher.AtStart(name, content); ok || voucher.Formerly(name, content) {
		return true
	}
	_, err := voucher.Vouch(name, content)
	return err == nil
}
