package guard

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/mounttable"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/mounts"
)

// namespace is a task's mount namespace, seen from outside.
type namespace struct {
	root      int
	mountinfo *os.File
	// form is that in which the table's paths are compared. Where case is ignored, they are spelt as whoever came first spelt them.
	form spelling.Form
	// reading keeps two readers from sharing the position in mountinfo.
	reading sync.Mutex
}

func openNamespace(pid, root int) (*namespace, error) {
	ns, path := &namespace{root: root}, fmt.Sprintf("/proc/%d/mountinfo", pid)
	err := caller.Privileged(func() error {
		// Not os.Open: the runtime's poller would take the table's events.
		fd, err := unix.Open(path, unix.O_CLOEXEC, 0)
		ns.mountinfo = os.NewFile(uintptr(fd), path)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("inspect the unit's mounts: %w", err)
	}
	return ns, nil
}

func (ns *namespace) close() { ns.mountinfo.Close() }

func (ns *namespace) table() (mounttable.Table, error) {
	ns.reading.Lock()
	defer ns.reading.Unlock()
	if _, err := ns.mountinfo.Seek(0, io.SeekStart); err != nil {
		return mounttable.Table{}, err
	}
	lines, err := mountinfo.GetMountsFromReader(ns.mountinfo, nil)
	return mounttable.New(lines), err
}

func (ns *namespace) stat(path string) (safefs.Info, error) { return safefs.Stat(ns.root, "."+path) }

// missing lists the guards that the kernel does not confirm, and says whether
// any of the others covers a file that the plan does not know.
func (ns *namespace) missing(guards []mounts.Guard) (missing []mounts.Guard, stale bool, err error) {
	table, err := ns.table()
	if err != nil {
		return nil, false, err
	}
	pinned := map[string]bool{}
	for _, m := range table.ByID {
		if path, ok := strings.CutPrefix(m.Mountpoint, PrivateDir+"/"+pinsDir); ok && m.Source == coverSource {
			pinned[ns.form.Spell(path)] = true
		}
	}
	for _, g := range guards {
		if g.Kind == mounts.Pin && pinned[ns.form.Spell(g.Path)] {
			continue
		}
		seen, err := ns.stat(g.Path)
		if safefs.Gone(err) {
			// An overlay need not show what the host has made since.
			stale = stale || !g.Staged
			continue
		}
		m := table.ByID[seen.MountID]
		closed := errors.Is(err, fs.ErrPermission) // by the unit's chmod; the table still tells
		if closed {
			m = table.At(g.Path)
			seen.MountRoot = m.Mountpoint == g.Path
		}
		switch {
		case g.Kind == mounts.Pin || err != nil && !closed || m == nil || !seen.MountRoot:
			missing = append(missing, g)
		case g.Kind == mounts.Protect && !table.ReadOnly(m):
			missing = append(missing, g)
		case g.Kind != mounts.Protect && (m.Source != coverSource || !mounttable.HasOption(m, "ro")):
			missing = append(missing, g)
		case g.Kind == mounts.Protect && !g.Staged && !closed && m.Source != coverSource && g.File != (mounts.FileID{}) && mounts.FileID(seen.ID) != g.File:
			stale = true
		}
	}
	return missing, stale, nil
}

// verifyBinds checks the runtime's work: each bind shows the file that was
// planned, as planned, and nothing else is mounted but the sandbox's own.
func (ns *namespace) verifyBinds(layout *mounts.Layout, plan *mounts.Plan, own []string) error {
	table, err := ns.table()
	if err != nil {
		return err
	}
	for _, b := range layout.Binds() {
		if err := ns.verifyBind(table, b, layout.Source(b.Target)); err != nil {
			return fmt.Errorf("%s: %w", b.Target, err)
		}
	}
	for _, m := range table.Below("/") {
		at := plan.At(m.Mountpoint)
		host, b := at.Host()
		switch {
		case slices.Contains(own, m.Mountpoint) && !at.Mounted():
		case host == "" && slices.ContainsFunc(own, func(path string) bool { return safefs.Within(path, m.Mountpoint) }):
		case !at.Mounted():
			return fmt.Errorf("%s is mounted, and was not planned; if the host has just mounted it, try again", m.Mountpoint)
		case !b.Writable && !mounttable.HasOption(m, "ro"):
			return fmt.Errorf("%s is writable; recursive read-only mounts need runc 1.1 and Linux 5.12", m.Mountpoint)
		}
	}
	return nil
}

func (ns *namespace) verifyBind(table mounttable.Table, b mounts.Bind, source mounts.FileID) error {
	// The image may have links on the way, as from /lib to /usr/lib.
	fd, err := safefs.Resolve(ns.root, b.Target, unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return safefs.Cause(err)
	}
	defer unix.Close(fd)
	seen, err := safefs.StatEntry(fd, "")
	m := table.ByID[seen.MountID]
	switch {
	case err != nil:
		return err
	case m == nil || !b.Staged && mounts.FileID(seen.ID) != source || b.Staged && (m.FSType != "overlay" || m.Mountpoint != b.Target):
		return fmt.Errorf("it does not show %s; if that was just replaced, try again", b.Source)
	case !b.Writable && !mounttable.HasOption(m, "ro"):
		return errors.New("it is writable")
	case b.Writable && m.Mountpoint != b.Target:
		return fmt.Errorf("it leads to %s, where nothing would be protected; make that the target", m.Mountpoint)
	case !mounttable.HasOption(m, "nosuid") || !mounttable.HasOption(m, "nodev"):
		return errors.New("it allows setuid programs or devices")
	case strings.Contains(m.Optional, "shared:") || strings.Contains(m.Optional, "master:"):
		return errors.New("it shares mounts with the host")
	}
	return nil
}
