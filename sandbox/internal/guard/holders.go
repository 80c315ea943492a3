package guard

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
// away.
func (gs *Guards) checkHolders(guards []mounts.Guard) error {
	return caller.Privileged(func() error {
		// Patterns, not a walk: a process that ends meanwhile is no error.
		threads, err := filepath.Glob(fmt.Sprintf("/proc/self/fd/%d/proc/[0-9]*/task/*", gs.ns.root))
		if len(threads) == 0 && alive(gs.task.PID()) {
			return errors.New("the host replaced a protected path, and the unit's processes cannot be inspected")
		}
		for _, thread := range threads {
			if path := gs.heldBy(thread, guards); path != "" {
				comm, _ := os.ReadFile(thread + "/comm") // for the message only
				return fmt.Errorf("the host replaced %s, and %q opened it before it could be protected again; review it",
					path, strings.TrimSpace(string(comm)))
			}
		}
		return err
	})
}

func (gs *Guards) heldBy(thread string, guards []mounts.Guard) string {
	links := []string{thread + "/cwd", thread + "/exe"}
	fds, _ := os.ReadDir(thread + "/fd") // it has ended
	for _, fd := range fds {
		links = append(links, thread+"/fd/"+fd.Name())
	}
	for _, link := range links {
		path, _ := os.Readlink(link) // it was closed
		if g, ok := guardAbove(guards, path); ok && gs.bypasses(link, g) {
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
			g, ok := guardAbove(guards, path)
			if ok && (g.Kind != mounts.Protect || strings.HasSuffix(fields[1], "s") && gs.o.Mode.rights(mapped(thread, fields[0])).write) {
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

// rights are what a process can do with a file that it holds.
type rights struct{ read, write bool }

// mapped says how the file of a mapping was opened.
func mapped(thread, addresses string) rights {
	all, _ := os.ReadFile(thread + "/smaps") // It has ended.
	_, mapping, _ := strings.Cut(string(all), addresses)
	_, flags, _ := strings.Cut(mapping, "VmFlags:")
	flags, _, _ = strings.Cut(flags, "\n")
	return rights{read: true, write: strings.Contains(flags, " mw")}
}

// bypasses says whether a descriptor was opened past the guard, and not through it.
func (gs *Guards) bypasses(link string, g mounts.Guard) bool {
	var fs unix.Statfs_t
	// The permission bits of a descriptor's link say how it was opened.
	var opened unix.Stat_t
	if unix.Statfs(link, &fs) != nil || unix.Lstat(link, &opened) != nil {
		return false
	}
	var held rights
	if filepath.Base(filepath.Dir(link)) == "fd" {
		held = rights{read: opened.Mode&unix.S_IRUSR != 0, write: opened.Mode&unix.S_IWUSR != 0}
	}
	can := gs.o.Mode.rights(held)
	if g.Kind == mounts.Protect {
		return can.write && fs.Flags&unix.ST_RDONLY == 0
	}
	// Without a broker to judge that, /proc opens any descriptor again for reading.
	return (can.read || can.write || gs.exposes(g)) && !isCover(fs)
}
