package judge

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// checkMove judges what a rename or a link does beyond its own two names: a
// directory takes all that is in it along, and a symbolic link opens a way.
func (q *question) checkMove() error {
	if q.From == nil {
		return nil
	}
	if err := q.From.Look(q.files); err != nil {
		return err
	}
	return q.eachWay(func(from, to *name) error {
		switch {
		case from.Type == unix.DT_LNK && to.parent.Leads(to.Name):
			return refuseWay(q.plan, to.Path)
		case from.Type != unix.DT_DIR || q.Op != fileop.Rename:
			return nil
		}
		m := move{Judge: q.Judge, plan: q.plan, toPath: to.Path, from: q.repos.At(q.plan, from.Path), to: q.repos.Place(q.plan, to.Path)}
		if q.inOwnRepo(from) && q.inOwnRepo(to) {
			m.to = q.repos.At(q.plan, to.Path)
		}
		m.setAside = q.decision.Action == SetAside
		return m.checkAll(from.Entry)
	})
}

func (q *question) inOwnRepo(n *name) bool {
	top := q.repos.UnitsTree(mounts.Refusal{Top: n.Path})
	return top != "" && q.repos.HasOwnRepo(q.plan, top)
}

// eachWay calls check for the file that a rename or a link takes to a new name, and for the one that an exchange brings back.
func (q *question) eachWay(check func(from, to *name) error) error {
	if q.from.bind != q.to.bind {
		return nil // The kernel refuses it with EXDEV.
	}
	if err := check(&q.from, &q.to); err != nil || !q.Exchanges() {
		return err
	}
	return check(&q.to, &q.from)
}

// move is a directory on the move: what the plan says of where it is, and of where it would be.
type move struct {
	*Judge
	plan     *mounts.Plan
	toPath   string
	from, to mounts.Place
	depth    int
	// setAside says that its commondir file is removed before the move.
	setAside bool

	// At most one of these is set: the entries to look at, how many more may be, or who walks while other changes go on.
	only     doubts
	left     *int
	surveyor *Surveyor
}

var errTooMany = errors.New("the directory has too many entries to walk now")

// commonDepth is how far the "../.." of a commondir file reaches. It would mean another directory after a move.
const commonDepth = 2

func (m move) step(entry *fileop.Entry) move {
	step := mounts.Place.Entry
	if entry.Type == unix.DT_DIR {
		step = mounts.Place.Step
	}
	m.from, m.to = step(m.from, entry.Name), step(m.to, entry.Name)
	m.toPath = safefs.Join(m.toPath, entry.Name)
	m.depth, m.setAside, m.only = m.depth+1, false, m.only[entry.Name]
	return m
}

// check walks a directory for as far as either of its places can have guarded names.
func (m move) check(dir *fileop.Entry) error {
	if m.repos.IsClone(dir.Path) {
		m.from, m.to = m.from.InClone(), m.to.InClone()
	}
	if !m.from.Live() && !m.to.Live() && !m.from.MayHide() && !repos.AreUsers(m.plan, dir.Path) && m.depth >= commonDepth {
		return nil
	}
	err := m.list(dir)
	if errors.Is(err, fs.ErrPermission) {
		return unix.EXDEV // We cannot see what it holds. This has mv copy what it can.
	}
	return err
}

func (m move) list(dir *fileop.Entry) error {
	switch {
	case m.surveyor != nil:
		return m.files.ListOpen(dir, m.surveyEntry)
	case m.only == nil:
		return m.files.List(dir, m.checkEntry)
	}
	for name := range m.only {
		entry := fileop.At(safefs.Join(dir.Path, name))
		info, err := m.files.Stat(entry)
		if errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			m.only = nil // It lies in a closed directory, or too deep for a path.
			return m.list(dir)
		}
		entry.Type = info.Type
		if err := m.checkEntry(entry); err != nil {
			return err
		}
	}
	return nil
}

// surveyEntry goes on after an objection, which may have gone by the time that the rename is judged.
func (m move) surveyEntry(entry *fileop.Entry) error {
	if m.checkEntry(entry) != nil {
		rel, _ := safefs.Rel(m.surveyor.dir.Path, entry.Path)
		m.surveyor.doubt(rel)
	}
	return nil
}

func (m move) checkEntry(entry *fileop.Entry) error {
	if m.left != nil {
		if *m.left--; *m.left < 0 {
			return errTooMany
		}
	}
	next := m.step(entry)
	r, guarded := next.from.Refusal()
	if guarded && (r.Kind != mounts.Pin || entry.Type != unix.DT_DIR) || next.from.Mounted() {
		return &Refusal{Refusal: r, Path: entry.Path}
	}
	if r, guarded := next.to.Refusal(); guarded && r.Kind != mounts.Pin {
		return &Refusal{Refusal: r, Path: next.toPath}
	}
	if err := m.checkHidden(entry, next); err != nil {
		return err
	}
	switch {
	case m.setAside && entry.Name == "commondir":
	case entry.Type == unix.DT_LNK && m.to.Leads(entry.Name):
		return refuseWay(m.plan, next.toPath)
	case rules.Is(entry.Name, "commondir") && m.depth < commonDepth && m.plan.GuardsGit():
		return unix.EXDEV
	case rules.Is(entry.Name, ".git") && m.plan.GuardsGit() && !m.repos.Owns(m.plan, entry.Path):
		return refuse(m.plan, entry.Path, rules.Pointer, "")
	case rules.Is(entry.Name, ".git") && entry.Type == unix.DT_DIR:
		if err := checkOutside(m.to, mounts.OwnRepo); err != nil {
			return err
		}
		return next.check(entry)
	case rules.Is(entry.Name, ".git"):
		return checkOutside(m.to, mounts.Linked)
	case entry.Type == unix.DT_DIR:
		return next.check(entry)
	}
	return nil
}

// checkHidden keeps a file that is hidden only by its name from losing that name.
func (m move) checkHidden(entry *fileop.Entry, next move) error {
	r, _, matches := next.from.Unwalked()
	there, _, stays := next.to.Unwalked()
	if !matches || r.Kind != mounts.Hide || stays && there.Rule == r.Rule {
		return nil
	}
	var err error
	if entry.Info, err = m.files.Stat(entry); err != nil || !m.isHidden(entry, r) {
		return err
	}
	return &Refusal{Refusal: r, Path: entry.Path}
}
