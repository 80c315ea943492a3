// Package pending takes back the work that a unit leaves for the user's next git command, where that
// would run a command or change a guarded path: the rest of a rebase, a stash, sparse patterns and so on.
//
// Git in the unit needs those files as they are, so they can be judged only when it has ended.
// Until then this package keeps apart the lines that the unit wrote and those of the host.
package pending

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

const (
	// maxFile bounds a file that is judged. A larger one is taken back unread.
	maxFile = 32 << 20
	// maxFiles bounds those that wait to be judged.
	maxFiles = 200_000
	// tick is how soon it is seen that the unit has closed a file.
	tick = 20 * time.Millisecond
)

// Options describe the unit. All paths are the host's, as they were at the start.
type Options struct {
	Site      history.Site
	Workspace string
	// Guards says whether a path is protected or hidden.
	Guards func(path string) bool
	// Guarded lists the patterns that say the same after a crash.
	Guarded func() []string
	// Now says where the host has a path, since it may rename the workspace.
	Now func(path string) string
	// Repo returns a work tree's repository, if that knows more than a new look would.
	Repo func(workTree string) *history.Repo
	// Revert makes the changes that take something back.
	Revert fileop.Keeper
	Record func(audit.Event)
}

// Spot is a file's place in a git directory.
type Spot struct {
	Dir, Name string
	Kind      rules.Kind
	// Own says that all of the file is the unit's, as in a git directory that it made, and Clone that its work tree holds none of the user's files.
	Own, Clone bool
}

func (s Spot) path() string { return s.Dir + "/" + s.Name }

// file is one that the unit has changed.
type file struct {
	Spot
	// host is what it would hold without the unit, and nil if it would not exist.
	host []byte
	// left is what it held when the unit was last done with it, and units the lines of that which host lacks.
	left  sum
	units map[sum]bool
	// byGit says that the last to change it called itself git.
	byGit bool
	// unsure says that it could not be read, so that all of it stays the unit's.
	unsure bool
}

type sum [sha256.Size / 2]byte

func sumOf[T string | []byte](content T) sum {
	whole := sha256.Sum256([]byte(content))
	return sum(whole[:len(sum{})])
}

func (s sum) is(other []byte) bool { return bytes.Equal(s[:], other) }

// Set holds the pending work of one unit. It is safe for concurrent use.
type Set struct {
	Options

	mu    sync.Mutex
	files map[string]*file
	// open holds the files that the unit may still be writing.
	open    map[*file]bool
	ticking *time.Timer
	record  record
}

// New touches no file.
func New(o Options) *Set { return &Set{Options: o, files: map[string]*file{}, open: map[*file]bool{}} }

// Around calls do, which makes a change in a git directory. Spots are those of its names that are judged here.
func (s *Set) Around(c *fileop.Change, spots []Spot, do func() error) error {
	s.mu.Lock()
	// Git gives up its lock on a ref only after it has written the log, so what is there now is all the unit's.
	s.settle(true)
	if len(spots) == 0 {
		s.mu.Unlock()
		return do()
	}
	defer s.mu.Unlock()
	var changed []*file
	for _, spot := range spots {
		f, err := s.note(spot)
		if err != nil {
			return err
		}
		changed = append(changed, f)
	}
	err := do()
	for _, f := range changed {
		f.byGit = command.Of(c.Caller.Argv()) != ""
	}
	s.settle(false)
	return err
}

// note comes before the unit changes a file.
func (s *Set) note(spot Spot) (*file, error) {
	f := s.files[spot.path()]
	switch {
	case f == nil && len(s.files) == maxFiles:
		return nil, unix.ENOSPC
	case f == nil:
		f = &file{Spot: spot}
		s.files[spot.path()] = f
		if !spot.Own {
			f.host, _ = s.read(f) // What cannot be read is not put back.
		}
	case spot.Own:
		f.host = nil
	case s.open[f]:
		return f, nil
	default:
		s.learn(f)
	}
	s.open[f] = true
	return f, s.record.add(s, f)
}

// read returns nil for a file that is not there.
func (s *Set) read(f *file) ([]byte, error) {
	content, _, err := safefs.ReadAt(unix.AT_FDCWD, s.Now(f.path()), maxFile)
	if safefs.Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return append([]byte{}, content...), nil
}

// learn takes in what the host has done to a file since the unit left it.
func (s *Set) learn(f *file) {
	if f.Kind == rules.Index {
		return
	}
	now, err := s.read(f)
	if err != nil || sumOf(now) == f.left {
		return
	}
	f.host = nil
	if now != nil {
		f.host = f.join(slices.DeleteFunc(f.lines(now), func(line string) bool { return f.units[sumOf(f.key(line))] }))
	}
}

// settle notes what the unit has left in the files that it no longer has open.
func (s *Set) settle(beforeChange bool) {
	for f := range s.open {
		if !f.unsure && s.isClosed(f, beforeChange) {
			delete(s.open, f)
			s.snapshot(f)
		}
	}
	if len(s.open) > 0 && s.ticking == nil {
		s.ticking = time.AfterFunc(tick, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.ticking = nil
			s.record.touch()
			s.settle(false)
		})
	}
}

func (s *Set) isClosed(f *file, beforeChange bool) bool {
	fd, err := safefs.Open(unix.AT_FDCWD, s.Now(f.path()), unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return safefs.Gone(err) || errors.Is(err, unix.ELOOP)
	}
	defer unix.Close(fd)
	err = safefs.Writers(fd)
	// Some file systems cannot tell.
	return err == nil || !errors.Is(err, unix.EAGAIN) && f.byGit && beforeChange
}

func (s *Set) snapshot(f *file) {
	var now []byte
	var err error
	if f.Kind != rules.Index {
		now, err = s.read(f)
	}
	f.left, f.units = sumOf(now), map[sum]bool{}
	hosts := f.keys(f.host)
	for _, line := range f.lines(now) {
		if !hosts[f.key(line)] {
			f.units[sumOf(f.key(line))] = true
		}
	}
	if _, statErr := safefs.Stat(unix.AT_FDCWD, s.Now(f.path())); safefs.Gone(statErr) && f.host == nil && !f.mustExist() {
		delete(s.files, f.path())
	} else if err != nil {
		f.unsure, s.open[f] = true, true
	}
	_ = s.record.add(s, f) // The entry before it doubts more.
}

// mustExist says that git goes wrong without the file.
func (f *file) mustExist() bool { return f.Kind == rules.Start }

// Moved follows a directory that the unit has renamed, or exchanged with another.
func (s *Set) Moved(from, to string, exchanged bool) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var moved []*file
	for name, f := range s.files {
		if dir, ok := safefs.Moved(f.Dir, from, to, exchanged); ok {
			f.Dir = dir
			delete(s.files, name)
			moved = append(moved, f)
		}
	}
	for _, f := range moved {
		s.files[f.path()], s.open[f] = f, true
		err = errors.Join(err, s.record.add(s, f))
	}
	s.settle(false)
	return err
}

// Adopt comes when a directory of the unit's has become a git directory, with all that is in it.
func (s *Set) Adopt(dir string, clone bool) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, spot := range Spots(s.Now(dir)) {
		rel, _ := safefs.Rel(s.Now(dir), spot.Dir)
		spot.Dir, spot.Own, spot.Clone = safefs.Join(dir, rel), true, clone
		_, noteErr := s.note(spot)
		err = errors.Join(err, noteErr)
	}
	s.settle(false)
	return err
}

// IsJudged says whether files of a kind are judged here. In the user's own git directories, some are judged at once instead.
func IsJudged(kind rules.Kind, own bool) bool {
	return kind.IsPending() || own && (kind == rules.Index || kind == rules.Way)
}

// Spots lists the files of a git directory and of its linked work trees that would be judged if it were the unit's.
func Spots(dir string) (spots []Spot) {
	// The judge has refused a directory that cannot be listed.
	_, _ = safefs.Walk(dir, func(_ int, parent string, entry safefs.Entry) bool {
		spot := Spot{Dir: dir}
		spot.Name, _ = safefs.Rel(dir, safefs.Join(parent, entry.Name))
		if parts := strings.SplitN(spot.Name, "/", 3); len(parts) == 3 && rules.Is(parts[0], "worktrees") {
			spot.Dir, spot.Name = path.Join(dir, parts[0], parts[1]), parts[2]
		} else if rules.Is(parts[0], "worktrees") {
			return true
		}
		spot.Kind = rules.KindOf(spot.Name)
		if entry.Type != unix.DT_DIR && (IsJudged(spot.Kind, true) || spot.Kind == rules.Refused) {
			spots = append(spots, spot)
		}
		return entry.Type == unix.DT_DIR && rules.Holds(spot.Name) && len(entry.Name) != 2
	})
	return spots
}

// Close is for when the unit is dead, whether or not its work has been judged.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.open)
	s.record.close()
}
