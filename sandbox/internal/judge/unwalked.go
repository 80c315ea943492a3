package judge

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/mounts"
)

// Among packages and far down a mount, the user's files lie beside those that installers unpack and remove.
// So a rule holds there only for what was there before, and is not plainly a package's.

// guardUnwalked returns the guard that holds for a name where no walk goes.
func (q *question) guardUnwalked(n *name) (mounts.Refusal, bool, error) {
	r, packages, matches := n.at.Unwalked()
	if !matches || n.bind.Staged {
		return r, false, nil
	}
	r.Tree = ""
	if err := n.Look(q.files); err != nil {
		return r, false, err
	}
	if r.Kind == mounts.Hide {
		// It is the unit's to read if the unit has made it.
		q.decision.noted = q.decision.noted || n == &q.to && q.Creates()
		return r, q.reveals(n) && q.isHidden(n.Entry, r), nil
	}
	q.decision.noted = q.decision.noted || n == &q.to
	return r, !packages && q.writes(n) && q.isUsers(r), nil
}

// reveals says whether a change would let the unit read what a name holds.
func (q *question) reveals(n *name) bool {
	if q.Op == fileop.Open {
		return q.Flags&unix.O_ACCMODE != unix.O_WRONLY && q.Flags&unix.O_TRUNC == 0
	}
	return q.From != nil && q.from.bind == q.to.bind && (n == &q.from || q.Exchanges())
}

func (j *Judge) isHidden(file *fileop.Entry, r mounts.Refusal) bool {
	content := func() []byte {
		text, _, _ := j.files.Read(file, pattern.MaxCertificates) // What cannot be read is hidden.
		return text
	}
	return file.Type == unix.DT_REG && j.repos.Writer(file.ID) == repos.NotTheUnit && !pattern.Published(r.Rule.Pattern, file.Name, content)
}

// writes says whether a change gives a name other content.
func (q *question) writes(n *name) bool {
	return q.Op != fileop.Remove && q.Op != fileop.Alter && (n == &q.to || q.Op == fileop.Link || q.Exchanges())
}

// isUsers says whether a match lies in a directory of the user's, and not in a cache or in one that has been made during the run.
// A repository so far down is left to git, since its files cannot follow.
func (q *question) isUsers(r mounts.Refusal) bool {
	dir := fileop.At(filepath.Dir(r.Top))
	if repos.AmongPackages(q.plan, dir.Path) {
		return false
	}
	if dir.Look(q.files) != nil {
		return true
	}
	byGit := q.MakesDir() || writerOf(q.Change) == repos.ItsGit
	return q.repos.IsOld(dir.Info) && (!byGit || !q.inWorkTree(dir.Path))
}

func (q *question) inWorkTree(dir string) bool {
	_, err := q.files.Stat(fileop.At(dir + "/.git"))
	return err == nil || len(dir) > len(q.to.bind.Target) && q.inWorkTree(filepath.Dir(dir))
}

// guardOtherName returns the guard on a file to which the host has given one more name during the run.
func (q *question) guardOtherName(n *name) (mounts.Refusal, bool, error) {
	if n.File < 0 || !n.shared() {
		return mounts.Refusal{}, false, nil
	}
	if err := n.Look(q.files); err != nil || n.Links < 2 {
		return mounts.Refusal{}, false, err
	}
	r, guarded := q.plan.OtherName(mounts.FileID(n.ID))
	r.Top, r.Expected = n.Path, guarded && q.plan.Expects(n.Path)
	return r, guarded, nil
}
