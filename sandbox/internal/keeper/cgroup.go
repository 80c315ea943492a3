package keeper

import (
	"cmp"
	"os"
	"path"
	"strings"
)

// CgroupRoot is where cgroups are mounted.
const CgroupRoot = "/sys/fs/cgroup"

// OwnCgroups returns this process's line for each hierarchy. A keeper serves
// only callers who share them, so it counts against their limits and ends with their scope.
func OwnCgroups() string {
	lines, _ := os.ReadFile("/proc/self/cgroup") // A kernel without cgroups has none.
	return string(lines)
}

// UnifiedCgroup returns this process's cgroup, if the host has only version 2.
func UnifiedCgroup() (own string, ok bool) {
	if _, err := os.Stat(CgroupRoot + "/cgroup.controllers"); err != nil {
		return "", false
	}
	_, own, _ = strings.Cut("\n"+OwnCgroups(), "\n0::")
	own, _, _ = strings.Cut(own, "\n")
	return path.Clean("/" + own), true
}

func cgroupName(task string) string { return "agent-supervisor-" + task }

// cgroup is a task's cgroup, as a runtime takes it. With version 1 it lies below
// the runtime's own. Version 2 lets no cgroup that has processes pass on its
// controllers, so there it lies beside the caller's.
func cgroup(task string) string {
	if own, ok := UnifiedCgroup(); ok {
		return path.Join(path.Dir(own), cgroupName(task))
	}
	return cgroupName(task)
}

// CgroupDirs lists the directories that a task's cgroups may have.
func CgroupDirs(task string) (dirs []string) {
	if _, ok := UnifiedCgroup(); ok {
		return []string{CgroupRoot + cgroup(task)}
	}
	for line := range strings.Lines(OwnCgroups()) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, own, _ := strings.Cut(line, ":")
		top := path.Join(CgroupRoot, cmp.Or(strings.TrimPrefix(controllers, "name="), "unified"))
		// In a container, the top of the mount is already the caller's cgroup.
		dirs = append(dirs, path.Join(top, own, cgroupName(task)), path.Join(top, cgroupName(task)))
	}
	return dirs
}
