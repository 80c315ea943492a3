package pending

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

// Sweeper is for a unit that has no broker. Nothing says who changed a file, so it takes nothing back.
type Sweeper struct {
	set   *Set
	began time.Time
	dirs  []string
	// before holds what the files held at the start.
	before map[string][]byte
}

// Sweeper reads what is pending in some git directories before the unit starts.
func (s *Set) Sweeper(dirs []string) *Sweeper {
	const clockLag = 20 * time.Millisecond
	w := &Sweeper{set: s, began: time.Now().Add(-clockLag), dirs: dirs, before: map[string][]byte{}}
	for _, dir := range dirs {
		for _, spot := range Spots(dir) {
			if spot.Kind != rules.Index && spot.Dir == dir {
				w.before[spot.path()], _ = s.read(&file{Spot: spot}) // Then all of it counts as new.
			}
		}
	}
	return w
}

// Finish records a path.left for each file that has changed in the git directories that there are now, and must not stay so.
func (w *Sweeper) Finish(ctx context.Context, dirs []string) {
	s := w.set
	for _, dir := range dirs {
		for _, spot := range Spots(s.Now(dir)) {
			var st unix.Stat_t
			if spot.Dir != s.Now(dir) || unix.Lstat(spot.path(), &st) != nil || time.Unix(st.Ctim.Unix()).Before(w.began) {
				continue
			}
			spot.Dir, spot.Own = dir, !slices.Contains(w.dirs, dir)
			spot.Clone = spot.Own && !slices.ContainsFunc(w.dirs, func(users string) bool { return safefs.Within(users, dir) })
			if spot.Own || spot.Kind != rules.Way {
				s.files[spot.path()] = &file{Spot: spot, host: w.before[spot.path()]}
			}
		}
	}
	err := s.judge(ctx, func(f *file, v verdict) {
		if v.why != "" {
			s.Record(audit.Event{
				Kind: audit.PathLeft, Severity: audit.Critical, Source: audit.FromWatch, Actor: audit.ByUnknown, Path: f.path(),
				Rule: rules.Pending.Pattern, Detail: v.why + "; if you did not put that there, remove it before you use git",
			})
		}
	})
	if err != nil {
		s.unjudged(err, "look at git status before you continue any")
	}
	clear(s.files)
}
