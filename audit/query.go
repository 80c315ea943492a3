package audit

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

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
	// OnDamage hears of each line or log that cannot be read. The rest is read on.
	OnDamage func(error)
}

// Matches says whether the query selects an event of a unit that has its labels.
func (q Query) Matches(e *Event) bool {
	return (len(q.Kinds) == 0 || slices.Contains(q.Kinds, e.Kind)) && (len(q.Actors) == 0 || slices.Contains(q.Actors, e.Actor)) &&
		!e.Time.Before(q.Since) && e.Severity.Rank() >= q.Severity.Rank()
}

// AllRecords is the query for every record of the same units.
func (q Query) AllRecords() Query { return Query{Labels: q.Labels, OnDamage: q.OnDamage} }

// Visit receives records. An error ends the reading.
type Visit func(state.Unit, *Record) error

// Read visits the selected records of these units, one unit after another, in
// constant memory.
func (q Query) Read(units []state.Unit, visit Visit) error {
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
// ended. If dir is not empty it takes in new units too, until ctx ends.
// It calls idle whenever it has caught up.
func (q Query) Follow(ctx context.Context, dir state.Dir, units []state.Unit, visit Visit, idle func() error) error {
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
		if err := errors.Join(err, idle()); err != nil || dir == "" && len(open) == 0 {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
		units = newUnits(dir, known)
	}
}

// newUnits leaves a unit that is not published yet for the next call.
func newUnits(dir state.Dir, known map[string]bool) (units []state.Unit) {
	if dir == "" {
		return nil
	}
	entries, _ := os.ReadDir(dir.Path("units"))
	for _, entry := range entries {
		if known[entry.Name()] {
			continue
		}
		if _, err := os.Stat(dir.Path("units", entry.Name(), unitFile)); err != nil {
			continue
		}
		known[entry.Name()] = true
		if unit, err := dir.Find(entry.Name()); err == nil && unit.ID == entry.Name() {
			units = append(units, unit)
		}
	}
	return units
}

// cursor is a place in one unit's log.
type cursor struct {
	unit state.Unit
	log  *reader
}

func (c *cursor) close() {
	if c.log != nil {
		c.log.file.Close()
		c.log = nil
	}
}

// advance visits what has been written, and says whether that is all.
func (q Query) advance(c *cursor, visit Visit) (done bool, err error) {
	if !c.unit.Has(q.Labels) {
		return true, nil
	}
	// Asked first: all that an ended unit wrote is then there to read.
	running := c.unit.Running()
	if c.log == nil {
		c.log, err = openLog(c.unit.Path(logFile))
	}
	var record Record
	for err == nil {
		record, err = c.log.next()
		if damage, ok := errors.AsType[*Damage](err); ok {
			q.report(damage)
			err = nil
		} else if err == nil && q.Matches(&record.Event) {
			if err := visit(c.unit, &record); err != nil {
				return false, err
			}
		}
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

func (q Query) report(damage error) {
	if q.OnDamage != nil {
		q.OnDamage(damage)
	}
}
