package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
)

const rootless = "rootless"

// InUserNamespace starts a process as the root of a user namespace that has
// the caller for its only user, which takes no setuid helper.
func InUserNamespace(user caller.User) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Setsid: true, Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: user.UID, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: user.GID, Size: 1}},
	}
}

// NoUserNamespace adds the remedy to a failure to get or use a user namespace.
func NoUserNamespace(cause error) error {
	remedy := "run with sudo, or have the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone allow them"
	if restricted, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"); strings.HasPrefix(string(restricted), "1") {
		program, _ := os.Executable()
		remedy = fmt.Sprintf("AppArmor restricts them here, so run with sudo, or install the profile once:\n  sudo %q doctor --install-apparmor", program)
	}
	if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode == unix.SECCOMP_MODE_FILTER && errors.Is(cause, unix.EPERM) {
		remedy = "a seccomp filter is in force, as in a container, a pod or a unit, so give that an unconfined profile, or run the supervisor outside it"
	}
	return fmt.Errorf("running without root takes a user namespace, and this host refuses one (%w); %s", cause, remedy)
}

// ownRunDirectory makes /run/containerd, where shims insist on putting their
// sockets, lead into dir. The rest of /run stays in view: workspaces may be there.
func ownRunDirectory(dir string) error {
	host, err := os.Open("/run")
	if err != nil {
		return err
	}
	defer host.Close()
	entries, err := host.ReadDir(-1)
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return NoUserNamespace(err)
	}
	for _, entry := range entries {
		source, target := fmt.Sprintf("/proc/self/fd/%d/%s", host.Fd(), entry.Name()), "/run/"+entry.Name()
		// One that cannot be had was closed to this user anyway.
		switch text, err := os.Readlink(source); {
		case entry.Name() == "containerd":
		case err == nil:
			_ = os.Symlink(text, target) // On NixOS, containerd is found through one.
		case entry.IsDir():
			_ = bind(source, target)
		}
	}
	own := filepath.Join(dir, "run")
	if err := os.MkdirAll(own, 0o700); err != nil {
		return err
	}
	return bind(own, "/run/containerd")
}

func bind(source, target string) error {
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	return unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}
