package view

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// byHand are the commands that stage what they are told, and not what a commit has. "" is any other program.
var byHand = []string{"", "update-index", "rm", "mv", "apply"}

// Finish is for when the unit is dead. What it staged for a guarded path reaches the host's index if that is what HEAD
// has, so that the user's next commit does not undo it. Committed says which paths the unit's own commits have changed.
func (s *Set) Finish(ctx context.Context, committed func(host string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ctx, s.Show = ctx, nil
	for _, dir := range slices.Sorted(maps.Keys(s.trees)) {
		if t := s.trees[dir]; len(t.private) > 0 {
			if failure := t.finish(committed); failure != nil && !safefs.Gone(failure) {
				t.report(t.Dir+"/index", audit.Info, fmt.Sprintf("what the unit staged for guarded paths was left out: %v", failure))
			}
		}
	}
}

func (t *tree) finish(committed func(string) bool) error {
	unlock, err := t.lock()
	if err != nil {
		return err
	}
	defer unlock()
	if err := t.load(); err != nil {
		return err
	}
	changes := map[string]index.Versions{}
	err = t.read(func(head string, v *history.Voucher) error {
		for _, name := range t.privateNames() {
			own, host := t.private[name], safefs.Join(t.root, name)
			kind, _ := t.guard(name, own.Versions)
			switch {
			case committed(host):
			// "git restore" would put what the commit has over the user's hidden file.
			case kind >= mounts.Hide && len(t.host.Find(name)) == 0 && t.file(name).Mode != 0:
				t.report(host, audit.Info, "it is hidden, and was not added to git's index")
			case isAt(v, head, name, own.Versions) || isUsersConflict(v, own.Versions):
				changes[name] = own.Versions
			case slices.Contains(byHand, own.command):
				t.report(host, audit.Warning, "what the unit staged for it was taken back")
			default:
				t.report(host, audit.Info, "what \"git "+own.command+"\" staged for it was taken back, so your next commit leaves it as it is")
			}
		}
		return nil
	})
	if err != nil || len(changes) == 0 {
		return err
	}
	return t.save(nil, t.host.With(changes), nil)
}

// isUsersConflict says whether both sides of a conflict are vouched for.
func isUsersConflict(v *history.Voucher, entries index.Versions) bool {
	const base = 1
	return len(entries) > 0 && !slices.ContainsFunc(entries, func(e index.Entry) bool {
		return e.Stage == 0 || e.Stage != base && !v.Vouches(e.Name, history.NewVersion(e.Mode(), e.ID()))
	})
}

func (t *tree) report(path string, severity audit.Severity, detail string) {
	t.Record(audit.Event{Kind: audit.PathReverted, Severity: severity, Source: audit.FromBroker, Path: path, Rule: rules.Staging.Pattern, Detail: detail})
}

// lock waits a moment for the host's git.
func (t *tree) lock() (unlock func(), err error) {
	const attempts, pause = 40, 25 * time.Millisecond
	name := t.Now(t.Dir) + "/index.lock"
	for range attempts {
		if err = unix.Mknod(name, unix.S_IFREG|0o600, 0); !errors.Is(err, unix.EEXIST) {
			return func() { _ = unix.Unlink(name) }, err
		}
		time.Sleep(pause)
	}
	return nil, errors.New("the index is locked")
}
