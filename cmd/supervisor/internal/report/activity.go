package report

import (
	"slices"

	"agent-supervisor/audit"
)

// rowsOfADeed bounds the rows of each kind, so that a build leaves room for the commits.
const rowsOfADeed = 200

// deeds is one unit's activity.
type deeds struct {
	Rows    []*audit.Activity
	Omitted int
	// Counts has the number of each kind, in the order of the first of each.
	Counts []count
}

type count struct {
	Kind  audit.Deed
	Times uint64
	rows  int
}

func deedsOf(unit audit.Unit, query audit.Query) (d deeds) {
	all, err := unit.Activity()
	if err != nil && query.OnDamage != nil {
		query.OnDamage(err)
	}
	for _, a := range all {
		if a.Time.Before(query.Since) {
			continue
		}
		i := slices.IndexFunc(d.Counts, func(c count) bool { return c.Kind == a.Kind })
		if i < 0 {
			i, d.Counts = len(d.Counts), append(d.Counts, count{Kind: a.Kind})
		}
		d.Counts[i].Times += max(a.Count, 1)
		d.Counts[i].rows++
		if d.Counts[i].rows > rowsOfADeed {
			d.Omitted++
		} else {
			d.Rows = append(d.Rows, &a)
		}
	}
	return d
}
