package guard

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Where no broker judges reads, a hidden file is exposed for as long as it has no mount.

// exposes says whether the unit can read a hidden file while its guard is away.
func (gs *Guards) exposes(g mounts.Guard) bool {
	return g.Kind >= mounts.Hide && !g.Sealed && !gs.Layout().BrokersReads()
}

// reportExposed records what no difference between plans has shown since a time: the
// guards that were restored over the same file, and the hidden names that came and went.
func (gs *Guards) reportExposed(restored []mounts.Guard, came map[string]mounts.Guard, since time.Time) {
	for _, g := range restored {
		if gs.exposes(g) && gs.watch.changed[g.Host].Before(since) {
			gs.record(audit.MountRearmed, g, "its mount was away, and it is "+g.Kind.String()+" again", since)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(came)) {
		g := came[host]
		if gs.exposes(g) && !gs.Plan().Mounts(g.Path) && gs.watch.changed[host].IsZero() {
			gs.record(audit.PathAppeared, g, "it had gone before it could be "+g.Kind.String(), since)
		}
	}
}

// findExposed records the hidden files that came where nothing was watched, or in the unit's last moment.
func (gs *Guards) findExposed(ctx context.Context) {
	layout, plan, now := gs.Layout(), gs.Plan(), time.Now()
	// A unit whose changes nobody saw may have made any of them, and its audit vouches for nothing.
	unseen := !layout.Brokered() && len(gs.o.Journal.Roots) > 0
	if !layout.Hides() || layout.BrokersReads() || unseen {
		return
	}
	unitMade := gs.o.Repos.UnitMade(plan)
	exposed, err := layout.Exposed(ctx, plan, func(host string) bool {
		info, _ := safefs.Stat(unix.AT_FDCWD, host) // What has gone is nobody's.
		return unitMade(host) || gs.o.Repos.Writer(info.ID) != repos.NotTheUnit
	})
	if err != nil {
		gs.o.Observer.Record(audit.Event{Kind: audit.Gap, Source: audit.FromWatch, Exposed: true, Detail: "cannot look for new hidden files: " + err.Error()})
	}
	for _, g := range exposed {
		kind := audit.PathAppeared
		if plan.Mounts(g.Path) {
			kind = audit.MountRearmed
		}
		gs.record(kind, g, "it was found only when the unit had ended", now)
	}
}
