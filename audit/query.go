package audit

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// Query selects records. Its zero value selects all.
type Query struct {
	Kinds []Kind
	// Actors selects only events that name one of these.
	Actors []Actor
	Labels map[string]string
	Since  time.Time
	// Severity is the lowest that is wanted.
	Severity Severity
	// SkipSettings leaves the settings of policies unread, which is far quicker if there are thousands.
	SkipSettings bool
	// OnDamage hears of each line or log that cannot be read. The rest is read on.
	OnDamage func(error)
	// OnActivity, if it is set, also gets what each unit did that no record tells of, after its unit.start
	// and before its unit.exit. Only Labels and Since narrow that. An error ends the reading.
	OnActivity func(Unit, *Activity) error
}

// Covers says whether a unit has the query's labels.
func (q Query) Covers(unit Unit) bool { return state.Unit{Labels: unit.Labels}.Has(q.Labels) }

// Matches says whether the query selects an event of a unit that it covers.
func (q Query) Matches(e *Event) bool {
	return (len(q.Kinds) == 0 || slices.Contains(q.Kinds, e.Kind)) && (len(q.Actors) == 0 || slices.Contains(q.Actors, e.Actor)) &&
		!e.Time.Before(q.Since) && e.Severity.Rank() >= q.Severity.Rank()
}

func (q Query) wantsSettings() bool {
	return !q.SkipSettings && (len(q.Kinds) == 0 || slices.Contains(q.Kinds, UnitStart) || slices.Contains(q.Kinds, PolicyContinued))
}

// Visit receives records. An error ends the reading.
type Visit func(Unit, *Record) error

// Read visits the selected records of these units, one unit after another, in
// constant memory.
func (q Query) Read(units []Unit, visit Visit) error {
	for _, unit := range units {
		c := &cursor{unit: unit}
		_, err := q.advance(c, visit)
		c.close()
		if err != nil {
			return err
		}
	}
	return nil
}

// Follow is Read, going on as records are written until these units have
// ended. If store is not empty it takes in that store's new units too, until
// ctx ends. It calls idle, unless that is nil, whenever it has caught up.
func (q Query) Follow(ctx context.Context, store Store, units []Unit, visit Visit, idle func() error) error {
	var open []*cursor
	defer func() {
		for _, c := range open {
			c.close()
		}
	}()
	known := map[string]bool{}
	for {
		for _, unit := range units {
			known[unit.ID] = true
			open = append(open, &cursor{unit: unit})
		}
		var err error
		open = slices.DeleteFunc(open, func(c *cursor) (done bool) {
			if err == nil {
				done, err = q.advance(c, visit)
			}
			return done
		})
		if err == nil && idle != nil {
			err = idle()
		}
		if err != nil || store == "" && len(open) == 0 {
			return err
		}
		if err := logfile.Pause(ctx); err != nil {
			return err
		}
		units = store.newUnits(known)
	}
}

// newUnits leaves a unit that is not published yet for the next call.
func (s Store) newUnits(known map[string]bool) (units []Unit) {
	if s == "" {
		return nil
	}
	entries, _ := os.ReadDir(s.unitsDir())
	for _, entry := range entries {
		if known[entry.Name()] {
			continue
		}
		if _, err := os.Stat(filepath.Join(s.unitsDir(), entry.Name(), unitFile)); err != nil {
			continue
		}
		known[entry.Name()] = true
		if unit, err := s.Find(entry.Name()); err == nil && unit.ID == entry.Name() {
			units = append(units, unit)
		}
	}
	return units
}

// cursor is a place in one unit's log.
type cursor struct {
	unit     Unit
	log      *reader
	activity activityCursor
}

func (c *cursor) close() {
	for _, r := range []*reader{c.log, c.activity.lines} {
		if r != nil {
			r.file.Close()
		}
	}
	c.log, c.activity.lines = nil, nil
}

// advance visits what has been written, and says whether that is all.
func (q Query) advance(c *cursor, visit Visit) (done bool, err error) {
	if !q.Covers(c.unit) {
		return true, nil
	}
	// Asked first: all that an ended unit wrote is then there to read.
	running := c.unit.Running()
	if c.log == nil {
		c.log, err = openLog(c.unit.path(logfile.RecordsName))
	}
	var record Record
	for err == nil {
		record, err = c.log.next(q.wantsSettings())
		if _, ok := errors.AsType[*damage](err); ok {
			q.report(err)
			err = nil
		} else if err == nil {
			if err := q.pass(c, &record, visit); err != nil {
				return false, err
			}
		}
	}
	if err := q.advanceActivity(c.unit, &c.activity); err != nil {
		return false, err
	}
	switch atEnd := errors.Is(err, io.EOF); {
	case running && (atEnd || errors.Is(err, fs.ErrNotExist)):
		return false, nil
	case !atEnd:
		q.report(err)
	case c.log.torn() != nil:
		q.report(c.log.torn())
	}
	c.close()
	return true, nil
}

func (q Query) pass(c *cursor, r *Record, visit Visit) error {
	if r.Exit != nil {
		if err := q.advanceActivity(c.unit, &c.activity); err != nil {
			return err
		}
	}
	if !q.Matches(&r.Event) {
		return nil
	}
	return visit(c.unit, r)
}

func (q Query) report(err error) {
	if q.OnDamage != nil {
		q.OnDamage(err)
	}
}
