package changes

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// Action is one write. After any number of them, a new plan finishes the job.
type Action func() error

// writer turns a plan into actions.
type writer struct {
	*Plan
	keep fileop.Keeper
	// parked says where each moving file waits, by the path that it had.
	parked map[string]string
	// mended holds the files that have been changed in place, as their other names show too.
	mended map[safefs.ID]bool
}

// Actions opens directories, clears paths from the bottom up, fills them from the top
// down, and lastly gives directories their modes and times.
func (p *Plan) Actions(keep fileop.Keeper) []Action {
	w := &writer{Plan: p, keep: keep, parked: map[string]string{}, mended: map[safefs.ID]bool{}}
	var open, empty, fill, twins, finish []Action
	for _, t := range p.sorted(func(t *task) string { return t.At }) {
		if t.closed() {
			open = append(open, func() error { return w.chmod(t.At, t.have.Mode|0o700) })
		}
		if t.Leaves {
			w.parked[t.At] = w.parking(t.At)
			empty = append(empty, func() error { return w.park(t) })
		} else if t.removes() {
			empty = append(empty, func() error { return w.remove(t) })
		}
	}
	for _, t := range p.sorted(func(t *task) string { return string(t.Path) }) {
		if t.From != "" && w.parked[t.From] == "" && t.New.Kind != Directory {
			continue // The host has deleted what was to move here.
		}
		if t.New.Kind == Directory && (t.closed() || !t.done) {
			finish = append(finish, func() error { return w.finish(t, string(t.Path)) })
		}
		if t.Twin != "" {
			twins = append(twins, w.fill(t)...)
		} else {
			fill = append(fill, w.fill(t)...)
		}
	}
	slices.Reverse(empty)
	slices.Reverse(finish)
	return slices.Concat(open, empty, fill, twins, finish)
}

// sorted has each directory before what is in it.
func (p *Plan) sorted(name func(*task) string) []*task {
	tasks := make([]*task, len(p.tasks))
	for i := range p.tasks {
		tasks[i] = &p.tasks[i]
	}
	slices.SortStableFunc(tasks, func(a, b *task) int { return strings.Compare(name(a), name(b)) })
	return tasks
}

func (t *task) closed() bool { return t.have.Kind == Directory && t.have.Mode&0o700 != 0o700 }

// removes says whether what is there must go first. A file gives way to another in one rename.
func (t *task) removes() bool {
	switch {
	case t.done || t.Leaves || t.have.Kind == Absent:
		return false
	case t.have.Kind == Directory:
		return t.New.Kind != Directory || t.From != ""
	}
	return t.New.Kind == Absent || t.New.Kind == Directory
}

// fill returns the actions that bring a path's new file.
func (w *writer) fill(t *task) (actions []Action) {
	name, have := string(t.Path), t.have
	if t.done || t.New.Kind == Absent {
		return nil
	} else if t.Leaves || t.removes() {
		have = Entry{}
	}
	if have.Kind == Absent && t.Conflict != "" {
		actions = append(actions, func() error { return w.makeParents(name) })
	}
	arrive := func(from *safefs.Dir, source string) Action {
		return func() error { return w.replace(from, source, name, have) }
	}
	mend := func() error { return w.mend(t) }
	switch parked := w.parked[t.From]; {
	case parked != "":
		return append(actions, arrive(w.Root, parked), mend)
	case t.Take != "" && t.Ready:
		return append(actions, arrive(w.Source, t.Take))
	case t.Take != "":
		return append(actions, arrive(w.Source, t.Take), mend)
	case t.Stays:
		return append(actions, func() error { return w.still(name, have) }, mend)
	case t.New.Kind != Directory:
		return append(actions, func() error { return w.prepare(t) }, arrive(w.Root, w.beside(name)))
	case have.Kind == Absent:
		return append(actions, func() error { return w.mkdir(name, 0o700) })
	}
	return nil
}

// parking names a place in the nearest directory above a path that stays where it is.
func (w *writer) parking(name string) string {
	stays := path.Dir(name)
	for dir := stays; dir != "."; dir = path.Dir(dir) {
		if t := w.now[dir]; t != nil && (t.Leaves || t.removes()) {
			stays = path.Dir(dir)
		}
	}
	return path.Join(stays, w.Temporary+"-"+strconv.Itoa(len(w.parked)))
}

func (w *writer) park(t *task) error {
	if err := w.still(t.At, t.have); err != nil {
		return err
	}
	return w.replace(w.Root, t.At, w.parked[t.At], Entry{})
}

// beside is where the new version of a path waits to be renamed into place.
func (p *Plan) beside(name string) string { return path.Join(path.Dir(name), p.Temporary) }

// Sweep removes what an interrupted attempt had prepared.
func (p *Plan) Sweep() error {
	swept := map[string]bool{}
	for _, t := range p.tasks {
		name := p.beside(t.At)
		if swept[name] {
			continue
		}
		swept[name] = true
		// Looking first spares read-only directories.
		left, err := Look(p.Root, name)
		if err == nil && left.Kind != Absent {
			err = p.Root.At("remove", name, func(dir int, base string) error { return unix.Unlinkat(dir, base, 0) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// write makes one call, once the keeper has been told.
func (w *writer) write(verb, name string, c fileop.Change, do func(dir int, base string) error) error {
	return w.Root.At(verb, name, func(dir int, base string) error {
		c.Entry = fileop.Entry{Dir: dir, Name: base, File: -1, Host: w.Root.Path(name)}
		return w.keep(&c, func() error { return do(dir, base) })
	})
}

func (w *writer) mkdir(name string, mode uint32) error {
	defer w.Root.Forget()
	return w.write("mkdir", name, fileop.Change{Op: fileop.Make, Mode: unix.S_IFDIR}, func(dir int, base string) error { return unix.Mkdirat(dir, base, mode) })
}

func (w *writer) makeParents(name string) error {
	dir := path.Dir(name)
	if have, err := Look(w.Root, dir); err != nil || have.Kind != Absent {
		return err
	}
	if err := w.makeParents(dir); err != nil {
		return err
	}
	return w.mkdir(dir, 0o777)
}

// prepare makes a path's new file under the temporary name.
func (w *writer) prepare(t *task) error {
	temporary := w.beside(string(t.Path))
	if twin := string(t.Twin); twin != "" {
		have, err := Look(w.Root, twin)
		// One whose details are known need not be readable.
		holds := t.New.Bits != 0 && have.Alike(t.New) && have.Finished(t.New) || w.holds(twin, have, t.Change)
		if err == nil && holds && w.link(twin, temporary) == nil {
			return nil
		}
	}
	err := w.write("create", temporary, fileop.Change{Op: fileop.Make}, func(dir int, base string) error {
		switch t.New.Kind {
		case Symlink:
			return unix.Symlinkat(string(t.New.Target), dir, base)
		case Special:
			return unix.Mknodat(dir, base, t.New.Bits&unix.S_IFMT|0o600, int(t.New.Stands))
		}
		if t.Content == "" && t.New.Size == 0 {
			return unix.Mknodat(dir, base, unix.S_IFREG|0o600, 0)
		}
		return safefs.Cause(CopyFile(w.holder(t.Change), string(t.Content), w.Root, temporary, t.New.Mode))
	})
	if err != nil || t.New.Bits == 0 {
		return err
	}
	return w.finish(t, temporary)
}

func (w *writer) link(source, dest string) error {
	return w.Root.At("link", source, func(fromDir int, fromBase string) error {
		from := &fileop.Entry{Dir: fromDir, Name: fromBase, File: -1, Host: w.Root.Path(source)}
		return w.write("link", dest, fileop.Change{Op: fileop.Link, From: from}, func(dir int, base string) error {
			return unix.Linkat(fromDir, fromBase, dir, base, 0)
		})
	})
}

// still fails if the host has changed a path since the plan was made.
func (w *writer) still(name string, have Entry) error {
	now, err := Look(w.Root, name)
	if err != nil || now.Kind == Directory && have.Kind == Directory || w.mended[now.ID()] {
		return err
	}
	if now.Kind != have.Kind || now.Target != have.Target || now.Kind == Regular && (now.Size != have.Size || now.Modified != have.Modified) {
		return fmt.Errorf("%q changed just now", w.Show(name))
	}
	return nil
}

func (w *writer) remove(t *task) error {
	if err := w.still(t.At, t.have); err != nil {
		return err
	}
	c := fileop.Change{Op: fileop.Remove}
	if t.have.Kind == Directory {
		c.Flags = unix.AT_REMOVEDIR
		defer w.Root.Forget()
	}
	return w.write("remove", t.At, c, func(dir int, base string) error { return unix.Unlinkat(dir, base, c.Flags) })
}

// replace renames a file onto a path that still has what it had.
func (w *writer) replace(from *safefs.Dir, source, name string, have Entry) error {
	if from == w.Root && source != w.beside(name) {
		defer w.Root.Forget() // It may be a directory.
	}
	err := from.At("move", source, func(fromDir int, fromBase string) error {
		c := fileop.Change{Op: fileop.Rename, From: &fileop.Entry{Dir: fromDir, Name: fromBase, File: -1}}
		if from == w.Root {
			c.From.Host = from.Path(source)
		}
		return w.write("replace", name, c, func(dir int, base string) error {
			// Where the file system has it, this is quicker than a look, and leaves no gap.
			if have.Kind == Absent && unix.Renameat2(fromDir, fromBase, dir, base, unix.RENAME_NOREPLACE) == nil {
				return nil
			} else if err := w.still(name, have); err != nil {
				return err
			}
			return unix.Renameat(fromDir, fromBase, dir, base)
		})
	})
	if inner, ok := errors.AsType[*fs.PathError](errors.Unwrap(err)); ok {
		return inner
	}
	return err
}

// Flush puts the file system of a directory on disk, before the source of its changes may go.
func (p *Plan) Flush(name string) error {
	dir, err := p.Root.Read(name)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}
