package mounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
)

// everywhere is a reach that no path is deep enough to use up.
const everywhere = unix.PathMax

// directory is a place to scan.
type directory struct {
	path   string // as the patterns see it, so perhaps through links
	cursor pattern.Cursor
	reach  int // how many levels, from this one, are searched for repositories and sockets
}

type match struct {
	path string
	rule int
}

// scan is one walk. It only reads, and goes on past errors.
type scan struct {
	ctx       context.Context
	workspace string
	// At each of the exceptions, the patterns in afresh begin again.
	exceptions []string
	afresh     pattern.Cursor

	// A large tree is walked on all processors. mu guards the rest meanwhile.
	helpers errgroup.Group
	mu      sync.Mutex

	matches     []match
	workTrees   []string    // directories with a .git
	bare        []string    // directories that are themselves git directories
	skipped     []string    // directories that were not searched for those
	sockets     []string    // and FIFOs
	credentials []string    // by their names
	closed      []directory // that may not be listed
	followed    []directory // the links that patterns led through
	err         error
}

func (s *scan) run(roots ...directory) {
	s.helpers.SetLimit(2 * runtime.GOMAXPROCS(0))
	for _, d := range roots {
		s.note(d)
		s.directory(unix.AT_FDCWD, safefs.Trace(d.path).Path, d)
	}
	_ = s.helpers.Wait() // Errors go to fail.
	// The plan must not depend on who came first.
	slices.SortStableFunc(s.matches, func(a, b match) int { return cmp.Or(cmp.Compare(a.path, b.path), a.rule-b.rule) })
	for _, paths := range [][]string{s.workTrees, s.bare, s.skipped, s.sockets} {
		slices.Sort(paths)
	}
	for _, dirs := range [][]directory{s.closed, s.followed} {
		slices.SortStableFunc(dirs, func(a, b directory) int { return cmp.Compare(a.path, b.path) })
	}
}

func found[T any](s *scan, list *[]T, item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, item)
}

func (s *scan) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = cmp.Or(s.err, err)
}

func (s *scan) note(d directory) {
	for _, rule := range d.cursor.Matched() {
		found(s, &s.matches, match{d.path, rule})
	}
}

func (s *scan) directory(parent int, name string, d directory) {
	if d.reach <= 0 && !d.cursor.Live() {
		return
	}
	if err := s.ctx.Err(); err != nil {
		s.fail(err)
		return
	}
	entries, fd, err := open(parent, name, d.path)
	if errors.Is(err, fs.ErrPermission) {
		found(s, &s.closed, d)
	} else if err != nil && !safefs.Gone(err) {
		s.fail(fmt.Errorf("cannot read %.200s: %w; move it out of the workspace", d.path, safefs.Cause(err)))
	}
	if err != nil {
		return
	}
	// Only a directory with others in it is worth a helper.
	hasDirs := slices.ContainsFunc(entries, func(entry safefs.Entry) bool { return entry.Type == dirType })
	if !hasDirs || !s.helpers.TryGo(func() error { s.entries(fd, d, entries); return nil }) {
		s.entries(fd, d, entries)
	}
}

// entries goes through an open directory, and closes it.
func (s *scan) entries(fd int, d directory, entries []safefs.Entry) {
	defer unix.Close(fd)
	if d.reach > 0 {
		s.survey(d.path, entries)
	}
	for _, entry := range entries {
		if entry.Type != dirType && !d.cursor.Names(entry.Name) {
			continue
		}
		next := directory{path: safefs.Join(d.path, entry.Name)}
		if entry.Type != dirType {
			next.cursor = d.cursor.Follow(entry.Name)
		} else {
			next.cursor = d.cursor.Step(entry.Name)
			if !pattern.Skipped(entry.Name) {
				next.reach = d.reach - 1
			} else if d.reach > 1 && entry.Name != ".git" {
				found(s, &s.skipped, next.path)
			}
		}
		s.note(next)
		if slices.Contains(s.exceptions, next.path) {
			// The patterns that matched above it apply afresh below it.
			next.cursor = next.cursor.Join(s.afresh)
		}
		if entry.Type == dirType {
			s.directory(fd, entry.Name, next)
		} else if entry.Type == linkType && next.cursor.Live() {
			s.follow(next)
		}
	}
}

// open also lists the directory. One that can be listed but not searched is as
// good as closed, since nothing in it can be examined.
func open(parent int, name, path string) ([]safefs.Entry, int, error) {
	if len(path)+unix.NAME_MAX >= unix.PathMax {
		return nil, -1, errors.New("it is nested too deeply")
	}
	fd, err := safefs.Open(parent, name+"/.", unix.O_DIRECTORY)
	if err != nil {
		return nil, -1, err
	}
	entries, err := safefs.ReadDir(fd)
	if err != nil {
		unix.Close(fd)
	}
	return entries, fd, err
}

// follow goes through a link that a pattern names. It ends, because every link
// uses up a segment of the pattern.
func (s *scan) follow(d directory) {
	r := safefs.Trace(d.path)
	if !safefs.Within(s.workspace, r.Path) {
		d.cursor = d.cursor.Shallow()
	}
	found(s, &s.followed, d)
	if r.Info.Type == dirType {
		s.directory(unix.AT_FDCWD, r.Path, d)
	}
}

func (s *scan) survey(dir string, entries []safefs.Entry) {
	var head, common, objects, refs bool
	for _, entry := range entries {
		switch entry.Name {
		case ".git":
			found(s, &s.workTrees, dir)
		case "HEAD":
			head = true
		case "commondir":
			common = true
		case "objects":
			objects = true
		case "refs":
			refs = true
		}
		if entry.Type != dirType && credential.MayHold(entry.Name) {
			found(s, &s.credentials, safefs.Join(dir, entry.Name))
		}
		if entry.Type == unix.DT_SOCK || entry.Type == unix.DT_FIFO {
			found(s, &s.sockets, safefs.Join(dir, entry.Name))
		}
	}
	if head && (common || objects && refs) {
		found(s, &s.bare, dir)
	}
}

// byPattern sorts the matches, from the workspace, under the names that name gives.
func (s *scan) byPattern(workspace string, name func(rule int) (string, bool)) map[string][]string {
	all := map[string][]string{}
	for _, m := range s.matches {
		if pattern, ok := name(m.rule); ok && safefs.Within(workspace, m.path) {
			rel, _ := safefs.Rel(workspace, m.path)
			all[pattern] = append(all[pattern], cmp.Or(rel, "."))
		}
	}
	for pattern, paths := range all {
		slices.Sort(paths)
		all[pattern] = slices.Compact(paths)
	}
	return all
}

// Glob lists, for each pattern, its topmost matches in a workspace, as Plan.Matches does.
func Glob(workspace string, patterns []string) (map[string][]string, error) {
	cursor, err := pattern.Compile(patterns)
	if err != nil {
		return nil, err
	}
	s := &scan{ctx: context.Background(), workspace: workspace}
	s.run(directory{path: workspace, cursor: cursor})
	return s.byPattern(workspace, func(i int) (string, bool) { return patterns[i], true }), s.err
}
