package mounts

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/tree"
)

// Task is a unit's task, from its creation on.
type Task struct {
	// PID is the host's id of the unit's init.
	PID int
	// Arm calls this package's Arm inside the task's mount namespace.
	Arm func([]Guard) error
	// Others lists the targets that the sandbox mounts for itself.
	Others []string
}

// namespace is a task's mount namespace, seen from outside.
type namespace struct {
	root      int
	mountinfo *os.File
}

func openNamespace(pid int) (*namespace, error) {
	ns := &namespace{}
	err := caller.Privileged(func() (err error) {
		proc := fmt.Sprintf("/proc/%d/", pid)
		if ns.root, err = unix.Open(proc+"root", unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		// Not os.Open: the runtime's poller would take the table's events.
		fd, err := unix.Open(proc+"mountinfo", unix.O_CLOEXEC, 0)
		if err != nil {
			unix.Close(ns.root)
			return err
		}
		ns.mountinfo = os.NewFile(uintptr(fd), proc+"mountinfo")
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("inspect the unit's mounts: %w", err)
	}
	return ns, nil
}

func (ns *namespace) close() {
	unix.Close(ns.root)
	ns.mountinfo.Close()
}

func (ns *namespace) table() (table, error) {
	if _, err := ns.mountinfo.Seek(0, io.SeekStart); err != nil {
		return table{}, err
	}
	mounts, err := mountinfo.GetMountsFromReader(ns.mountinfo, nil)
	return newTable(mounts), err
}

func (ns *namespace) stat(path string) (tree.Info, error) { return tree.Stat(ns.root, "."+path) }

// Enforce arms the guards of a created task, and checks the kernel's account of
// its mounts against the plan. After an error the task must not start.
func (p *Plan) Enforce(t Task) error {
	ns, err := openNamespace(t.PID)
	if err != nil {
		return err
	}
	defer ns.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.guards == nil {
		return errors.New("the workspace was not walked")
	}
	if err = p.verifyBinds(ns, t.Others); err == nil {
		if err = t.Arm(p.sortedGuards()); err == nil {
			_, err = p.secure(ns, t)
		}
	}
	if err != nil {
		return fmt.Errorf("the unit's mounts differ from the plan: %w", err)
	}
	return nil
}

// attempts bounds the race with a host that saves a file again and again.
const attempts = 50

// secure arms guards until all are in place, and returns those that were not.
func (p *Plan) secure(ns *namespace, t Task) (map[string]Guard, error) {
	restored := map[string]Guard{}
	for attempt := 0; ; attempt++ {
		if err := p.refresh(); err != nil {
			return restored, err
		}
		missing, err := p.missing(ns)
		if err != nil || len(missing) == 0 {
			return restored, err
		}
		if attempt == attempts {
			return restored, fmt.Errorf("%s cannot be kept %s", missing[0].Path, missing[0].Kind)
		}
		if err := t.Arm(missing); err != nil {
			return restored, err
		}
		for _, g := range missing {
			restored[g.Path] = g
		}
	}
}

// missing lists the guards that the kernel does not confirm.
func (p *Plan) missing(ns *namespace) ([]Guard, error) {
	mounts, err := ns.table()
	if err != nil {
		return nil, err
	}
	pinned := map[string]bool{}
	for _, m := range mounts.byID {
		if path, ok := strings.CutPrefix(m.Mountpoint, Backstage+"/"+pinsDir); ok && m.Source == coverSource {
			pinned[path] = true
		}
	}
	return slices.DeleteFunc(p.sortedGuards(), func(g Guard) bool {
		if g.Kind == Pin && pinned[g.Path] {
			return true
		}
		seen, err := ns.stat(g.Path)
		overlay := g.place.bind.Overlay != nil
		if overlay && tree.Gone(err) {
			return true // an overlay need not show what the host has made since
		}
		m := mounts.byID[seen.MountID]
		closed := errors.Is(err, fs.ErrPermission) // by the unit's chmod; the table still tells
		if closed {
			m = mounts.at(g.Path)
		}
		if g.Kind == Pin || err != nil && !closed || m == nil || m.Mountpoint != g.Path || !mounts.readOnly(m) {
			return false
		}
		if g.Kind != Protect {
			return m.Source == coverSource
		}
		return overlay || closed || g.place.rel == "" || seen.ID == g.target.info.ID
	}), nil
}

func hasOption(m *mountinfo.Info, option string) bool {
	return slices.Contains(strings.Split(m.Options, ","), option)
}

// readOnly says whether m is read-only, with all that is mounted below it.
func (t table) readOnly(m *mountinfo.Info) bool {
	return hasOption(m, "ro") && !slices.ContainsFunc(t.children[m.ID], func(child *mountinfo.Info) bool { return !t.readOnly(child) })
}

// verifyBinds checks the runtime's work: each bind shows the file that was
// planned, as planned, and nothing else is mounted.
func (p *Plan) verifyBinds(ns *namespace, others []string) error {
	mounts, err := ns.table()
	if err != nil {
		return err
	}
	for i := range p.binds {
		if err := verifyBind(ns, mounts, &p.binds[i]); err != nil {
			return fmt.Errorf("%s: %w", p.binds[i].Target, err)
		}
	}
	for _, m := range mounts.below("/") {
		w, rel := p.view.at(m.Mountpoint)
		switch {
		case slices.Contains(others, m.Mountpoint) && (w == nil || rel != ""):
		case w == nil && slices.ContainsFunc(others, func(other string) bool { return tree.Within(other, m.Mountpoint) }):
		case w == nil || rel != "":
			return fmt.Errorf("%s is mounted, and was not planned; if the host has just mounted it, try again", m.Mountpoint)
		case !w.bind.Writable && !hasOption(m, "ro"):
			return fmt.Errorf("%s is writable; recursive read-only mounts need runc 1.1 and Linux 5.12", m.Mountpoint)
		}
	}
	return nil
}

func verifyBind(ns *namespace, mounts table, b *Bind) error {
	// The image may have links on the way, as from /lib to /usr/lib.
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	fd, err := unix.Openat2(ns.root, b.Target, how)
	for errors.Is(err, unix.EAGAIN) { // a rename, anywhere, during ".."
		fd, err = unix.Openat2(ns.root, b.Target, how)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	seen, err := tree.StatEntry(fd, "")
	m := mounts.byID[seen.MountID]
	switch {
	case err != nil:
		return err
	case m == nil || b.Overlay == nil && seen.ID != b.info.ID || b.Overlay != nil && (m.FSType != "overlay" || m.Mountpoint != b.Target):
		return fmt.Errorf("it does not show %s; if that was just replaced, try again", b.Source)
	case !b.Writable && !hasOption(m, "ro"):
		return errors.New("it is writable")
	case b.Writable && m.Mountpoint != b.Target:
		return fmt.Errorf("it leads to %s, where nothing would be protected; make that the target", m.Mountpoint)
	case !hasOption(m, "nosuid") || !hasOption(m, "nodev"):
		return errors.New("it allows setuid programs or devices")
	case strings.Contains(m.Optional, "shared:") || strings.Contains(m.Optional, "master:"):
		return errors.New("it shares mounts with the host")
	}
	return nil
}
