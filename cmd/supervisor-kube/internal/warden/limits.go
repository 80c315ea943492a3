package warden

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor"
)

// LimitFiles are those of a cgroup, in either version, that a warden is lent.
var LimitFiles = []string{"memory.max", "memory.limit_in_bytes", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us", "pids.max"}

// wardenThreads is added to a limit on pids, since the warden shares it.
const wardenThreads = 128

// cgroup is the container's, by its open files. Its limits are the tenant's to write, so the warden lowers them to the policy's.
type cgroup map[string]*os.File

func inheritCgroup(names []string) cgroup {
	c := cgroup{}
	for i, name := range names {
		syscall.CloseOnExec(firstLimitFD + i)
		c[name] = os.NewFile(uintptr(firstLimitFD+i), name)
	}
	return c
}

// runWithin keeps the limits low while a unit runs, since resizing the pod or reloading systemd sets them anew.
func (c cgroup) runWithin(ctx context.Context, o supervisor.Options) (supervisor.Result, error) {
	ctx, stop := context.WithCancel(ctx)
	var holding errgroup.Group
	limits := o.Policy.Limits
	holding.Go(func() error {
		defer stop()
		return watch(ctx, func() error { return c.hold(limits) })
	})
	result, err := supervisor.Run(ctx, o)
	stop()
	return result, errors.Join(err, holding.Wait())
}

func (c cgroup) hold(limits policy.Limits) error {
	var errs []error
	if limits.Memory > 0 {
		errs = append(errs, c.lower("limits.memory", limits.Memory+pod.WardenMemory, "memory.max", "memory.limit_in_bytes"))
	}
	if limits.CPUs > 0 {
		errs = append(errs, c.lower("limits.cpus", c.quota(limits.CPUs), "cpu.max", "cpu.cfs_quota_us"))
	}
	if limits.Pids > 0 {
		errs = append(errs, c.lower("limits.pids", limits.Pids+wardenThreads, "pids.max"))
	}
	return errors.Join(errs...)
}

// quota is the microseconds that so many CPUs have in each of the cgroup's periods.
func (c cgroup) quota(cpus float64) int64 {
	const leastQuota = 1000
	period := max(c.read("cpu.max", 1), c.read("cpu.cfs_period_us", 0))
	return max(int64(math.Round(cpus*float64(period))), leastQuota)
}

// lower sets the first of the files that the cgroup has, unless that is as strict already.
func (c cgroup) lower(key string, limit int64, names ...string) error {
	for _, name := range names {
		if c[name] == nil {
			continue
		}
		if now := c.read(name, 0); now > 0 && now <= limit {
			return nil
		}
		if _, err := c[name].WriteAt(strconv.AppendInt(nil, limit, 10), 0); err != nil {
			return fmt.Errorf("cannot hold the container to %s: %w", key, err)
		}
		return nil
	}
	return fmt.Errorf("cannot hold the container to %s, since its cgroup has no %s", key, strings.Join(names, " or "))
}

// read returns one of a file's numbers. It is not above zero if there is no limit, or no such file.
func (c cgroup) read(name string, index int) int64 {
	content, _ := io.ReadAll(io.NewSectionReader(c[name], 0, 64))
	fields := strings.Fields(string(content))
	if index >= len(fields) {
		return 0
	}
	number, _ := strconv.ParseInt(fields[index], 10, 64)
	return number
}
