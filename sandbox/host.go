package sandbox

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
)

// checkHost names what runc would otherwise stumble over, in words of its own.
func checkHost(user caller.User) error {
	if errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS) {
		var name unix.Utsname
		_ = unix.Uname(&name) // It fails only for a bad address.
		return fmt.Errorf("units need the recursive read-only mounts of Linux 5.12 or later, and this host (Linux %s) does not offer them",
			unix.ByteSliceToString(name.Release[:]))
	}
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		return err
	}
	if user.Root && capabilities[0].Permitted&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return errors.New("root may not create namespaces here, as is usual in a container or a pod; " +
			"give that container CAP_SYS_ADMIN and an unconfined profile, or run the supervisor outside it")
	}
	return nil
}
