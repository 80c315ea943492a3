package broker

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/probe"
)

// excuseProbe returns the event of a refused change, which is no finding if it is a program's probe of its own folder.
func (b *Broker) excuseProbe(c *fileop.Change, r mounts.Refusal, e audit.Event) audit.Event {
	byRule := !r.ReadOnly && e.Rule != audit.RuleSystem
	if byRule || e.Process == nil || c.Look(b.files) != nil {
		return e
	}
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", c.Caller.PID())) // With none, it is no probe.
	_, bind := b.Guards.Plan().At(c.Path).Host()
	write := probe.Write{
		Change: c, Empty: isEmpty(c.File), Mount: r.Top, Toolchain: bind.Origin.Source == policy.ToolchainSource, Program: program, Argv: e.Process.Argv,
		Beside: func(name string) bool {
			info, err := safefs.StatEntry(c.Dir, name)
			return err == nil && info.Type == unix.DT_REG
		},
	}
	if write.IsProbe() {
		e.Severity, e.Detail = audit.Info, "the program probed its own folder"
	}
	return e
}

func isEmpty(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size == 0
}
