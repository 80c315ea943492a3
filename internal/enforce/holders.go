package enforce

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// alive says whether a process still has a root directory, as a dying one has not.
func alive(pid int) bool {
	return caller.Privileged(func() error {
		_, err := os.Stat(fmt.Sprintf("/proc/%d/root", pid))
		return err
	}) == nil
}

// checkHolders fails if a process of the unit got at a path while its guard was
// away. Without a broker any descriptor counts, since /proc opens one for
// reading again for writing.
func (ns *namespace) checkHolders(pid int, guards []mounts.Guard, brokered bool) error {
	return caller.Privileged(func() error {
		// Patterns, not a walk: a process that ends meanwhile is no error.
		threads, err := filepath.Glob(fmt.Sprintf("/proc/self/fd/%d/proc/[0-9]*/task/*", ns.root))
		if len(threads) == 0 && alive(pid) {
			return errors.New("the host replaced a protected path, and the unit's processes cannot be inspected")
		}
		for _, thread := range threads {
			if path := heldBy(thread, guards, brokered); path != "" {
				comm, _ := os.ReadFile(thread + "/comm") // for the message only
				return fmt.Errorf("the host replaced %s, and %q opened it before it could be protected again; review it",
					path, strings.TrimSpace(string(comm)))
			}
		}
		return err
	})
}

func heldBy(thread string, guards []mounts.Guard, brokered bool) string {
	links := []string{thread + "/cwd", thread + "/exe"}
	fds, _ := os.ReadDir(thread + "/fd") // it has ended
	for _, fd := range fds {
		links = append(links, thread+"/fd/"+fd.Name())
	}
	for _, link := range links {
		path, _ := os.Readlink(link) // it was closed
		if g, ok := guardAbove(guards, path); ok && bypasses(link, g, brokered) {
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
			if g, ok := guardAbove(guards, path); ok && (g.Kind != mounts.Protect || strings.HasSuffix(fields[1], "s") && (!brokered || mayWrite(thread, fields[0]))) {
				return g.Path
			}
		}
	}
	return ""
}

func guardAbove(guards []mounts.Guard, path string) (mounts.Guard, bool) {
	for _, g := range guards {
		if safefs.Within(g.Path, path) {
			return g, true
		}
	}
	return mounts.Guard{}, false
}

// mayWrite says whether a mapping was made from a file that is open for writing.
func mayWrite(thread, addresses string) bool {
	all, _ := os.ReadFile(thread + "/smaps") // It has ended.
	_, mapping, _ := strings.Cut(string(all), addresses)
	_, flags, _ := strings.Cut(mapping, "VmFlags:")
	flags, _, _ = strings.Cut(flags, "\n")
	return strings.Contains(flags, " mw")
}

// bypasses says whether a descriptor was opened past the guard, and not through it.
func bypasses(link string, g mounts.Guard, brokered bool) bool {
	var fs unix.Statfs_t
	// The permission bits of a descriptor's link say how it was opened.
	var opened unix.Stat_t
	if unix.Statfs(link, &fs) != nil || unix.Lstat(link, &opened) != nil {
		return false
	}
	isDescriptor := filepath.Base(filepath.Dir(link)) == "fd"
	switch {
	case g.Kind == mounts.Protect:
		return fs.Flags&unix.ST_RDONLY == 0 && (!brokered || isDescriptor && opened.Mode&unix.S_IWUSR != 0)
	case brokered && (!isDescriptor || opened.Mode&(unix.S_IRUSR|unix.S_IWUSR) == 0):
		return false
	}
	return !isCover(fs)
}

// isCover recognises the file systems of which hidden files and canaries are made.
func isCover(fs unix.Statfs_t) bool {
	return fs.Type == unix.TMPFS_MAGIC && fs.Flags&unix.ST_RDONLY != 0 && fs.Files == coverInodes
}
