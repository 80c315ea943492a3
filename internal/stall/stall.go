// Package stall ends a wait for a process that has been stopped, by SIGSTOP, Ctrl-Z or a debugger.
// It goes by what the kernel says of the process, so one that is merely slow is waited for.
package stall

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"agent-supervisor/internal/proc"
	"agent-supervisor/internal/text"
)

const (
	// period is the time between looks. A shorter wait costs nothing.
	period = 500 * time.Millisecond
	// looks is how many in a row must find that a process has not run.
	looks = 4
)

// Error names a stopped process.
type Error struct {
	// Role says what the process is to the one who waits.
	Role string
	Process
}

func (e *Error) Error() string {
	if e.Tracer != 0 {
		return fmt.Sprintf("%s, process %d (%s), is stopped by a debugger, process %d; let it go on", e.Role, e.PID, text.Line(e.Name), e.Tracer)
	}
	return fmt.Sprintf("%s, process %d (%s), is stopped; resume it with \"kill -CONT %[2]d\"", e.Role, e.PID, text.Line(e.Name))
}

// Watch returns a context that ends once one of the suspects has stayed stopped. Its cause is then an *Error.
func Watch(parent context.Context, role string, suspects func() []int) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(period, func() {
		if p, found := await(ctx, suspects); found {
			cancel(&Error{role, p})
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// Only lists one suspect.
func Only(pid int) func() []int { return func() []int { return []int{pid} } }

func await(ctx context.Context, suspects func() []int) (Process, bool) {
	for before := map[Process]int{}; ; {
		now := map[Process]int{}
		for _, pid := range suspects() {
			if p := Look(pid); p.Stopped {
				if now[p] = before[p] + 1; now[p] == looks {
					return p, true
				}
			}
		}
		before = now
		select {
		case <-ctx.Done():
			return Process{}, false
		case <-time.After(period):
		}
	}
}

// Process is what one look at a process shows.
type Process struct {
	PID, Parent, Tracer int
	Name                string
	Stopped             bool
	// Sound says that it runs or sleeps, and is not about to be stopped or killed.
	Sound bool
	// switches differs once it has run, as it does between the stops of strace or of a tool that throttles it.
	switches string
}

// Look looks at a process. One that is gone is neither stopped nor sound.
func Look(pid int) Process {
	status := proc.ReadStatus(pid)
	p := Process{PID: pid, Parent: status.Parent(), Name: status.Field("Name"), switches: status.Field("voluntary_ctxt_switches")}
	p.Tracer, _ = strconv.Atoi(status.Field("TracerPid"))
	pending, _ := strconv.ParseUint(status.Field("ShdPnd"), 16, 64)
	switch state, _, _ := strings.Cut(status.Field("State"), " "); state {
	case "T", "t":
		p.Stopped = true
	case "R", "S", "D":
		p.Sound = pending&(1<<(syscall.SIGKILL-1)|1<<(syscall.SIGSTOP-1)) == 0
	}
	return p
}
