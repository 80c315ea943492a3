package keeper

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const self = "/proc/self/exe"

// prefix starts the directory of each keeper that serves this state directory.
// It lies on tmpfs, where containerd's many fsyncs cost nothing.
func prefix(dir state.Dir, user caller.User) string {
	owner, base := user.UID, fmt.Sprint("/run/user/", user.UID)
	if user.Root {
		owner, base = 0, "/run"
	}
	var fs unix.Statfs_t
	if unix.Statfs(base, &fs) != nil || fs.Type != unix.TMPFS_MAGIC {
		base = "/dev/shm"
	}
	return filepath.Join(base, fmt.Sprintf("agent-supervisor-%d-%.6x-", owner, sha256.Sum256([]byte(dir))))
}

// Locate returns the directory of the keeper for this containerd address, or
// for a private containerd if that is empty. Each build has its own keeper, so
// both ends of a connection always speak the same protocol. So has each view of
// the sources, since a keeper can only bind what it sees, and each ancestry.
func Locate(dir state.Dir, user caller.User, address string, sources []string) (string, error) {
	info, err := os.Stat(self)
	if err != nil {
		return "", err
	}
	view, err := viewOf(sources, user)
	if err != nil {
		return "", err
	}
	build := fmt.Appendln(nil, address, info.Size(), info.ModTime().UnixNano(), view)
	build = append(build, ancestry()...)
	return fmt.Sprintf("%s%.4x", prefix(dir, user), sha256.Sum256(build)), nil
}

// viewOf differs whenever a keeper that was started earlier may see something else at these paths.
func viewOf(sources []string, user caller.User) (string, error) {
	view, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil || user.Root {
		return view, err
	}
	// A rootless keeper has a copy of the mounts, which gets later ones only from a shared parent.
	all, err := mountinfo.GetMounts(nil)
	for _, m := range all {
		concerns := slices.ContainsFunc(sources, func(source string) bool {
			return safefs.Within(source, m.Mountpoint) || safefs.Within(m.Mountpoint, source)
		})
		if concerns && !slices.ContainsFunc(all, func(parent *mountinfo.Info) bool { return parent.ID == m.Parent && parent.Optional != "" }) {
			view += fmt.Sprint(" ", m.ID, m.Major, m.Minor, m.Root, m.Mountpoint)
		}
	}
	return view, err
}

// Places lists what a unit must not reach: the state directory, and the sockets
// and directories of daemons.
func Places(dir state.Dir, keeper, address string) []string {
	places, _ := filepath.Glob(filepath.Join(filepath.Dir(keeper), "agent-supervisor-*"))
	if address != "" {
		places = append(places, address, address+".ttrpc")
	}
	return append(places, keeper, string(dir))
}

// openOwn opens a keeper's directory. Anyone can make one of its name in /dev/shm.
func openOwn(path string) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	info, err := dir.Stat()
	if err == nil && (int(info.Sys().(*syscall.Stat_t).Uid) != unix.Geteuid() || info.Mode().Perm() != 0o700) {
		err = fmt.Errorf("%s is not private to this user; remove it", path)
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// sparePrefix starts the ID of each task that is made before its unit. It has
// the mark of the state directory, as the keeper's own directory does.
func sparePrefix(keeper string) string {
	parts := strings.Split(filepath.Base(keeper), "-")
	return "spare-" + parts[len(parts)-2] + "-"
}
