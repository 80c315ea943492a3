package supervisor

import (
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// usageFrames is the least time between two frames of usage.
const usageFrames = time.Second

// Usage is what the unit has spent on models so far, or nil if it has asked nothing of one.
func (u *Unit) Usage() *audit.Usage {
	usage, _ := u.meter.Usage()
	return usage
}

// followUsage passes the count on until stop, which puts it in the verdict. The gateway must have ended by then.
func (u *Unit) followUsage() (stop func() error) {
	done := make(chan struct{})
	var following sync.WaitGroup
	following.Go(func() { u.eachUsage(done, 0, u.storeUsage) })
	if u.options.JSON {
		following.Go(func() { u.eachUsage(done, usageFrames, u.console.usage) })
	}
	return func() error {
		close(done)
		following.Wait()
		u.judgeUsage()
		return nil
	}
}

// eachUsage passes over the counts that come during a call of f, or a pause, but for the last.
func (u *Unit) eachUsage(done <-chan struct{}, pause time.Duration, f func(*audit.Usage)) {
	for {
		usage, changed := u.meter.Usage()
		if usage != nil {
			f(usage)
			select {
			case <-time.After(pause):
			case <-done:
				return
			}
		}
		select {
		case <-changed:
		case <-done:
			return
		}
	}
}

// storeUsage is for listings, and for what a crash leaves. If it fails they lag, and the verdict is still right.
func (u *Unit) storeUsage(usage *audit.Usage) {
	_ = state.SaveQuickly(u.site.Unit.Path(logfile.UsageName), logfile.UsageFile[*audit.Usage]{V: logfile.UsageVersion, Usage: usage})
}

// judgeUsage fails a run only for a refusal. One that has merely gone past its limit has finished its work.
func (u *Unit) judgeUsage() {
	usage := u.Usage()
	if usage == nil {
		return
	}
	u.verdict.Usage = usage
	for _, model := range usage.Models {
		u.verdict.lines = append(u.verdict.lines, audittext.Model(model))
	}
	if usage.Refused > 0 {
		u.ending.note(tokenLimit, nil)
	}
}

func (c *console) usage(usage *audit.Usage) {
	f := c.frame("usage")
	f.Usage = usage
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enqueue(func() { _ = c.send(f) })
}
