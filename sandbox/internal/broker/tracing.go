package broker

import (
	"errors"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
)

// The broker reads each path from its caller's memory, which takes the right to trace the caller.

// yamaForbids says whether ptrace_scope is 3. At 2, root has the right, and
// so has a rootless supervisor, in the user namespace that it has made.
func yamaForbids() bool {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // A kernel need not have Yama.
	return strings.TrimSpace(string(scope)) == "3"
}

const (
	yamaCause  = "kernel.yama.ptrace_scope is 3"
	yamaRemedy = "set it to 2 or less in /etc/sysctl.d and restart the machine"
)

// CheckTracing says why no broker can work on this host, if none can.
func CheckTracing() error {
	if !yamaForbids() {
		return nil
	}
	return errors.New(yamaCause + ", so the broker cannot read which file a unit asks for; " + yamaRemedy +
		", or run with --staged or --guard mounts, which then record no refused write")
}

// isClosed asks for an address at which nothing is mapped, since the kernel checks the right first.
func isClosed(thread int) bool {
	local := unix.Iovec{Base: new(byte)}
	local.SetLen(1)
	_, err := unix.ProcessVMReadv(thread, []unix.Iovec{local}, []unix.RemoteIovec{{Len: 1}}, 0)
	return errors.Is(err, unix.EPERM)
}

// closedPrograms are those that have been reported, by name.
type closedPrograms struct {
	mu    sync.Mutex
	names map[string]bool
}

// add says whether the program is to be reported now.
func (c *closedPrograms) add(name string) bool {
	const limit = 16
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names[name] || len(c.names) == limit {
		return false
	}
	if c.names == nil {
		c.names = map[string]bool{}
	}
	c.names[name] = true
	return true
}

// explainClosed records that a call has failed because its caller is closed to us, if that is why.
func (w *Worker) explainClosed(err error) error {
	if !errors.Is(err, os.ErrPermission) || !isClosed(w.call.Thread) {
		return err
	}
	if process := Process(w.call.Thread); process != nil && w.closed.add(process.Comm) {
		w.Observer.Record(audit.Event{Kind: audit.Gap, Source: audit.FromBroker, Process: process, Detail: w.whyClosed()})
	}
	if w.call.Name == "openat2" {
		return unix.ENOSYS // Programs then use openat, which may need no broker.
	}
	return err
}

func (b *Broker) whyClosed() string {
	effect := "its refused writes are not recorded"
	if b.Reads {
		effect = "it cannot open or change files"
	} else if b.Changes {
		effect = "it cannot change files"
	}
	switch {
	case yamaForbids():
		return effect + ", since " + yamaCause + "; " + yamaRemedy
	case b.user.Root:
		return effect + ", since the supervisor may not read its memory; have SELinux or AppArmor let the supervisor trace its units"
	}
	return effect + ", since the kernel closes the memory of a program that you may run but not read (mode 711); " +
		"have it made readable (chmod a+r), or run the supervisor with sudo"
}
