package judge

import (
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

// checkLinks keeps out of git directories all but directories, and regular files with one name.
func (q *question) checkLinks() error {
	kind := q.Mode & unix.S_IFMT
	special := q.Op == fileop.Make && kind != 0 && kind != unix.S_IFREG && kind != unix.S_IFDIR
	switch {
	case !q.plan.GuardsGit():
	case q.Op == fileop.Symlink || special:
		if to := q.search(&q.to); to.Dir != "" && !rules.IsProbe(to.Rel(), q.Target) {
			return q.refuseLink(q.Path)
		}
	case q.Op == fileop.Link:
		return q.eachWay(q.checkSecondName)
	case q.Op == fileop.Rename && q.Flags&unix.RENAME_WHITEOUT != 0 && q.search(&q.from).Dir != "":
		return q.refuseLink(q.From.Path) // It would leave a device there.
	case q.Op == fileop.Rename:
		return q.eachWay(q.checkArrival)
	}
	return nil
}

// search places a name as it will be once the change is made.
func (q *question) search(n *name) repos.Part {
	if n.founds {
		return repos.Part{Dir: filepath.Dir(n.Path), Name: n.Name}
	}
	return q.repos.Search(q.plan, n.bind.Target, n.Path)
}

func (q *question) checkSecondName(from, to *name) error {
	first, second := q.search(from), q.search(to)
	switch {
	case from.Type == unix.DT_REG && rules.IsStore(first.Rel()) && rules.IsStore(second.Rel()):
	case second.Dir != "":
		return q.refuseLink(to.Path)
	case first.Dir != "":
		return q.refuseLink(from.Path)
	}
	return nil
}

func (q *question) checkArrival(from, to *name) error {
	if from.Type == 0 || from.Type == unix.DT_REG && from.Links == 1 {
		return nil
	}
	part := q.search(to)
	if part.Dir == "" {
		return nil
	}
	return q.checkPlain(from.Entry, to.Path, part, rules.IsStore(q.search(from).Rel()))
}

// checkPlain looks at a file, or all of a tree, that is to have the path to, at a part of a git directory.
// Stored says that it may have other names, if it ends up among the objects.
func (q *question) checkPlain(entry *fileop.Entry, to string, part repos.Part, stored bool) error {
	info, err := q.files.Stat(entry)
	switch {
	case err != nil:
		return err
	case info.Type == unix.DT_REG && part.Name != "" && rules.KindOf(part.Rel()) == rules.Refused:
		return q.refuse(to, rules.Layout)
	case info.Type == unix.DT_REG && (info.Links == 1 || stored && rules.IsStore(part.Rel())):
		return nil
	case info.Type != unix.DT_DIR:
		return q.refuseLink(to)
	}
	err = q.files.List(entry, func(child *fileop.Entry) error {
		return q.checkPlain(child, safefs.Join(to, child.Name), part.Step(child.Name), stored)
	})
	if errors.Is(err, fs.ErrPermission) {
		return q.refuseLink(to)
	}
	return err
}

func (q *question) refuseLink(path string) error {
	return refuse(q.plan, path, rules.Link, "a git directory may hold only directories and plain files, since git would write through a link")
}
