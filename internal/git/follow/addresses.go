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
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

// addressFiles knows which of the files that give git addresses the unit may have changed. They
// cannot be protected, since "git submodule add" writes one. All paths are the host's, as at the start.
type addressFiles struct {
	mu sync.Mutex
	// hosts holds what a file held before the unit first touched it.
	hosts map[string][]byte
	// staged holds the git directories whose index the unit has written, and committed the files that its commits may change.
	staged, committed map[string]bool
}

func newAddressFiles() *addressFiles {
	return &addressFiles{hosts: map[string][]byte{}, staged: map[string]bool{}, committed: map[string]bool{}}
}

// Noticing wraps the keeper of the unit's changes, to learn of those that bear on git's addresses.
func (w *Watch) Noticing(keep fileop.Keeper) fileop.Keeper {
	return func(c *fileop.Change, do func() error) error {
		for _, e := range c.Entries() {
			if e.Host == "" {
				continue
			}
			if rules.Is(e.Name, "index", "index.lock") {
				w.addresses.mark(w.addresses.staged, path.Dir(e.Host))
			} else if rules.Is(e.Name, rules.AddressFiles...) {
				w.keepAddresses(path.Join(path.Dir(e.Host), strings.ToLower(e.Name)))
			}
		}
		return keep(c, do)
	}
}

func (a *addressFiles) mark(set map[string]bool, name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	set[name] = true
}

func (w *Watch) keepAddresses(file string) {
	if !slices.ContainsFunc(w.trees, func(t *workTree) bool { return t.root == path.Dir(file) }) {
		return
	}
	a := w.addresses
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, kept := a.hosts[file]; !kept {
		a.hosts[file], _ = gitdir.ReadFile(w.Now(file)) // It may be new.
	}
}

// suspectAddresses is for a unit without a broker, whose changes nobody sees.
func (w *Watch) suspectAddresses() {
	for _, t := range w.trees {
		w.addresses.mark(w.addresses.staged, t.gitDir)
		for _, name := range rules.AddressFiles {
			w.keepAddresses(t.root + "/" + name)
		}
	}
}

// noticingCommits wraps the test that is given each path which the unit's commits change.
func (w *Watch) noticingCommits(protects func(rel string) bool) func(rel string) bool {
	return func(rel string) bool {
		if slices.Contains(rules.AddressFiles, path.Base(rel)) {
			w.addresses.mark(w.addresses.committed, path.Join(w.policy.Workspace, rel))
		}
		return protects(rel)
	}
}

// checkAddresses fails the run if the dead unit has changed where a submodule or Git LFS is fetched from.
func (w *Watch) checkAddresses(ctx context.Context, t *workTree) {
	staged := sync.OnceValues(func() (*index.File, error) { return index.Read(string(t.GitDir), t.IDSize()) })
	for _, name := range rules.AddressFiles {
		changed, err := w.changedAddresses(ctx, t, name, staged)
		detail := "the unit changed " + strings.Join(changed, ", ") + "; check that before you fetch or push"
		if err != nil {
			detail = "look at its addresses, since they could not be checked: " + err.Error()
		}
		if changed != nil || err != nil {
			w.unit.Record(audit.Event{Kind: audit.PathLeft, Severity: audit.Critical, Path: t.root + "/" + name, Rule: rules.Addresses.Pattern, Detail: detail})
		}
	}
}

// changedAddresses also looks at the index and at HEAD, where git and Git LFS turn if the file is missing.
func (w *Watch) changedAddresses(ctx context.Context, t *workTree, name string, staged func() (*index.File, error)) (_ []string, err error) {
	a, file := w.addresses, t.root+"/"+name
	before, touched := a.hosts[file]
	if !touched && !a.staged[t.gitDir] && !a.committed[file] {
		return nil, nil
	}
	now, err := gitdir.ReadFile(w.Now(file))
	if !touched {
		before = now
	} else if err != nil && !safefs.Gone(err) {
		return nil, safefs.Cause(err)
	}
	var stagedIDs [][]byte
	if a.staged[t.gitDir] {
		// Git can do nothing with an index that cannot be read.
		if file, err := staged(); err == nil {
			for _, entry := range file.Find(name) {
				if !entry.Holds(now) {
					stagedIDs = append(stagedIDs, entry.ID())
				}
			}
		}
	}
	if rules.ChangedAddresses(name, before, now) == nil && stagedIDs == nil && !a.committed[file] {
		return nil, nil
	}
	voucher, err := t.Voucher(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, voucher.Close()) }()
	versions, err := storedVersions(voucher, name, stagedIDs)
	for _, version := range append(versions, now) {
		if changed := rules.ChangedAddresses(name, before, version); changed != nil && !isVouched(voucher, name, version) {
			return changed, nil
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
