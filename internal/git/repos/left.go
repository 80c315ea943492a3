package repos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Left is for when the unit is dead. It returns one event for all the files at protected names that the
// unit could write, or bring within reach of a link, and that no clone explains. It returns nil if there are none.
// Writable lists the host's directories that the unit could change.
func (t *Tracker) Left(ctx context.Context, plan *mounts.Plan, writable []string) (*audit.Event, error) {
	if len(t.written) == 0 {
		return nil, nil
	}
	s := survey{
		Tracker: t, ctx: ctx, plan: plan, writable: writable,
		binds: map[string]string{}, sources: map[string][]string{}, followed: map[string]bool{},
	}
	for target, root := range t.roots {
		host, err := safefs.PathOf(root)
		if err != nil {
			return nil, err
		}
		s.binds[target] = host
	}
	for _, target := range slices.Sorted(maps.Keys(s.binds)) {
		if err := s.directory(spot{at: plan.At(target), path: target, host: s.binds[target]}); err != nil {
			return nil, err
		}
	}
	return s.event(), nil
}

// survey is the walk behind Left. It goes by the host's paths.
type survey struct {
	*Tracker
	ctx      context.Context
	plan     *mounts.Plan
	writable []string
	// binds says where the binds that the unit wrote to are now, by target.
	binds map[string]string
	// sources keeps each repository's, since many clones may lead to one.
	sources  map[string][]string
	followed map[string]bool
	found    []leaving
}

// spot is a path as an agent on the host would come upon it.
type spot struct {
	at         mounts.Place
	path, host string
	// cloned says that it lies in a repository that has its commits from others than the unit.
	cloned bool
	// link is the first link on the way, and opened says that the unit has opened the way to packages with it.
	link   string
	opened bool
}

type leaving struct {
	spot
	guard mounts.Refusal
}

// hostFiles takes a handle with every entry.
const hostFiles = fileop.Root(-1)

func (s *survey) directory(dir spot) error {
	if err := s.ctx.Err(); err != nil || !dir.at.Live() {
		return err
	}
	if repo, err := gitdir.Find(dir.host); err == nil && dir.link == "" {
		dir.cloned = s.isClone(repo, dir.path, maxClonings)
		// The unit may have had its .git lead elsewhere for a while.
		if repo.Dir != repo.Common && slices.Contains(s.plan.Repos(), repo.Common) {
			dir.at, dir.cloned = dir.at.AsTop(mounts.Checkout), false
		}
	}
	var below []spot
	self := &fileop.Entry{Dir: unix.AT_FDCWD, File: -1, Name: dir.host, Path: dir.path}
	parent, err := safefs.Open(unix.AT_FDCWD, filepath.Dir(dir.host), unix.O_PATH|unix.O_DIRECTORY)
	if err == nil {
		self.Dir, self.Name = parent, filepath.Base(dir.host)
		err = hostFiles.List(self, func(entry *fileop.Entry) error {
			if next, goOn := s.entry(dir, entry); goOn {
				below = append(below, next)
			}
			return nil
		})
		unix.Close(parent)
	}
	if err != nil && !safefs.Gone(err) && safefs.Cause(err) != unix.EACCES { //nolint:errorlint // Cause unwraps it
		return fmt.Errorf("read %s: %w", dir.host, safefs.Cause(err))
	}
	// The result must not depend on the order of a listing.
	slices.SortFunc(below, func(a, b spot) int { return cmp.Compare(a.path, b.path) })
	for _, next := range below {
		if err := s.directory(next); err != nil {
			return err
		}
	}
	return nil
}

// maxClonings bounds a chain of clones, and maxSources what is looked at of each.
const maxClonings, maxSources = 3, 8

// isClone says whether the repository at the unit's path top has a source that is not of the unit's making.
func (s *survey) isClone(repo gitdir.Repo, top string, clonings int) bool {
	return slices.ContainsFunc(s.sourcesOf(repo), func(address string) bool {
		path, isLocal := gitdir.LocalPath(address)
		return !isLocal || s.isOthers(filepath.Clean(gitdir.From(top, path)), clonings-1)
	})
}

func (s *survey) sourcesOf(repo gitdir.Repo) []string {
	sources, known := s.sources[repo.Common]
	if !known {
		all := repo.Sources()
		// Copies, which do not keep the whole of a large file in memory.
		for _, address := range all[:min(len(all), maxSources)] {
			sources = append(sources, strings.Clone(address))
		}
		s.sources[repo.Common] = sources
	}
	return sources
}

// isOthers says whether a path of the unit's leads to a repository or a bundle from before the run, or to a clone.
func (s *survey) isOthers(path string, clonings int) bool {
	host, bind := s.plan.At(path).Host()
	if now, known := s.binds[bind.Target]; known {
		rel, _ := safefs.Rel(bind.Target, path)
		host = safefs.Join(now, rel)
	}
	if host == "" {
		return false
	}
	if file := safefs.Trace(host).Info; file.Type == unix.DT_REG {
		return s.IsOld(file)
	}
	return slices.ContainsFunc(gitdir.Reached("", host), func(dir string) bool {
		return s.IsOld(safefs.Trace(dir).Info) || clonings > 0 && s.isClone(gitdir.Repo{Dir: dir, Common: dir}, path, clonings)
	})
}

// entry judges an entry, and says where the walk goes on.
func (s *survey) entry(dir spot, entry *fileop.Entry) (next spot, goOn bool) {
	next = dir
	next.path, next.host = entry.Path, safefs.Join(dir.host, entry.Name)
	if entry.Type == unix.DT_REG {
		next.at = dir.at.Entry(entry.Name)
	} else {
		next.at = dir.at.Step(entry.Name)
	}
	guard, guarded := next.at.Refusal()
	switch {
	case next.at.Mounted(), guarded && (guard.Kind > mounts.Protect || guard.ReadOnly || guard.Expected):
		return next, false
	case guarded && guard.Kind == mounts.Protect && !guard.Way:
		if s.isUnits(next, entry) {
			s.found = append(s.found, leaving{next, guard})
			return next, false
		}
	case entry.Type == unix.DT_LNK && next.at.Live():
		return s.follow(next, entry)
	}
	return next, entry.Type == unix.DT_DIR
}

func (s *survey) writer(entry *fileop.Entry) Writer {
	info, _ := hostFiles.Stat(entry) // The host may have removed it.
	return s.Writer(info.ID)
}

func (s *survey) isUnits(file spot, entry *fileop.Entry) bool {
	by := s.writer(entry)
	if file.link == "" {
		return by == ItsOther || by == ItsGit && !file.cloned
	}
	there, guarded := s.plan.At(file.host).Refusal()
	return (!guarded || there.Kind == mounts.Pin) && (by != NotTheUnit || file.opened && entry.Type != unix.DT_DIR)
}

// follow goes through a link to a directory in which the rules do not hold.
func (s *survey) follow(link spot, entry *fileop.Entry) (spot, bool) {
	to := safefs.Trace(link.host)
	inside := safefs.Within(s.plan.Workspace(), to.Path)
	_, rel, _ := strings.Cut(to.Path+"/", s.plan.Workspace()+"/")
	switch {
	case to.Info.Type != unix.DT_DIR, !slices.ContainsFunc(s.writable, func(dir string) bool { return safefs.Within(dir, to.Path) }):
		return link, false
	case inside && !AmongPackages(s.plan, to.Path) && !strings.Contains("/"+rel, "/.git/"):
		return link, false
	}
	if link.link == "" {
		link.link, link.opened = link.path, inside && s.writer(entry) == ItsOther
	}
	opened, seen := s.followed[to.Path]
	s.followed[to.Path] = opened || link.opened
	link.host = to.Path
	return link, !seen || link.opened && !opened
}

// maxNamed keeps an event short.
const maxNamed = 5

func (s *survey) event() *audit.Event {
	if len(s.found) == 0 {
		return nil
	}
	slices.SortFunc(s.found, func(a, b leaving) int { return cmp.Compare(a.path, b.path) })
	s.found = slices.CompactFunc(s.found, func(a, b leaving) bool { return a.path == b.path })
	first := s.found[0]
	detail := "the unit wrote this protected name in a repository of its own, and no clone explains it"
	if first.link != "" {
		detail = "the unit brought this protected name within reach, through the link " + first.link
	}
	var others []string
	for _, l := range s.found[1:min(len(s.found), maxNamed)] {
		others = append(others, l.path)
	}
	if more := len(s.found) - maxNamed; more > 0 {
		others = append(others, fmt.Sprintf("%d more", more))
	}
	detail += "; read or remove it before an agent works here"
	if len(others) > 0 {
		detail += ", and likewise " + strings.Join(others, ", ")
	}
	return &audit.Event{
		Kind: audit.PathLeft, Source: audit.FromBroker, Actor: audit.ByUnit, Path: first.path,
		Rule: first.guard.Rule.Pattern, Origin: first.guard.Rule.Origin.String(), Detail: detail,
	}
}
