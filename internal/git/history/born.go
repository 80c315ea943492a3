package history

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

// Dir returns where the common directory is now, or nothing if it is gone.
func (t *RefWatch) Dir() string {
	dir, _ := safefs.PathOf(t.common.Fd())
	return dir
}

// Recent lists, oldest first, the commits on the branches that are dated since the unit's start. It is for a repository
// that the unit has created, which no check reads. What cannot be read there harms nobody, and is left out.
func (r *Repo) Recent(ctx context.Context) (all []audit.Activity) {
	reader, err := r.newReader(ctx, "", r.IDSize() == sha256.Size, patience)
	if err != nil {
		return nil
	}
	defer reader.Close()
	refs, listed, since := r.refsAtStart(), map[*commit]bool{}, r.site.Unit.Started.Unix()-1
	for _, ref := range slices.Sorted(maps.Keys(refs)) {
		if !strings.HasPrefix(ref, "refs/heads/") || !IsID(refs[ref]) {
			continue
		}
		first := len(all)
		for next := []string{refs[ref]}; len(next) > 0 && len(all) < maxMade; next = next[1:] {
			c, err := reader.commit(next[0])
			if err != nil || c == nil || listed[c] || c.time < since {
				continue
			}
			listed[c] = true
			all, next = append(all, r.deed(c, ref)), append(next, c.parents...)
		}
		slices.Reverse(all[first:])
	}
	return all
}

func (r *Repo) deed(c *commit, ref string) audit.Activity {
	// A commit's time is rounded down.
	return audit.Activity{Kind: audit.DidCommit, Commit: c.id, Ref: r.Label(ref), Detail: c.subject, Time: time.Unix(c.time+1, 0)}
}
