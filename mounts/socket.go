package mounts

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

func sealed(what string) reason {
	return reason{Kind: Hide, Rule: policy.Rule{Pattern: what, Origin: builtIn}, Sealed: true}
}

// guardDenied hides what would give a unit control of its supervisor or the host.
func (p *planner) guardDenied(*scan) error {
	for _, path := range p.deny {
		if len(p.view.places(path, true)) > 0 {
			if err := p.guard(path, sealed("supervisor or daemon state")); err != nil {
				return err
			}
		}
	}
	for _, w := range p.view.mounts {
		if w.fsType == "proc" {
			if err := p.guard(w.source, sealed("host processes")); err != nil {
				return err
			}
		}
	}
	return nil
}

// guardSockets hides sockets and FIFOs, which work on a read-only mount too.
// One that is mounted by its own name is meant to be used.
func (p *planner) guardSockets(s *scan) error {
	for _, path := range s.sockets {
		places := p.view.places(path, false)
		if len(places) == 0 || slices.ContainsFunc(places, func(at place) bool { return at.rel == "" || p.private(at.bind) }) {
			continue
		}
		if info, err := safefs.Stat(unix.AT_FDCWD, path); err != nil || info.Type != unix.DT_SOCK && info.Type != unix.DT_FIFO {
			continue
		}
		if places[0].bind.Role == userBind {
			p.warn("the socket %s is hidden; to let the unit use it, mount it by its own name", path)
		}
		if err := p.guard(path, sealed("host socket or FIFO")); err != nil {
			return err
		}
	}
	return nil
}

// private says whether the supervisor made a bind out of its own state.
func (l *Layout) private(b *bind) bool {
	return b.Role == ownBind && slices.ContainsFunc(l.deny, func(denied string) bool { return safefs.Within(denied, b.Source) })
}

// boundSockets asks the kernel for the sockets in use, to find those that lie
// where the walk does not go.
func boundSockets() []string {
	table, _ := os.ReadFile("/proc/net/unix") // without it there is still the walk
	var paths []string
	for line := range strings.Lines(string(table)) {
		if at := strings.Index(line, " /"); at >= 0 && !strings.Contains(line[:at], "@") {
			paths = append(paths, strings.TrimSuffix(line[at+1:], "\n"))
		}
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	for i, path := range paths {
		paths[i] = safefs.Trace(path).Path
	}
	return paths
}
