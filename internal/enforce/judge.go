package enforce

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/journal"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// judge is the state behind Perform.
type judge struct {
	git Git
	// names is held from the finding of a path until the change is made. Whatever
	// can give other names a new meaning holds it alone: renames, links and git's own
	// names. So does the binding of a socket, whose path is looked up a second time.
	names sync.RWMutex
	last  atomic.Pointer[lookedUp]
	repos
	drafts
	fresh freshFiles
}

// lookedUp is the last directory that was judged. Changes come in runs.
type lookedUp struct {
	plan *mounts.Plan
	dir  string
	at   mounts.Place
	// plain says that nothing on the way to it means anything to git.
	plain bool
}

// refusal is a change that the plan forbids.
type refusal struct {
	mounts.Refusal
	path, detail string
}

func (r *refusal) Error() string { return r.path + " is guarded" }

// UseGit must be called, if at all, before the unit starts.
func (e *Enforcer) UseGit(g Git) { e.judge.git = g }

// Perform judges a change, and has do make it unless it is refused. The error
// holds the errno for the unit, or is ErrAgain. The descriptor is the caller's to close.
//
// The calling thread must have no more rights than the unit, and do must act
// on the handles in the change and follow no link.
func (e *Enforcer) Perform(c *Change, do Do) (int, error) {
	e.installDrafts()
	fd, err := e.performLocked(c, do)
	if err == nil {
		return fd, nil
	}
	if wait, ok := errors.AsType[tooFresh](err); ok {
		time.Sleep(time.Duration(wait))
		return -1, ErrAgain
	}
	if r, ok := errors.AsType[*refusal](err); ok {
		return e.refuse(c, r)
	}
	if errors.Is(err, unix.EROFS) {
		e.record(c, &refusal{path: c.Path, Refusal: mounts.Refusal{Rule: policy.Rule{Pattern: audit.RuleSystem}}})
	}
	return fd, err
}

func (e *Enforcer) performLocked(c *Change, do Do) (int, error) {
	if c.Op == Rename || c.Op == Link || c.Op == Make && c.Mode == unix.S_IFSOCK || c.Op != Read && (c.Dir < 0 && c.Op == Open || isGitName(c.Name)) {
		e.judge.names.Lock()
		defer e.judge.names.Unlock()
	} else {
		e.judge.names.RLock()
		defer e.judge.names.RUnlock()
	}
	for _, entry := range c.entries() {
		if err := e.place(entry); err != nil {
			return -1, err
		}
	}
	if c.Op == Read {
		return e.read(c, do)
	}
	if err := e.checkNames(c); err != nil {
		return -1, err
	}
	if _, guarded := c.at.Refusal(); c.Op == Rename && c.info.MountRoot && !guarded {
		return -1, e.saveOverMount(c)
	}
	if c.bind.Staged || c.Host == "" && (c.From == nil || c.From.Host == "") {
		return do(c)
	}
	if !c.plain || c.From != nil {
		var err error
		if do, err = e.checkGit(c, do); err != nil {
			return -1, err
		}
	}
	if err := e.checkMove(c); err != nil {
		return -1, err
	}
	if err := e.checkLinks(c); err != nil {
		return -1, err
	}
	if err := e.judge.fresh.check(c); err != nil {
		return -1, err
	}
	return e.carryOut(c, do)
}

// place fills in where an entry is, and what the plan says of it.
func (e *Enforcer) place(entry *Entry) error {
	dir, err := e.ns.locate(entry)
	if err != nil || entry.Path == "" {
		entry.parent = e.Plan().At("/")
		entry.at = entry.parent
		return err
	}
	last := e.judge.last.Load()
	if plan := e.Plan(); last == nil || last.plan != plan || last.dir != dir {
		last = &lookedUp{plan, dir, plan.At(dir), !e.inKnownRepo(dir) && !slices.ContainsFunc(strings.Split(dir, "/"), isGitName)}
		e.judge.last.Store(last)
	}
	entry.parent, entry.at = last.at, last.at.Entry(entry.Name)
	entry.plain = last.plain && !isGitName(entry.Name) && entry.Name != "packed-refs"
	entry.Host, entry.bind = entry.at.Host()
	return nil
}

// checkNames applies the plan to the names in a change.
func (e *Enforcer) checkNames(c *Change) error {
	for _, entry := range c.entries() {
		r, guarded := entry.at.Refusal()
		if entry.plain = entry.plain && !guarded; entry.bind.Staged {
			// Whatever else the unit puts on an overlay is judged when it is applied.
			guarded = guarded && e.Plan().Mounts(r.Top)
		} else if guarded && r.Kind != mounts.Pin {
			r, guarded = e.spare(entry, r)
		}
		moves := c.Op == Remove || c.Op == Rename
		if guarded || moves {
			if err := entry.look(); err != nil {
				return err
			}
		}
		switch {
		case guarded && !permits(c, entry, r):
			return &refusal{Refusal: r, path: entry.Path}
		// The plan goes by the unit's paths, so those of its binds must stay as they are.
		case c.Op == Rename && entry.at.LeadsToBind():
			return unix.EBUSY
		// We act from outside the unit's namespace, where the kernel sees no mount in the way.
		case moves && entry.info.MountRoot && (entry == c.From || c.Op == Remove):
			return unix.EBUSY
		}
	}
	if c.Op == Symlink && !c.bind.Staged && c.parent.Leads(c.Name) {
		return e.refuseLink(&c.Entry)
	}
	return nil
}

// permits names the few things that may be done to a guarded path.
func permits(c *Change, entry *Entry, r mounts.Refusal) bool {
	switch {
	case r.Kind == mounts.Pin:
		return c.Op != Remove && c.Op != Rename
	case r.Way:
		return c.makesDir() || entry.Type == unix.DT_DIR && (c.Op == Alter || c.Op == Remove)
	case r.ReadOnly && c.Op == Link && entry == c.From:
		return true // The kernel refuses it, and package managers then copy.
	case r.Kind == mounts.Protect && c.Op == Open:
		// A read-only mount leaves pipes and devices writable too.
		return entry.Type == unix.DT_FIFO || entry.Type == unix.DT_CHR
	}
	// A repository's configuration is judged by its content.
	return r.Rule == rules.Config && r.Via == "" && !entry.bind.Staged && c.Op == Rename && entry != c.From && isConfig(entry.Name)
}

func (e *Enforcer) refuseLink(entry *Entry) error {
	return &refusal{path: entry.Path, detail: "a link here could put anything at a protected path below it",
		Refusal: mounts.Refusal{Kind: mounts.Protect, Rule: wayRule, Expected: e.Plan().Expects(entry.Path)}}
}

var wayRule = policy.Rule{Pattern: "way to a protected path", Origin: policy.Origin{Source: "built in"}}

// carryOut makes a change that has been found permissible.
func (e *Enforcer) carryOut(c *Change, do Do) (fd int, err error) {
	for _, entry := range c.entries() {
		if entry.Host != "" && (entry != c.From || c.Op == Rename) {
			e.journal.Add(entry.Host, journalKind(c))
		}
	}
	if c.GitDir != "" && e.judge.git != nil {
		fd, err = e.aroundGit(c, do)
	} else {
		fd, err = e.doTracked(c, do)
	}
	if err != nil && fd >= 0 {
		unix.Close(fd)
		fd = -1
	}
	if err == nil {
		e.judge.fresh.note(c)
		e.noteActivity(c)
	}
	return fd, err
}

func (e *Enforcer) aroundGit(c *Change, do Do) (int, error) {
	fd := -1
	err := e.judge.git.Around(*c, func() (err error) {
		fd, err = e.doTracked(c, do)
		return err
	})
	return fd, err
}

func (e *Enforcer) noteActivity(c *Change) {
	did := audit.Activity{Kind: audit.DidWrite, Path: c.Path}
	switch {
	case c.Host == "" || safefs.Within(e.o.StateDir, c.Host):
		return
	case c.Op == Remove:
		did.Kind = audit.DidRemove
	case c.Op == Rename:
		did.Kind, did.From = audit.DidRename, c.From.Path
	}
	e.o.Observer.Did(did)
}

func journalKind(c *Change) journal.Kind {
	switch {
	case c.Op == Open:
		return journal.Opened
	case c.Op == Rename && c.From.Type == unix.DT_DIR:
		return journal.Moved
	}
	return journal.Changed
}

// refuse gives git its chance at a change, and otherwise records the refusal.
func (e *Enforcer) refuse(c *Change, r *refusal) (int, error) {
	if e.judge.git != nil && c.Host != "" && !c.bind.Staged {
		file, taken, err := e.judge.git.Follow(*c, r.Refusal)
		switch {
		case taken && file != nil:
			defer file.Close()
			return unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		case taken:
			return -1, err
		case err != nil:
			r.detail = err.Error()
		}
	}
	// The kernel reports these before it looks at the mount, and they are no attempt on anything.
	source := &c.Entry
	if c.From != nil {
		source = c.From
	}
	switch {
	case source.look() == nil && source.Type == 0 && (c.From != nil || !c.creates()):
		return -1, unix.ENOENT
	case c.look() == nil && c.Type != 0 && c.creates() && (c.Op != Rename || c.Flags&unix.RENAME_NOREPLACE != 0):
		return -1, unix.EEXIST
	case c.Op == Remove && r.Kind == mounts.Pin:
		// Git and others remove a directory just to see whether it is empty.
		if entries, _ := listEntry(c.Dir, c.Name); len(entries) > 0 && c.Flags&unix.AT_REMOVEDIR != 0 {
			return -1, unix.ENOTEMPTY
		}
	}
	e.record(c, r)
	return -1, unix.EROFS
}

func (e *Enforcer) record(c *Change, r *refusal) {
	e.recordBy(c.Caller.Process(), c, r)
}

func (e *Enforcer) recordBy(process *audit.Process, c *Change, r *refusal) {
	e.o.Observer.Record(audit.Event{
		Kind: audit.WriteBlocked, Source: audit.FromBroker, Path: r.path, Rule: r.Rule.Pattern, Origin: r.Rule.Origin.String(),
		Expected: r.Expected, Syscall: c.Syscall, Errno: "EROFS", Process: process, Detail: r.detail,
	})
}
