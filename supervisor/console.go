package supervisor

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/internal/console/display"
)

// maxNotices bounds the events that are shown as they happen; the log has them all.
const maxNotices = 10

// console is what the caller sees. The supervisor's own words and events are
// queued, so that a reader who stalls never holds up the watching of a unit.
type console struct {
	stdout, stderr io.Writer
	terminal       terminal.Terminal
	json, quiet    bool
	unit, setup    string
	redact         func(string) string
	triedSandbox   atomic.Bool
	lastOutput     atomic.Pointer[time.Time]
	// display is nil unless the unit has a terminal that can be attached to.
	display *display.Display
	ringer  ringer
	// parent is that of the unit whose setup this one runs.
	parent *console

	// writing keeps writes whole, and serves callers who pass one writer for both streams.
	writing sync.Mutex

	mu    sync.Mutex
	agent string
	epoch int
	queue []func()
	idle  *sync.Cond
	shown map[string]bool
	// While a program may be drawing on the terminal, notices are held.
	interactive, holding bool
	held                 []string
}

func newConsole(o Options) *console {
	var t terminal.Terminal
	if !o.JSON {
		t = terminal.Find(o.Stdin, o.Stdout, o.Stderr)
	}
	c := &console{
		terminal: t, stdout: cmp.Or(o.Stdout, io.Discard), stderr: cmp.Or(o.Stderr, io.Discard), json: o.JSON, quiet: o.Quiet,
		redact: func(s string) string { return s }, shown: map[string]bool{}, interactive: t.Streams[0] && t.Streams[2],
	}
	c.idle, c.parent = sync.NewCond(&c.mu), o.parent
	if !o.JSON {
		c.stdout, c.stderr = c.ringer.watch(c.stdout), c.ringer.watch(c.stderr)
	}
	if first, _ := o.Stdin.(*control.Viewer); o.TTY {
		c.display = display.New(first, t.Size(), c.stderr)
		c.stderr, c.interactive = c.display.Words(), true
	}
	return c
}

func (c *console) setIdentity(agent string, epoch int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.agent, c.epoch = agent, epoch
}

func (c *console) identity() (agent string, epoch int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.agent, c.epoch
}

// enqueue runs writes in order, on a goroutine that lasts while there are any. It needs mu.
func (c *console) enqueue(write func()) {
	c.queue = append(c.queue, write)
	if len(c.queue) > 1 {
		return
	}
	go func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for ; len(c.queue) > 0; c.queue = c.queue[1:] {
			next := c.queue[0]
			c.mu.Unlock()
			next()
			c.mu.Lock()
		}
		c.idle.Broadcast()
	}()
}

// flush waits for the queue.
func (c *console) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) > 0 {
		c.idle.Wait()
	}
}

func (c *console) write(w io.Writer, p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return w.Write(p)
}

// print needs mu. There is nowhere to report a failure to print.
func (c *console) print(line string) { c.enqueue(func() { _, _ = c.write(c.stderr, []byte(line)) }) }

func (c *console) say(words string) { c.sayBlock(text.Line(c.redact(words))) }

func (c *console) sayBlock(words string) {
	line := "supervisor: " + text.Block(strings.TrimSuffix(c.redact(words), "\n")) + "\n"
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.quiet || words == "":
	case c.holding:
		c.held = append(c.held, line)
	default:
		c.print(line)
	}
}

// alert is for what cannot wait, and must be seen.
func (c *console) alert(words string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	newline := "\n"
	if c.holding {
		newline = "\r\n"
	}
	c.print(newline + "supervisor: " + strings.ReplaceAll(words, "\n", newline) + newline)
}

// yield leaves the terminal to the unit, until resume.
func (c *console) yield() {
	c.flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = c.interactive
}

func (c *console) resume() {
	if c.display != nil {
		c.display.End()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, line := range c.held {
		c.print(line)
	}
	c.holding, c.held = false, nil
}

// event shows a record of the log.
func (c *console) event(e audit.Event) {
	if e.Kind == audit.SyscallBlocked && e.Service == "" && (e.Syscall == "unshare" || e.Syscall == "clone") {
		c.triedSandbox.Store(true)
	}
	notice := describe(e)
	c.mu.Lock()
	if c.json {
		f := frame{V: frameVersion, Type: "event", Unit: e.Unit, Agent: e.Agent, Epoch: e.Epoch, Event: &e}
		c.enqueue(func() { _ = c.send(f) })
	}
	show := !c.json && notice != "" && !c.shown[notice] && len(c.shown) < maxNotices
	if show {
		c.shown[notice] = true
	}
	c.mu.Unlock()
	if show {
		c.say(notice)
	}
}

// describe words the events that an operator wants to hear of at once.
func describe(e audit.Event) string {
	var words string
	switch {
	case e.Noise():
		return ""
	case e.Kind == audit.WriteBlocked:
		words = fmt.Sprintf("blocked a change to %s (rule: %s)", e.Path, e.Rule)
	case e.Kind == audit.SyscallBlocked:
		words = fmt.Sprintf("blocked the system call %s (%s)", e.Syscall, e.Rule)
	case e.Kind == audit.NetBlocked && strings.HasPrefix(e.Rule, audit.RuleCredential):
		words = fmt.Sprintf("blocked a request to %s with the %s", e.Host, e.Rule)
	case e.Kind == audit.NetBlocked:
		words = "blocked a connection to " + e.Host
	case e.Kind == audit.LimitReached:
		words = "the unit has reached limits.tokens, so its requests to models are refused"
	case e.Kind == audit.PushBlocked:
		words = "blocked a push of " + e.Ref
	case e.Kind == audit.Gap && e.Process != nil:
		words = "cannot see what " + e.Process.Comm + " asks for"
	case e.Kind == audit.PathCommitted:
		words = "a commit changes the protected path " + e.Path
	default:
		return ""
	}
	if e.Service != "" {
		return words + " in the service " + e.Service
	}
	if e.Detail != "" {
		words += "; " + e.Detail
	}
	return words
}
