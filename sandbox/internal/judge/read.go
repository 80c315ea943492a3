package judge

import (
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Plain says that Decide would let the file at a path be read at once. If it is false, ask Decide.
// For a directory that has been seen lately it takes no lock and allocates nothing. It does not keep the path.
func (j *Judge) Plain(plan *mounts.Plan, path string, file safefs.Info) bool {
	if file.Links > 1 {
		if r, guarded := plan.OtherName(mounts.FileID(file.ID)); guarded && r.Kind >= mounts.Hide {
			return false
		}
	}
	dir := j.directory(plan, path[:max(strings.LastIndexByte(path, '/'), 1)])
	if beside, _ := dir.at.Holds(); beside >= mounts.Hide && (file.Born == 0 || j.fresh.left(file) > 0) {
		return false
	}
	return dir.sieve().Passes(path)
}

// checkRead keeps a hidden file from the unit, even while its guard is away.
func (q *question) checkRead() error {
	r, guarded := q.to.at.Refusal()
	if !guarded || r.Kind < mounts.Hide {
		if other, hidden, err := q.hiddenElsewise(); err != nil {
			return err
		} else if hidden {
			r, guarded = other, true
		}
	}
	if guarded && r.Kind >= mounts.Hide && !q.rereads() {
		q.decision = Decision{Action: Hide, Refusal: &Refusal{Refusal: r, Path: q.Path}}
		return nil
	}
	// The host may be saving a hidden file under this name.
	if beside, _ := q.to.parent.Holds(); !guarded && beside >= mounts.Hide {
		return q.checkFresh()
	}
	return nil
}

// hiddenElsewise judges the reading of a file that no mount would hide.
func (q *question) hiddenElsewise() (mounts.Refusal, bool, error) {
	if r, _, matches := q.to.at.Unwalked(); matches && r.Kind == mounts.Hide {
		r.Top = q.Path
		if err := q.Look(q.files); err != nil || q.isHidden(&q.Entry, r) {
			return r, true, err
		}
	}
	r, guarded, err := q.guardOtherName(&q.to)
	return r, guarded && r.Kind >= mounts.Hide, err
}
