package undo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scene is a workspace, and a unit whose calls the test makes as the broker would.
type scene struct {
	t       *testing.T
	dir     string
	unit    state.Unit
	r       *Recorder
	running *os.File
	// done lists the lines so far, for a failure's message.
	done []string
	// held has the files that the unit keeps open, by the name that it opened.
	held map[string]*os.File
	// unlinked leaves out of a tree which names are those of one file.
	unlinked bool
}

// newScene puts the store below stateParent, or with "" beside the workspace.
func newScene(t *testing.T, stateParent string, o Options) *scene {
	t.Helper()
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	s := &scene{t: t, dir: top + "/work", held: map[string]*os.File{}}
	stateDir := top + "/state"
	if stateParent != "" {
		stateDir, err = os.MkdirTemp(stateParent, "undo")
		must(t, err)
	}
	must(t, errors.Join(os.Mkdir(s.dir, 0o755), os.MkdirAll(stateDir+"/units", 0o700)))
	t.Cleanup(func() { s.end(); must(t, state.Remove(stateDir, s.dir)) })
	s.start(state.Dir(stateDir), o)
	return s
}

func (s *scene) start(dir state.Dir, o Options) {
	var err error
	s.unit, s.running, err = dir.Reserve(state.Unit{Name: "test", Workspace: s.dir, Undo: true})
	must(s.t, err)
	must(s.t, s.unit.Publish())
	o.Unit = s.unit
	s.r = New(o)
}

// another starts a second unit in the same workspace.
func (s *scene) another() *scene {
	other := &scene{t: s.t, dir: s.dir, held: map[string]*os.File{}}
	other.start(state.Dir(s.r.stateDir()), Options{})
	s.t.Cleanup(other.end)
	return other
}

func (s *scene) release() {
	for _, file := range s.held {
		file.Close()
	}
	clear(s.held)
}

// end is the unit's orderly end.
func (s *scene) end() {
	if s.running != nil {
		s.release()
		must(s.t, s.r.Close())
		s.running.Close()
		s.running = nil
	}
}

// crash loses whatever the recorder has not written.
func (s *scene) crash() {
	s.release()
	if s.r.log != nil {
		s.r.clock.stop()
		s.r.log.touch()
		s.r.log.file.Close()
		s.r.dir.Close()
	}
	s.running.Close()
	s.running = nil
}

func (s *scene) finish() Report {
	s.release()
	report, err := s.r.Finish(context.Background(), []string{s.dir})
	must(s.t, err)
	s.end()
	return report
}

func (s *scene) step() { must(s.t, s.r.settle(false)) }

type process []string

func (process) PID() int                { return 0 }
func (c process) Argv() []string        { return c }
func (process) Umask() uint32           { return 0o022 }
func (process) Process() *audit.Process { return nil }

// do has the unit run lines, which must work.
func (s *scene) do(lines ...string) {
	s.t.Helper()
	for _, line := range lines {
		if line == "step" {
			s.step()
		} else if err := s.try(s.r.Keep, line); err != nil {
			s.t.Fatalf("%s: %v", line, err)
		}
	}
}

// host runs lines past the recorder, once that has had time to look at what the unit wrote.
func (s *scene) host(lines ...string) {
	s.t.Helper()
	for _, w := range s.r.watched(func(*writing) bool { return s.running != nil }) {
		s.r.lookAlone(w)
	}
	for _, line := range lines {
		s.done = append(s.done, "host:")
		if err := s.try(fileop.KeepNothing, line); err != nil {
			s.t.Fatalf("%s: %v", line, err)
		}
	}
}

// try makes one change, such as "mv a b" or "write a TEXT". Each write gets a time of its own, as the kernel's clock is coarse.
func (s *scene) try(keep fileop.Keeper, line string) error {
	s.done = append(s.done, line)
	words := append(strings.Fields(line), "", "")
	verb, first, second := words[0], filepath.Join(s.dir, words[1]), filepath.Join(s.dir, words[2])
	change := func(c fileop.Change, from, to string, do func() error) error {
		c.Caller = process(strings.Fields(line[:min(len(line), 60)]))
		for i, path := range []string{to, from} {
			if path == "" {
				continue
			}
			dir, err := safefs.Open(unix.AT_FDCWD, filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
			if err != nil {
				return err
			}
			defer unix.Close(dir)
			if e := (fileop.Entry{Dir: dir, Name: filepath.Base(path), File: -1, Host: path}); i == 0 {
				c.Entry = e
			} else {
				c.From = &e
			}
		}
		return keep(&c, do)
	}
	switch verb {
	case "write", "append", "hold", "open", "forge":
		flags := map[string]int{"write": unix.O_TRUNC, "forge": unix.O_TRUNC, "append": unix.O_APPEND, "hold": unix.O_APPEND}[verb]
		was, _ := os.Lstat(first)
		if was != nil && !was.Mode().IsRegular() {
			return unix.EINVAL
		}
		var file *os.File
		err := change(fileop.Change{Op: fileop.Open, Flags: flags}, "", first, func() (err error) {
			file, err = os.OpenFile(first, flags|os.O_WRONLY|os.O_CREATE, 0o644)
			return err
		})
		if err != nil {
			return err
		}
		if verb == "hold" {
			s.held[words[1]].Close()
			s.held[words[1]] = file
		} else {
			defer file.Close()
		}
		if verb == "forge" && was != nil {
			return fill(file, strings.Repeat(words[2][:1], int(was.Size())), was.ModTime())
		} else if verb == "open" {
			return nil
		}
		return fill(file, words[2], nextTime())
	case "more":
		if s.held[words[1]] == nil {
			return unix.EBADF
		}
		return fill(s.held[words[1]], words[2], nextTime())
	case "close":
		s.held[words[1]].Close()
		delete(s.held, words[1])
		return nil
	case "mkdir":
		return change(fileop.Change{Op: fileop.Make, Mode: unix.S_IFDIR}, "", first, func() error { return unix.Mkdir(first, 0o755) })
	case "mkfifo":
		return change(fileop.Change{Op: fileop.Make}, "", first, func() error { return unix.Mkfifo(first, 0o644) })
	case "symlink":
		return change(fileop.Change{Op: fileop.Symlink}, "", first, func() error { return unix.Symlink(words[2], first) })
	case "ln":
		return change(fileop.Change{Op: fileop.Link}, first, second, func() error { return unix.Link(first, second) })
	case "mv", "swap":
		flags := map[string]int{"swap": unix.RENAME_EXCHANGE}[verb]
		return change(fileop.Change{Op: fileop.Rename, Flags: flags}, first, second, func() error {
			return unix.Renameat2(unix.AT_FDCWD, first, unix.AT_FDCWD, second, uint(flags))
		})
	case "chmod", "touch":
		if info, err := os.Lstat(first); err != nil || info.Mode()&fs.ModeSymlink != 0 {
			return unix.EINVAL
		}
		return change(fileop.Change{Op: fileop.Alter}, "", first, func() error {
			var mode uint32
			if _, err := fmt.Sscanf(words[2], "%o", &mode); err == nil {
				return unix.Chmod(first, mode)
			}
			return os.Chtimes(first, time.Time{}, nextTime())
		})
	case "rm":
		c := fileop.Change{Op: fileop.Remove}
		if info, err := os.Lstat(first); err == nil && info.IsDir() {
			c.Flags = unix.AT_REMOVEDIR
			entries, _ := safefs.List(first)
			for _, entry := range entries {
				_ = s.try(keep, "rm "+words[1]+"/"+entry.Name)
				s.done = s.done[:len(s.done)-1]
			}
		}
		return change(c, "", first, func() error { return unix.Unlinkat(unix.AT_FDCWD, first, c.Flags) })
	}
	panic("no such verb: " + line)
}

var lastTime = time.Now()

func nextTime() time.Time {
	if now := time.Now(); now.After(lastTime) {
		lastTime = now
	}
	lastTime = lastTime.Add(time.Microsecond)
	return lastTime
}

func fill(file *os.File, content string, modified time.Time) error {
	_, err := file.WriteString(content)
	stamp := unix.NsecToTimespec(modified.UnixNano())
	return errors.Join(err, unix.UtimesNano(fmt.Sprint("/proc/self/fd/", file.Fd()), []unix.Timespec{stamp, stamp}))
}

// tree describes each path: its mode, and for a file its time, content and first name.
type tree map[string]string

func (s *scene) tree() tree {
	found, names := tree{}, map[uint64]string{}
	var walk func(name string)
	walk = func(name string) {
		path := filepath.Join(s.dir, name)
		info, err := os.Lstat(path)
		must(s.t, err)
		found[name] = info.Mode().String()
		if os.Geteuid() != 0 && info.Mode().Perm()&0o500 != 0o500 && info.IsDir() {
			return
		}
		switch inode := info.Sys().(*syscall.Stat_t).Ino; {
		case info.IsDir():
			entries, err := os.ReadDir(path)
			must(s.t, err)
			for _, entry := range entries {
				walk(filepath.Join(name, entry.Name()))
			}
		case info.Mode().IsRegular():
			content, _ := os.ReadFile(path)
			found[name] += fmt.Sprintf(" %d %q %s", info.ModTime().UnixNano(), content, names[inode])
			if names[inode] == "" && !s.unlinked {
				names[inode] = "=" + name
			}
		default:
			target, _ := os.Readlink(path)
			found[name] += " " + target
		}
	}
	walk(".")
	return found
}

func (s *scene) want(what string, want tree) {
	s.t.Helper()
	got := s.tree()
	var lines []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(got)), maps.Keys(want))))) {
		if got[name] != want[name] {
			lines = append(lines, fmt.Sprintf("%s is %s\n  and should be %s", name, got[name], want[name]))
		}
	}
	if lines != nil {
		s.t.Fatalf("%s:\n%s\nafter: %s", what, strings.Join(lines, "\n"), strings.Join(s.done, "; "))
	}
}

func (s *scene) tryUndo(request Request) (Result, error) {
	s.done = append(s.done, fmt.Sprintf("UNDO %+v", request))
	request.Paths = slices.Clone(request.Paths)
	for i, path := range request.Paths {
		request.Paths[i] = filepath.Join(s.dir, path)
	}
	if s.running != nil {
		return s.r.Undo(request)
	}
	return Undo(context.Background(), s.unit, request)
}

func (s *scene) undo(request Request) Result {
	s.t.Helper()
	result, err := s.tryUndo(request)
	if err != nil {
		s.t.Fatalf("%v\nafter: %s", err, strings.Join(s.done, "; "))
	}
	return result
}

// steps reads them as for a unit that has ended, since this one has no control socket.
func (s *scene) steps() []Step {
	unit := s.unit
	if s.r.begun() {
		unit.Undo = false
	} else {
		return nil
	}
	steps, err := Steps(context.Background(), unit)
	must(s.t, err)
	return steps
}

func (s *scene) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(s.dir, name))
	return string(content)
}
