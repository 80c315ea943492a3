package judge

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// The tests need no unit. A scratch directory stands for its workspace, and a change is one line:
//
//	read P, write P [TEXT], mkdir P, mkfifo P, chmod P, rm P, rmdir P, symlink TARGET P, link A B, mv A B, swap A B
//
// In a TEXT, ":_" stands for a colon and a space. A line that begins with "git COMMAND:" comes from that git.

// project is what the host has made before each test.
const project = `write AGENTS.md rules; write code; write .env secret; mkdir conf; write conf/goals goals; write conf/other
	mkdir vault; write vault/key key; mkdir src; write src/main
	mkdir .git; mkdir .git/objects; mkdir .git/refs; mkdir .git/logs; mkdir .git/hooks; write .git/HEAD; write .git/config
	write .git/objects/pack`

type world struct {
	*Judge
	t    testing.TB
	dir  string
	plan *mounts.Plan
}

// newWorld has the host make the project and more, and plans for it, less each "unprotect P". Change adjusts the policy.
func newWorld(t testing.TB, more string, change func(*policy.Policy)) *world {
	w := &world{t: t, dir: t.TempDir() + "/w"}
	rig.Must(t, os.Mkdir(w.dir, 0o755))
	var unprotected []string
	for _, line := range lines(project + ";" + more) {
		if path, ok := strings.CutPrefix(line, "unprotect "); ok {
			unprotected = append(unprotected, w.dir+"/"+path)
		} else {
			rig.Must(t, w.force(line))
		}
	}
	byDefault, byFlag := policy.Origin{Source: policy.DefaultSource}, policy.Origin{Source: "--protect"}
	p := &policy.Policy{Workspace: w.dir, Git: true, Hide: []policy.Rule{{Pattern: ".env", Origin: byFlag}}}
	p.Protect = []policy.Rule{{Pattern: "**/AGENTS.md", Origin: byDefault}}
	for _, pattern := range []string{"conf/goals", "vault", "ci/flows", "**/*.pem"} {
		p.Protect = append(p.Protect, policy.Rule{Pattern: pattern, Origin: byFlag})
	}
	if change != nil {
		change(p)
	}
	layout, err := mounts.Lay(p, mounts.Options{Broker: true})
	rig.Must(t, err)
	w.plan, err = layout.Plan(t.Context())
	rig.Must(t, err)
	if len(unprotected) > 0 {
		_, w.plan, err = layout.Unprotect(t.Context(), w.plan, mounts.News{UnitMade: func(string) bool { return false }}, unprotected, nil)
		rig.Must(t, err)
	}
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	rig.Must(t, err)
	w.Judge = New(fileop.Root(root), repos.New(fileop.Root(root)), noHost{})
	t.Cleanup(func() { w.repos.Close(); unix.Close(root) })
	w.fresh.now = func() time.Time { return time.Now().Add(time.Hour) }
	return w
}

func lines(script string) (all []string) {
	for line := range strings.FieldsFuncSeq(script, func(r rune) bool { return r == ';' || r == '\n' }) {
		if line = strings.TrimSpace(line); line != "" {
			all = append(all, line)
		}
	}
	return all
}

type program []string

func (p program) PID() int                { return 1 }
func (p program) Argv() []string          { return p }
func (p program) Umask() uint32           { return 0 }
func (p program) Process() *audit.Process { return nil }

// call is a parsed line.
type call struct {
	fileop.Change
	text string
	held []int
}

func (c *call) close() {
	for _, fd := range c.held {
		unix.Close(fd)
	}
}

// parse finds handles as the broker does, but follows no link.
func (w *world) parse(line string) (*call, error) {
	c := &call{}
	c.Caller = program{"sh"}
	if who, rest, ok := strings.Cut(line, ": "); ok {
		c.Caller, line = program(strings.Fields(who)), rest
	}
	words := append(strings.Fields(line), "")
	name, source := words[1], ""
	switch words[0] {
	case "read":
		c.Op = fileop.Read
	case "write":
		c.Op, c.Flags, c.text = fileop.Open, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_EXCL, strings.Replace(words[2], ":_", ": ", 1)
	case "mkdir":
		c.Op, c.Mode = fileop.Make, unix.S_IFDIR
	case "mkfifo":
		c.Op, c.Mode = fileop.Make, unix.S_IFIFO
	case "chmod":
		c.Op = fileop.Alter
	case "rm":
		c.Op = fileop.Remove
	case "rmdir":
		c.Op, c.Flags = fileop.Remove, unix.AT_REMOVEDIR
	case "symlink":
		c.Op, c.Target, name = fileop.Symlink, words[1], words[2]
	case "link":
		c.Op, source, name = fileop.Link, words[1], words[2]
	case "mv":
		c.Op, source, name = fileop.Rename, words[1], words[2]
	case "swap":
		c.Op, c.Flags, source, name = fileop.Rename, unix.RENAME_EXCHANGE, words[1], words[2]
	default:
		w.t.Fatalf("%q is no change", line)
	}
	err := c.find(&c.Entry, filepath.Join(w.dir, name), c.Op == fileop.Open || c.Op == fileop.Read || c.Op == fileop.Alter)
	if c.Op == fileop.Open && c.File >= 0 {
		c.Flags &^= unix.O_CREAT | unix.O_EXCL
	}
	if source != "" && err == nil {
		c.From = &fileop.Entry{}
		err = c.find(c.From, filepath.Join(w.dir, source), c.Op == fileop.Link)
	}
	return c, err
}

func (c *call) find(entry *fileop.Entry, path string, withFile bool) (err error) {
	*entry = *fileop.At(path)
	if entry.Dir, err = safefs.Open(unix.AT_FDCWD, filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY); err != nil {
		return err
	}
	if withFile {
		entry.File, _ = safefs.Open(entry.Dir, entry.Name, unix.O_PATH) // It may be new.
	}
	c.held = append(c.held, entry.Dir, entry.File)
	return nil
}

// force makes a change without asking the judge.
func (w *world) force(line string) error {
	c, err := w.parse(line)
	defer c.close()
	if err != nil {
		return err
	}
	return c.make()
}

func (c *call) make() error {
	switch c.Op {
	case fileop.Open:
		file, err := os.OpenFile(c.Path, c.Flags|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o644)
		if err != nil {
			return err
		}
		_, err = file.WriteString(c.text)
		return errors.Join(err, file.Close())
	case fileop.Make:
		if c.MakesDir() {
			return os.Mkdir(c.Path, 0o755)
		}
		return unix.Mkfifo(c.Path, 0o644)
	case fileop.Remove:
		return unix.Unlinkat(c.Dir, c.Name, c.Flags)
	case fileop.Symlink:
		return os.Symlink(c.Target, c.Path)
	case fileop.Link:
		return os.Link(c.From.Path, c.Path)
	case fileop.Rename:
		return unix.Renameat2(c.From.Dir, c.From.Name, c.Dir, c.Name, uint(c.Flags))
	}
	return nil
}

// try has a change judged, and acts on the decision as the broker would. It says in a few words what came of it.
func (w *world) try(line string) (outcome string, made bool) {
	c, err := w.parse(line)
	defer c.close()
	if err != nil {
		return "no such directory", false
	}
	d := w.Decide(w.plan, &c.Change)
	if d.Action == Install || d.Action == Draft {
		d = w.judgeContent(c, d)
	}
	switch {
	case d.Action == Refuse && d.Attempt():
		return fmt.Sprintf("refuse %s: %s", strings.TrimPrefix(d.Refusal.Path, w.dir+"/"), d.Refusal.Rule.Pattern), false
	case d.Action == Refuse || d.Action == Fail:
		errno, _ := errors.AsType[unix.Errno](d.Err)
		return unix.ErrnoName(errno), false
	case d.Action == Point:
		c.text = rules.CommonDir
	case d.Action == SetAside:
		_ = os.Remove(c.From.Path + "/commondir")
	}
	names := map[Action]string{Wait: "wait", Survey: "survey", Hide: "hide", Install: "install", Draft: "draft", Point: "point", Lock: "lock", Stage: "stage", Share: "share", SetAside: "set aside"}
	outcome = cmp.Or(names[d.Action], "allow")
	if d.Action < Allow || c.make() != nil {
		return outcome, false
	}
	if d.Action == Lock {
		fd, err := safefs.Open(c.Dir, c.Name, unix.O_PATH)
		rig.Must(w.t, err)
		rig.Must(w.t, errors.Join(w.repos.AddLock(c.Path, fd), unix.Close(fd)))
	}
	w.Made(w.plan, &c.Change, &d)
	return outcome, true
}

func (w *world) judgeContent(c *call, d Decision) Decision {
	before, _ := safefs.ReadFile(c.Path, MaxConfig) // It may be new.
	after := []byte(c.text)
	if d.Action == Install {
		var err error
		if after, _, err = w.files.Read(c.From, MaxConfig); err != nil {
			return Decision{Action: Fail, Err: err}
		}
		// A copy is installed, which has no other name.
		rig.Must(w.t, errors.Join(os.Remove(c.From.Path), os.WriteFile(c.From.Path, after, 0o644)))
	}
	if refusal := w.CheckConfig(w.plan, c.Path, before, after, d.Own); refusal != nil {
		return Decision{Action: Refuse, Refusal: refusal, Err: unix.EROFS}
	}
	return d
}

// run tries each line of a script, and returns the outcome of the last. The others must be made.
func (w *world) run(script string) (outcome string) {
	w.t.Helper()
	made := true
	for _, line := range lines(script) {
		if !made {
			w.t.Fatalf("%s: the step before %q was not made: %s", script, line, outcome)
		}
		outcome, made = w.try(line)
	}
	return outcome
}
