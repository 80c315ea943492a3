package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/proc"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/stall"
)

// What a stopped process is called.
const (
	keeperRole     = "the daemon"
	containerdRole = "the daemon's containerd"
	helperRole     = "a part of the unit's runtime"
)

// inCharge lists whoever must act before the keeper in dir answers: that keeper, or a run that is starting it.
func inCharge(dir string) []int {
	number, _ := os.ReadFile(filepath.Join(dir, pidFile))
	pid, _ := strconv.Atoi(string(number))
	return append(safefs.Holders(dir), pid)
}

// watch bounds a call to containerd.
func (c *containerd) watch() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	ctx, stop := stall.Watch(ctx, containerdRole, func() []int { return []int{c.pid()} })
	return ctx, func() { stop(); cancel() }
}

// watch bounds a call that takes this task's shim and runc too. Those of other tasks do not matter to it.
func (t *task) watch() (context.Context, context.CancelFunc) {
	ctx, cancel := t.containerd.watch()
	ctx, stop := stall.Watch(ctx, helperRole, func() []int { return slices.DeleteFunc(stoppedProcesses(), t.foreign) })
	return ctx, func() { stop(); cancel() }
}

// foreign says that a process neither is the task's shim or runc, nor descends from one.
func (t *task) foreign(pid int) bool {
	for ; pid > 1; pid = stall.Look(pid).Parent {
		if t.isHelper(pid) {
			return false
		}
	}
	return true
}

// isHelper says whether a process is the task's shim or runc.
func (t *task) isHelper(pid int) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	has := func(flag, value string) bool { return strings.Contains(string(line), "\x00"+flag+"\x00"+value+"\x00") }
	return has("-namespace", Namespace) && has("-id", t.id) || has("--root", filepath.Join(t.runcRoot(), Namespace))
}

// stalled returns the stopped process that is behind an error, if it has this role.
func stalled(err error, role string) *stall.Error {
	if stopped, ok := errors.AsType[*stall.Error](err); ok && stopped.Role == role {
		return stopped
	}
	return nil
}

// blame puts a stopped process in place of the error that giving up on it caused.
func blame(ctx context.Context, err error) error {
	if stopped, ok := errors.AsType[*stall.Error](context.Cause(ctx)); ok && err != nil {
		return stopped
	}
	return err
}

// census is shared by all who wait, who are many just when the machine is busy.
var census struct {
	sync.Mutex
	taken   time.Time
	stopped []int
}

func stoppedProcesses() []int {
	census.Lock()
	defer census.Unlock()
	if time.Since(census.taken) > time.Second {
		census.stopped = slices.DeleteFunc(proc.All(), func(pid int) bool { return !stall.Look(pid).Stopped })
		census.taken = time.Now()
	}
	return slices.Clone(census.stopped)
}
