package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/safefs"
)

// keeperName is the first argument of a process that is to be the keeper.
const keeperName = "agent-supervisor-keeper"

// The files that a keeper inherits.
const (
	lockFD   = 3
	reportFD = 4
)

// ready is all that a keeper reports if it started well.
const ready = "ready"

// launch starts a keeper, unless another is starting or ending. Whoever locks
// the directory is its one keeper.
func launch(ctx context.Context, path, address string) (started bool, err error) {
	user, err := caller.Current()
	if err != nil {
		return false, err
	}
	if address != "" && !user.Root {
		return false, fmt.Errorf("using the containerd at %s takes root; run with sudo, or drop --address and CONTAINERD_ADDRESS to run rootless", address)
	}
	err = caller.Privileged(func() error {
		if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("create the daemon's directory: %w", err)
		}
		lock, err := openOwn(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		defer lock.Close()
		if safefs.TryLockInPlace(lock, safefs.Exclusive) != nil {
			return nil // Another keeper has it, or has just removed it.
		}
		if err := spawn(ctx, lock, address, user); err != nil {
			if ctx.Err() != nil {
				return err // The keeper may yet come up.
			}
			// This removes the directory only if no keeper ever used it.
			_ = os.Remove(filepath.Join(path, logFile))
			_ = os.Remove(filepath.Join(path, pidFile))
			_ = os.Remove(path)
			return err
		}
		started = true
		return nil
	})
	return started, err
}

// spawn changes the calling thread, which must end afterwards.
func spawn(ctx context.Context, lock *os.File, address string, user caller.User) error {
	log, err := os.OpenFile(filepath.Join(lock.Name(), logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	reports, report, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reports.Close()
	keeper := &exec.Cmd{
		Path: self, Args: []string{keeperName, lock.Name(), address, mode(user)}, Env: []string{"PATH=" + caller.SearchPath()}, Dir: "/",
		Stdout: log, Stderr: log, ExtraFiles: []*os.File{lock, report}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if !user.Root {
		keeper.SysProcAttr = InUserNamespace(user)
	}
	shedThreadTraits()
	restore := raiseCountedLimits()
	err = keeper.Start()
	restore()
	report.Close()
	if err != nil {
		if !user.Root {
			return NoUserNamespace(err)
		}
		return fmt.Errorf("start the daemon: %w", err)
	}
	_ = os.WriteFile(filepath.Join(lock.Name(), pidFile), fmt.Append(nil, keeper.Process.Pid), 0o600) // It only serves to name the keeper.
	adopt(keeper.Process)
	defer context.AfterFunc(ctx, func() { reports.Close() })()
	message, err := io.ReadAll(reports)
	switch {
	case err != nil || string(message) == ready:
		return cmp.Or(context.Cause(ctx), err)
	case len(message) == 0:
		return ErrGone
	}
	return errors.New(string(message))
}

func mode(user caller.User) string {
	if user.Root {
		return "root"
	}
	return rootless
}

// children are the keepers that this process has started and not yet reaped.
var children struct {
	sync.Mutex
	pids []int
}

// adopt reaps earlier keepers that have ended. A goroutine that waited for one would outlive its run.
func adopt(keeper *os.Process) {
	children.Lock()
	defer children.Unlock()
	children.pids = slices.DeleteFunc(children.pids, func(pid int) bool {
		reaped, _ := unix.Wait4(pid, nil, unix.WNOHANG, nil) // An error gives -1: someone else has reaped it.
		return reaped != 0
	})
	children.pids = append(children.pids, keeper.Pid)
	_ = keeper.Release()
}
