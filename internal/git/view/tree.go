package view

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// tree is one work tree of the user's.
type tree struct {
	*Set
	gitdir.Repo
	root   string
	idSize int

	// host is the host's index, and stamp the file that it was read from.
	host  *index.File
	stamp unix.Stat_t
	// guarded holds the guarded paths in it, as the plan was when it listed tops.
	guarded map[string]mounts.Kind
	tops    []string
	// private holds what the unit has staged, and the host's index lacks. Head is the commit that HEAD had then.
	private map[string]staged
	head    string

	sums map[string]sum
	// marked holds each path that a view has ever had git pass over.
	marked map[string]bool
	shown  shown
	// way leads to the last directory that was looked up in a plan. Paths come in order.
	plan *mounts.Plan
	way  []place
}

// place is a directory of the work tree, which is "" or ends in a slash.
type place struct {
	dir string
	at  mounts.Place
}

func (t *tree) place(dir string) *mounts.Place {
	if plan := t.Plan(); t.plan != plan {
		t.plan, t.way = plan, []place{{"", plan.At(t.InUnit(t.root))}}
	}
	for !strings.HasPrefix(dir, t.way[len(t.way)-1].dir) {
		t.way = t.way[:len(t.way)-1]
	}
	for {
		last := &t.way[len(t.way)-1]
		name, _, further := strings.Cut(dir[len(last.dir):], "/")
		if !further {
			return &last.at
		}
		t.way = append(t.way, place{last.dir + name + "/", last.at.Step(name)})
	}
}

// staged is what the unit has staged at a path, and with which command.
type staged struct {
	index.Versions
	command string
}

// guard says how a path of the work tree is guarded, if it were to hold these entries.
func (t *tree) guard(name string, entries index.Versions) (mounts.Kind, bool) {
	if t.root == "" {
		return 0, false
	}
	dir, base := path.Split(name)
	parent := t.place(dir)
	has := func(mode uint32) bool {
		return slices.ContainsFunc(entries, func(e index.Entry) bool { return e.Mode() == mode })
	}
	at := parent.Entry(base)
	r, guarded := at.Refusal()
	if !guarded && at.MayHide() {
		r, guarded = at.Hidden(t.Now(safefs.Join(t.root, name)))
	}
	switch {
	case guarded && r.Kind == mounts.Pin:
		// A file in the place of a directory has git remove all that is in it.
		return mounts.Protect, len(entries) > 0 && !has(index.Submodule)
	case guarded:
		return r.Kind, true
	}
	return mounts.Protect, has(unix.S_IFLNK) && parent.Leads(base)
}

// isTemporary says whether the unit may have a file at a protected path for a while.
func (t *tree) isTemporary(name string) bool {
	dir, base := path.Split(name)
	r, _ := t.place(dir).Entry(base).Refusal()
	return r.Temporary
}

func same(a, b unix.Stat_t) bool {
	return a.Ino == b.Ino && a.Size == b.Size && a.Mtim == b.Mtim && a.Ctim == b.Ctim && a.Mode == b.Mode
}

func (t *tree) stat() (st unix.Stat_t, err error) {
	if err = unix.Lstat(t.Now(t.Dir)+"/index", &st); errors.Is(err, unix.ENOENT) {
		return unix.Stat_t{}, nil
	}
	return st, err
}

func (t *tree) isLarge() bool {
	const large = 1 << 20
	st, _ := t.stat() // What cannot be read takes no time.
	return st.Size > large
}

// load reads the host's index, if that has changed.
func (t *tree) load() error {
	stamp, err := t.stat()
	if err != nil {
		return err
	}
	if t.host != nil && same(stamp, t.stamp) {
		t.take(t.host, stamp, true)
		return nil
	}
	if t.idSize == 0 {
		t.idSize = gitdir.Repo{Common: t.Now(t.Common)}.IDSize()
	}
	next, err := index.Read(t.Now(t.Dir), t.idSize)
	if errors.Is(err, gitdir.ErrIndex) {
		next = index.Empty(t.idSize) // Git cannot use it either, and the unit may mend it.
	} else if err != nil {
		return err
	}
	t.yield(next)
	t.take(next, stamp, true)
	return nil
}

// take has a new index be the host's. ByHost says that the host wrote it.
func (t *tree) take(next *index.File, stamp unix.Stat_t, byHost bool) {
	if t.host != nil && next != t.host {
		for name, change := range index.Differences(t.host, next) {
			t.note(name, change.After, byHost && !change.Before.Stages(change.After))
		}
	}
	if tops := t.guardedTops(); t.host == nil || !slices.Equal(tops, t.tops) {
		t.tops, t.guarded = tops, map[string]mounts.Kind{}
		for i := range next.Entries {
			t.note(next.Entries[i].Name, next.Entries[i:i+1], false)
		}
	}
	t.host, t.stamp = next, stamp
}

// guardedTops lists them once for each plan, since every start of git asks for each work tree.
func (s *Set) guardedTops() []string {
	if plan := s.Plan(); plan != s.listed {
		tops := slices.Concat(plan.Guarded(), plan.HiddenTops())
		slices.Sort(tops)
		s.listed, s.listedTops = plan, append(slices.Compact(tops), plan.Unprotected()...)
	}
	return s.listedTops
}

// note takes in a path's entries in the host's index. ByHost says that the host is known to have staged them.
func (t *tree) note(name string, entries index.Versions, byHost bool) {
	kind, guarded := t.guard(name, entries)
	if !guarded {
		delete(t.guarded, name)
		return
	}
	name = strings.Clone(name) // It would keep all the names of its index in memory.
	t.guarded[name] = kind
	if _, followed := t.followed[safefs.Join(t.root, name)]; followed && !byHost {
		return
	}
	if e, ok := entries.Only(); ok {
		t.Had(t.root, name, history.NewVersion(e.Mode(), e.ID()))
	} else if len(entries) == 0 {
		t.Had(t.root, name, history.Version{})
	}
}

// yield forgets what the unit staged at the paths where the host has since staged or committed its own.
func (t *tree) yield(next *index.File) {
	maps.DeleteFunc(t.private, func(name string, _ staged) bool { return !t.host.Find(name).Stages(next.Find(name)) })
	if len(t.private) == 0 {
		return
	}
	_ = t.read(func(head string, v *history.Voucher) error { // In doubt, the unit keeps its own.
		maps.DeleteFunc(t.private, func(name string, _ staged) bool { return head != t.head && isAt(v, head, name, next.Find(name)) })
		t.head = head
		return nil
	})
}

func isAt(v *history.Voucher, commit, name string, entries index.Versions) bool {
	version, err := v.VersionAt(commit, name)
	e, ok := entries.Only()
	return err == nil && (len(entries) == 0 && version == history.Version{} || ok && version == history.NewVersion(e.Mode(), e.ID()))
}

func (t *tree) open() (*history.Repo, error) {
	repo, err := t.Site.Open(t.Now(t.root), ".")
	if err == nil && repo == nil {
		err = errors.New("its work tree is gone")
	}
	return repo, err
}

// read calls f with the repository as it is now.
func (t *tree) read(f func(head string, v *history.Voucher) error) error {
	repo, err := t.open()
	if err != nil {
		return err
	}
	v, err := repo.Voucher(t.ctx)
	if err != nil {
		return err
	}
	return errors.Join(f(v.Resolve("HEAD"), v), v.Close())
}

// written is when the host's index was. Git reads each file that is as new.
func (t *tree) written() time.Time { return time.Unix(t.stamp.Mtim.Unix()) }
