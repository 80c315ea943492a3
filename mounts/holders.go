package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/tree"
)

// alive says whether a process still has a root directory, as a dying one has not.
func alive(pid int) bool {
	return caller.Privileged(func() error {
		_, err := os.Stat(fmt.Sprintf("/proc/%d/root", pid))
		return err
	}) == nil
}

// checkHolders fails if a process of the unit got at a path while its guard was
// away. Any descriptor counts: /proc opens one for reading again for writing.
func (ns *namespace) checkHolders(pid int, guards map[string]Guard) error {
	return caller.Privileged(func() error {
		// Patterns, not a walk: a process that ends meanwhile is no error.
		threads, err := filepath.Glob(fmt.Sprintf("/proc/self/fd/%d/proc/[0-9]*/task/*", ns.root))
		if len(threads) == 0 && alive(pid) {
			return errors.New("the host replaced a protected path, and the unit's processes cannot be inspected")
		}
		for _, thread := range threads {
			if path := ns.heldBy(thread, guards); path != "" {
				comm, _ := os.ReadFile(thread + "/comm") // for the message only
				return fmt.Errorf("the host replaced %s, and %q opened it before it could be protected again; review it",
					path, strings.TrimSpace(string(comm)))
			}
		}
		return err
	})
}

func (ns *namespace) heldBy(thread string, guards map[string]Guard) string {
	links := []string{thread + "/cwd", thread + "/exe"}
	fds, _ := os.ReadDir(thread + "/fd") // it has ended
	for _, fd := range fds {
		links = append(links, thread+"/fd/"+fd.Name())
	}
	for _, link := range links {
		path, _ := os.Readlink(link) // it was closed
		if g, ok := guardAbove(guards, path); ok && bypasses(link, g) {
			return g.Path
		}
	}
	if tid := filepath.Base(thread); !strings.HasSuffix(thread, "/"+tid+"/task/"+tid) {
		return "" // threads share their mappings
	}
	mappings, _ := os.ReadFile(thread + "/maps")
	for line := range strings.Lines(string(mappings)) {
		if fields, at := strings.Fields(line), strings.Index(line, " /"); at >= 0 {
			path := strings.ReplaceAll(strings.TrimSuffix(line[at+1:], "\n"), `\012`, "\n")
			if g, ok := guardAbove(guards, path); ok && (g.Kind != Protect || strings.HasSuffix(fields[1], "s")) {
				return g.Path
			}
		}
	}
	return ""
}

func guardAbove(guards map[string]Guard, path string) (Guard, bool) {
	for _, g := range guards {
		if tree.Within(g.Path, path) {
			return g, true
		}
	}
	return Guard{}, false
}

// bypasses says whether a descriptor was opened past the guard, not through it.
func bypasses(link string, g Guard) bool {
	var fs unix.Statfs_t
	var st unix.Stat_t
	if unix.Statfs(link, &fs) != nil || unix.Stat(link, &st) != nil {
		return false
	}
	if g.Kind == Protect {
		return fs.Flags&unix.ST_RDONLY == 0
	}
	return st.Dev == g.place.bind.info.Dev || fs.Type != unix.TMPFS_MAGIC || fs.Flags&unix.ST_RDONLY == 0
}
