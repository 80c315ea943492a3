package pending

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/safefs"
)

// judgeIndex is for a git directory that the unit made. An index that is removed comes back with "git reset".
func judgeIndex(r *repo, _ *file, _ []byte) verdict {
	staged, err := r.index()
	if err == nil {
		err = staged.Check()
	}
	if err != nil {
		return verdict{why: err.Error(), changed: true}
	}
	changes, err := r.unvouched(staged)
	if err != nil {
		return verdict{why: err.Error(), changed: true}
	}
	v := verdict{changed: !staged.Whole() || len(changes) > 0}
	for name := range changes {
		v.why = fmt.Sprintf("\"git restore\" would change %s", name)
	}
	if v.changed {
		v.content = staged.With(changes).Bytes()
	}
	return v
}

// unvouched returns what HEAD has, for each guarded path at which an index stages something that is not the user's.
func (r *repo) unvouched(staged *index.File) (changes map[string]index.Versions, err error) {
	changes = map[string]index.Versions{}
	for _, e := range staged.Entries {
		const base = 1
		if e.Stage == base || !r.guards(e.Name) {
			continue
		}
		if err := r.open(); errors.Is(err, errGone) || safefs.Gone(err) {
			return nil, nil // Git cannot use the work tree either.
		} else if err != nil {
			return nil, fmt.Errorf("the commits cannot be read: %w", err)
		}
		head := r.voucher.Resolve("HEAD")
		version := history.NewVersion(e.Mode(), e.ID())
		atHead, err := r.voucher.VersionAt(head, e.Name)
		switch {
		case err != nil:
			return nil, err
		case version == atHead || r.voucher.Vouches(e.Name, version) || strings.HasSuffix(e.Name, "/") || r.fileHolds(e):
		case atHead == history.Version{}:
			changes[e.Name] = nil
		default:
			changes[e.Name] = index.Versions{index.NewEntry(e.Name, atHead.Mode, atHead.RawID())}
		}
	}
	return changes, nil
}

func (r *repo) fileHolds(e index.Entry) bool {
	content, _, err := safefs.ReadAt(unix.AT_FDCWD, r.Now(safefs.Join(r.root, e.Name)), maxFile)
	return err == nil && (e.Holds(content) || e.Flags&gitdir.IntentToAdd != 0)
}
