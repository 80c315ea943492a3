package broker

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/judge"
)

// call makes a change as the unit asked for it. It acts on the change's handles and follows
// no link. For Open and Read it returns a descriptor, and else -1.
type call func(*fileop.Change) (fd int, err error)

// errAgain says that the names have changed, and that the call must be looked up afresh.
var errAgain = errors.New("look the call up again")

// perform has a change judged, and acts on the decision. The descriptor is the caller's to close.
func (w *Worker) perform(change fileop.Change, do call) (int, error) {
	if err := w.confirm(); err != nil {
		return -1, err
	}
	w.changing = change
	c, d := &w.changing, &w.decision
	c.Syscall, c.Caller = w.call.Name, callingThread{w}
	if w.witnessing {
		w.witness(c)
		return -1, errContinue
	}
	w.drafts.Settle()
	if c.Op == fileop.Read && c.Name == "index" && w.renewView(c) {
		return -1, errAgain
	}
	fd, err := w.judgeAndMake(c, d, do, w.paused)
	if refusal, ok := errors.AsType[*judge.Refusal](err); ok {
		*d = judge.Decision{Action: judge.Refuse, Refusal: refusal, Err: unix.EROFS}
	}
	if why, ok := errors.AsType[fileop.Unkept](err); ok {
		w.Observer.Record(audit.Event{
			Kind: audit.WriteBlocked, Source: audit.FromBroker, Path: c.Path, Rule: audit.RuleUndo,
			Syscall: c.Syscall, Errno: "ENOSPC", Process: c.Caller.Process(), Detail: string(why),
		})
	}
	switch {
	case d.Action == judge.Wait:
		time.Sleep(d.Wait)
		return -1, errAgain
	case d.Action == judge.Survey:
		w.surveyors = append(w.surveyors, d.Surveyor)
		d.Surveyor.Walk()
		return -1, errAgain
	case d.Action == judge.Refuse:
		return w.refuse(c, d)
	case d.Action == judge.Hide && err == nil:
		w.noteHidden(c, d.Refusal)
	case errors.Is(err, unix.EROFS):
		w.record(c, c.Caller.Process(), &judge.Refusal{Path: c.Path, Refusal: mounts.Refusal{Rule: policy.Rule{Pattern: audit.RuleSystem}}})
	}
	return fd, err
}

// change is perform for the calls that return nothing.
func (w *Worker) change(c fileop.Change, do func(*fileop.Change) error) error {
	_, err := w.perform(c, func(c *fileop.Change) (int, error) { return -1, do(c) })
	return err
}

// judgeAndMake keeps names from taking a new meaning between the finding of a path and the change.
func (b *Broker) judgeAndMake(c *fileop.Change, d *judge.Decision, do call, paused uint64) (int, error) {
	if judge.Exclusive(c) {
		b.names.Lock()
		defer b.names.Unlock()
	} else {
		b.names.RLock()
		defer b.names.RUnlock()
	}
	if c.Op == fileop.Rename {
		b.renames.Add(1)
		defer b.renames.Add(1)
	}
	if b.pauses.Load() != paused {
		*d = judge.Decision{Action: judge.Fail}
		return -1, errAgain
	}
	*d = b.decide(c)
	switch {
	case d.Action == judge.Hide && !guard.Covers(c.File):
		return b.Guards.OpenCover(&c.Entry, d.Refusal.Top)
	case d.Action == judge.Survey:
		d.Surveyor.Begin()
		return -1, nil
	case d.Action < judge.Hide:
		return -1, d.Err
	case !d.Shared:
		return b.act(c, d, do)
	}
	return b.carryOut(c, d, do)
}

func (b *Broker) decide(c *fileop.Change) judge.Decision {
	plan := b.Guards.Plan()
	for _, entry := range c.Entries() {
		if err := b.locate(entry, c.Op == fileop.Open || c.Op == fileop.Link); err != nil {
			return judge.Decision{Action: judge.Fail, Err: err}
		}
	}
	if d, decided := b.respell(plan, c); decided {
		return d
	}
	for _, entry := range c.Entries() {
		b.seeThroughView(entry)
	}
	return b.judge.Decide(plan, c)
}

// carryOut is the one way in which the broker changes the host's files.
func (b *Broker) carryOut(c *fileop.Change, d *judge.Decision, do call) (fd int, err error) {
	c.GitDir = d.CommonDir
	if err := b.before(c, d); err != nil {
		return -1, err
	}
	if d.CommonDir == "" && len(d.Pending) == 0 {
		fd, err = b.actAndTell(c, d, do)
	} else {
		fd, err = b.aroundGit(c, d, do)
	}
	if err == nil && (d.Reshapes || c.Exchanges()) {
		b.followPending(c, d)
	}
	if err == nil {
		b.noteActivity(c)
	}
	return fd, err
}

// before is the place to act just before a change to the host's files. The change has
// been allowed, its entries are as they were judged, and an error keeps it from being made.
func (b *Broker) before(c *fileop.Change, d *judge.Decision) error {
	b.Journal.Add(c)
	b.Git.Before(c)
	for _, file := range d.Vetted {
		if err := b.installVetted(c, file); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) aroundGit(c *fileop.Change, d *judge.Decision, do call) (int, error) {
	fd := -1
	act := func() error {
		return b.Pending.Around(c, d.Pending, func() (err error) {
			fd, err = b.actAndTell(c, d, do)
			return err
		})
	}
	var err error
	if d.CommonDir == "" {
		err = act()
	} else {
		err = b.Git.Around(c, d.CommonDir, act)
	}
	if err != nil && fd >= 0 {
		unix.Close(fd)
		fd = -1
	}
	return fd, err
}

func (b *Broker) actAndTell(c *fileop.Change, d *judge.Decision, do call) (int, error) {
	if d.Reshapes {
		b.Repos.Steady.Lock()
		defer b.Repos.Steady.Unlock()
	}
	fd, err := b.act(c, d, do)
	if err != nil {
		return -1, err
	}
	b.judge.Made(b.Guards.Plan(), c, d)
	return fd, nil
}

// act makes a change in the way that the judge has chosen.
func (b *Broker) act(c *fileop.Change, d *judge.Decision, do call) (int, error) {
	if d.Shared {
		do = b.keeping(do)
	}
	switch d.Action {
	case judge.Overwrite:
		return -1, b.saveOverMount(c)
	case judge.Install:
		return -1, b.installConfig(c, d)
	case judge.Draft:
		return b.draftConfig(c, do)
	case judge.Point:
		return writeCommonDir(c, do)
	case judge.Stage:
		return b.stage(c, d.GitDir)
	case judge.Share:
		return b.share(c, d.GitDir, do)
	case judge.Lock:
		return b.makeLock(c, d.GitDir, do)
	case judge.SetAside:
		// Elsewhere, its "../.." could name a directory that nobody has vetted.
		if err := b.removeCommonDir(c); err != nil {
			return -1, err
		}
	}
	if d.NoReplace {
		c.Flags |= unix.RENAME_NOREPLACE
	}
	return do(c)
}

// keeping has what a call would destroy kept first.
func (b *Broker) keeping(do call) call {
	return func(c *fileop.Change) (int, error) {
		fd := -1
		err := b.Keep(c, func() (err error) {
			fd, err = do(c)
			return err
		})
		return fd, err
	}
}

func (b *Broker) noteActivity(c *fileop.Change) {
	did := audit.Activity{Kind: audit.DidWrite, Path: c.Path}
	switch {
	case c.Host == "" || safefs.Within(b.StateDir, c.Host):
		return
	case c.Op == fileop.Remove:
		did.Kind = audit.DidRemove
	case c.Op == fileop.Rename:
		did.Kind, did.From = audit.DidRename, c.From.Path
	}
	b.Observer.Did(did)
}

// refuse gives git its chance at a change, and otherwise records the refusal.
func (b *Broker) refuse(c *fileop.Change, d *judge.Decision) (int, error) {
	if d.Shared {
		fd, taken, err := b.Git.Follow(c, d.Refusal.Refusal, &b.drafts)
		if taken {
			return fd, err
		}
	}
	if d.Attempt() {
		b.record(c, c.Caller.Process(), d.Refusal)
	}
	return -1, d.Err
}

func (b *Broker) record(c *fileop.Change, process *audit.Process, r *judge.Refusal) {
	b.Observer.Record(b.excuseProbe(c, r.Refusal, audit.Event{
		Kind: audit.WriteBlocked, Source: audit.FromBroker, Path: r.Path, Rule: r.Rule.Pattern, Origin: r.Rule.Origin.String(),
		Expected: r.Expected, Syscall: c.Syscall, Errno: "EROFS", Process: process, Detail: r.Detail,
	}))
}
