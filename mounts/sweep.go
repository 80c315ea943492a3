package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/tree"
	"agent-supervisor/mounts/quarantine"
)

// maxQuarantined is how many paths may be taken from a unit before it is stopped.
const maxQuarantined = 500

// sweeper moves what appears at protected paths into quarantine. One goroutine
// uses it at a time.
type sweeper struct {
	finder
	box    *quarantine.Box
	record func(audit.Event)
	taken  int
	paths  []string // those that were not expected
}

func newSweeper(p *Plan, box *quarantine.Box, record func(audit.Event)) *sweeper {
	dirs := sync.OnceValue(func() []string { return slices.Sorted(slices.Values(p.dirs)) })
	old := func(dir string) bool {
		_, found := slices.BinarySearch(dirs(), dir)
		return found
	}
	return &sweeper{finder: finder{Plan: p, old: old}, box: box, record: record}
}

// exposedRoots are the roots in which a unit's changes reach the host.
func (p *Plan) exposedRoots() []directory {
	return slices.DeleteFunc(p.roots(), func(d directory) bool { return !p.view.exposed(d.path) })
}

// holds says whether a directory is guarded as a whole, so that nothing can appear in it.
func (p *Plan) holds(dir string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	t := p.targets[dir]
	return t != nil && t.kind != Pin && t.present()
}

// sweep acts on a scan, and on the git directories repos. It says whether there
// are new guards to arm.
func (s *sweeper) sweep(seen *scan, repos []string) (bool, error) {
	s.mu.Lock()
	errs := []error{seen.err, s.refresh(), s.find(seen, repos)}
	for path, why := range s.adopted {
		delete(s.targets, path)
		errs = append(errs, s.guard(path, why))
		if t := s.targets[path]; t != nil {
			t.late = true
		}
	}
	s.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(s.found)) {
		err := s.take(path, s.found[path])
		// What a living unit has locked away is left to the last sweep.
		if locked := s.unlock == nil && errors.Is(err, fs.ErrPermission); err != nil && !tree.Gone(err) && !locked {
			errs = append(errs, fmt.Errorf("%s appeared at a protected path and cannot be quarantined: %w; review and remove it", path, cause(err)))
		}
	}
	return len(s.adopted) > 0, errors.Join(errs...)
}

func (s *sweeper) take(path string, why finding) error {
	item, err := s.box.Take(path, why.rule)
	if item.ID == "" {
		return err
	}
	if why.harmless != nil {
		err = cmp.Or(err, writeNew(path, why.harmless))
	}
	if places := s.view.places(path, false); len(places) > 0 && !tree.Within(s.policy.Workspace, path) {
		path = places[0].unit()
	}
	expected := s.expected(path)
	if s.taken++; !expected && !slices.Contains(s.paths, path) {
		s.paths = append(s.paths, path)
	}
	detail := "supervisor quarantine restore " + item.ID
	if why.detail != "" {
		detail = why.detail + "; " + detail
	}
	s.record(audit.Event{
		Kind: audit.PathQuarantined, Source: audit.FromWatch, Path: path,
		Rule: why.rule.Pattern, Origin: why.rule.Origin.String(), Expected: expected, Detail: detail,
	})
	return err
}

func writeNew(path string, content []byte) error {
	how := unix.OpenHow{Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC, Mode: 0o666, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EACCES) {
		return nil // the unit has written another, or locked its repository
	}
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), path)
	_, err = file.Write(content)
	return cmp.Or(err, file.Close())
}

// last is the sweep after the unit's death. It trusts no earlier one, and looks
// behind the permissions that the unit may have taken away.
func (s *sweeper) last() error {
	var relock []func()
	defer func() {
		for _, undo := range slices.Backward(relock) {
			undo()
		}
	}()
	unlocked := map[string]bool{}
	s.watch, s.unlock = nil, func(dir string) bool {
		if unlocked[dir] || !s.view.exposed(dir) {
			return false
		}
		unlocked[dir] = true
		relock = append(relock, tree.Unlock(unix.AT_FDCWD, dir))
		return true
	}
	seen := s.newScan()
	seen.enter = func(d directory) bool { return !s.holds(d.path) }
	for next := s.exposedRoots(); len(next) > 0; {
		seen.closed = nil
		seen.run(next...)
		next = slices.DeleteFunc(seen.closed, func(d directory) bool { return !s.unlock(resolve(d.path).path) })
	}
	_, err := s.sweep(seen, slices.Collect(maps.Keys(s.repos)))
	return errors.Join(err, s.box.Close())
}
