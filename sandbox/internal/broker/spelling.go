package broker

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox/internal/judge"
)

// On NTFS and the like, ENV~1 and .ENV reach .env, and pass its mount. The judge
// and the undo log are only given the names that directories list.

func (b *Broker) reach(plan *mounts.Plan, path string) (spelling.Reach, error) {
	if top, loose := plan.Loose(path); loose {
		return b.lister.Find(top, path)
	}
	return spelling.Reach{Listed: path, Bare: path}, nil
}

// respell gives the entries of a change their listed names. It returns a decision if that settles the matter.
func (b *Broker) respell(plan *mounts.Plan, c *fileop.Change) (d judge.Decision, decided bool) {
	if !plan.HasLoose() {
		return d, false
	}
	bare, differs := *c, false
	if c.From != nil {
		bare.From = new(*c.From)
	}
	for i, entry := range c.Entries() {
		reach, err := b.reach(plan, entry.Path)
		if err != nil {
			return judge.Decision{Action: judge.Fail, Err: err}, true
		}
		setPath(entry, keepCapitals(plan, entry.Path, reach.Listed))
		setPath(bare.Entries()[i], reach.Bare)
		differs = differs || reach.Bare != reach.Listed
		if top, loose := plan.Loose(entry.Path); loose && c.Op != fileop.Read {
			setPath(entry, b.lister.First(top, entry.Path))
			if plan.At(entry.Path).Aliased() && isStale(entry) {
				return judge.Decision{Action: judge.Fail, Err: unix.ESTALE}, true
			}
		}
	}
	if !differs {
		return d, false
	}
	return b.decideBare(plan, c, &bare)
}

// isStale says whether the kernel has a name for a file that has been replaced under another
// of its names. The change would then destroy the new file, and undo would keep nothing.
func isStale(entry *fileop.Entry) bool {
	if entry.Dir < 0 || entry.File >= 0 {
		return false
	}
	handle, err := safefs.Open(entry.Dir, entry.Name, unix.O_PATH)
	if err != nil {
		return false
	}
	defer unix.Close(handle)
	var st unix.Statx_t
	err = unix.Statx(handle, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_NLINK, &st)
	return err != nil || st.Nlink == 0
}

// keepCapitals leaves a name as it was asked for if the listing only lacks its capitals. Some drivers list HEAD
// as head, and whoever uses both names is given the old file under one of them after a rename.
func keepCapitals(plan *mounts.Plan, asked, listed string) string {
	if asked == listed || !plan.At(listed).Caseless() {
		return listed
	}
	names := strings.Split(listed, "/")
	for i, name := range strings.Split(asked, "/") {
		if strings.ToLower(name) == names[i] {
			names[i] = name
		}
	}
	return strings.Join(names, "/")
}

func setPath(entry *fileop.Entry, path string) {
	if entry.Path != path {
		entry.Path, entry.Name = path, filepath.Base(path)
	}
}

// decideBare judges a change to "AGENTS.md." or "AGENTS.md:x" as one to AGENTS.md, since no look
// can tell whether the file system will take it so. If nobody minds that, the change has its usual way.
func (b *Broker) decideBare(plan *mounts.Plan, c, bare *fileop.Change) (d judge.Decision, decided bool) {
	d = b.judge.Decide(plan, bare)
	switch {
	case d.Action == judge.Allow && d.CommonDir == "" && !d.Reshapes:
		return d, false
	case d.Action == judge.Refuse:
		d.Err, d.Shared = unix.EROFS, false
	case d.Action == judge.Hide:
		c.Entry = bare.Entry
	case d.Action > judge.Hide:
		d = judge.Decision{Action: judge.Fail, Err: unix.EINVAL}
	}
	return d, true
}

// underListedName finds a file again by its listed path. A mount may show something
// else there, and the kernel may cache a size and times for each of a file's names.
func (w *Worker) underListedName(f file) (file, error) {
	plan := w.Guards.Plan()
	if !plan.HasLoose() || f.handle < 0 || f.dir < 0 {
		return f, nil
	}
	entry := f.entry()
	if err := w.locate(&entry, false); err != nil {
		return f, err
	}
	reach, err := w.reach(plan, entry.Path)
	if err != nil || reach.Listed == entry.Path {
		return f, err
	}
	path := reach.Listed
	if r, guarded := plan.At(path).Refusal(); !guarded || r.ReadOnly {
		path = keepCapitals(plan, entry.Path, path)
	}
	dir, last := filepath.Split(path)
	if f.dir, err = w.hold(safefs.Open(w.Root, "."+dir, unix.O_PATH|unix.O_DIRECTORY)); err != nil {
		return f, err
	}
	f.name.name = last
	if f.handle, err = w.hold(safefs.Open(f.dir, last, unix.O_PATH)); err != nil {
		return f, err
	}
	f.info, err = safefs.StatEntry(f.handle, "")
	return f, err
}
