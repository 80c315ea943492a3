// Package caller knows who started the supervisor, and keeps the process at
// that user's rights. Under sudo everything is opened and created as the user
// who called sudo, except inside Privileged.
package caller

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// User is the one on whose behalf units run.
type User struct {
	UID, GID int
	Name     string
	Home     string
	// Root says that Privileged has root's rights.
	Root bool
	// Sudo says that the process was started as root for another user.
	Sudo bool
}

// nameless is the Name of a user whose account was not found.
const nameless = "unit"

// Current returns the caller. It changes nothing.
func Current() (User, error) { return current() }

// The answer is kept, because Become changes the ids that it is made from.
var current = sync.OnceValues(func() (User, error) {
	u := User{UID: os.Getuid(), GID: os.Getgid(), Name: nameless, Home: os.Getenv("HOME"), Root: os.Geteuid() == 0}
	if id := os.Getenv("SUDO_UID"); u.Root && id != "" && id != "0" {
		uid, uidErr := strconv.ParseUint(id, 10, 31)
		gid, gidErr := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 31)
		if err := errors.Join(uidErr, gidErr); err != nil {
			return u, fmt.Errorf("SUDO_UID and SUDO_GID must be numbers: %w", err)
		}
		u.UID, u.GID, u.Sudo = int(uid), int(gid), true
	}
	needHome := u.Sudo || u.Home == ""
	account, err := user.LookupId(strconv.Itoa(u.UID))
	if err != nil && needHome {
		account, err = directoryAccount(u.UID)
	}
	if err == nil {
		u.Name = account.Username
		if needHome {
			u.Home = account.HomeDir
		}
	}
	return u, nil
})

// SearchPath is where containerd and its helpers are looked for. An ordinary
// user's PATH lacks the directories that hold runc on Debian, and a service's lacks NixOS's.
func SearchPath() string {
	return os.Getenv("PATH") + ":/usr/local/sbin:/usr/sbin:/sbin:" + nixOSCommands
}

const nixOSCommands = "/run/current-system/sw/bin"

// Become takes the whole process down to the user who called sudo, and does
// nothing for any other caller. Root is kept only as the saved id, which no
// child inherits. Later calls return the result of the first, and after an
// error the process must not go on.
func Become() error { return become() }

var become = sync.OnceValue(func() error {
	u, err := current()
	if err != nil || !u.Sudo {
		return err
	}
	groups, err := u.groups()
	if err != nil {
		return fmt.Errorf("list the groups of %s: %w", u.Name, err)
	}
	if err := syscall.Setgroups(groups); err != nil {
		return fmt.Errorf("take on the groups of %s: %w", u.Name, err)
	}
	if err := syscall.Setresgid(u.GID, u.GID, 0); err != nil {
		return fmt.Errorf("take on the group id of %s: %w", u.Name, err)
	}
	if err := syscall.Setresuid(u.UID, u.UID, 0); err != nil {
		return fmt.Errorf("take on the user id of %s: %w", u.Name, err)
	}
	return os.Setenv("HOME", u.Home)
})

// Privileged runs f on a thread of its own that has all the rights the process
// started with. The thread ends with f, so f may also change its namespaces.
// Goroutines that f starts are not privileged.
func Privileged(f func() error) error {
	// Becoming the user changes every thread, so it must not happen during f.
	if err := Become(); err != nil {
		return err
	}
	u, err := Current()
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go onSpareThread(func() {
		if u.Sudo {
			// The raw calls change this thread alone.
			for _, call := range []uintptr{unix.SYS_SETRESUID, unix.SYS_SETRESGID} {
				if _, _, errno := unix.RawSyscall(call, 0, 0, 0); errno != 0 {
					done <- fmt.Errorf("regain root: %w", errno)
					return
				}
			}
		}
		done <- f()
	})
	return <-done
}

// onSpareThread avoids the main thread, which never ends and is what
// /proc/self describes.
func onSpareThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	defer runtime.UnlockOSThread()
	moved := make(chan struct{})
	go onSpareThread(func() { close(moved); f() })
	<-moved
}
