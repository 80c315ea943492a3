package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// Deed says what kind of thing a unit did.
type Deed string

// The deeds.
const (
	DidRun     Deed = "run"
	DidWrite   Deed = "write"
	DidRemove  Deed = "remove"
	DidRename  Deed = "rename"
	DidConnect Deed = "connect"
	DidCommit  Deed = "commit"
	DidRequest Deed = "request"
	DidSign    Deed = "sign"
	DidFetch   Deed = "fetch"
	DidPush    Deed = "push"
	// DidUnknown stands for what was not recorded. Its Detail says what that is.
	DidUnknown Deed = "unknown"
)

// Activity is one thing that a unit did, and was not refused.
type Activity struct {
	V    int    `json:"v"`
	Unit string `json:"unit,omitempty"`
	// Seq is the line of the stored activity. A deed that a record of the log tells of has none.
	Seq  uint64    `json:"seq,omitempty"`
	Time time.Time `json:"time"`
	Kind Deed      `json:"kind"`
	Argv []string  `json:"argv,omitempty"`
	// Command is the line that an agent gave to a shell, without the agent's wrapper.
	Command string `json:"command,omitempty"`
	// Plumbing marks a program that the agent ran by itself, or that an earlier Command spells out.
	Plumbing bool `json:"plumbing,omitempty"`
	// From is the old path of a renamed file.
	From   string `json:"from,omitempty"`
	Path   string `json:"path,omitempty"`
	Host   string `json:"host,omitempty"`
	Commit string `json:"commit,omitempty"`
	Ref    string `json:"ref,omitempty"`
	// Remote is where a push went.
	Remote string `json:"remote,omitempty"`
	// A request has a Host and a Path too. It has no Status if no reply came.
	Credential string `json:"credential,omitempty"`
	Method     string `json:"method,omitempty"`
	Status     int    `json:"status,omitempty"`
	// Detail is a commit's subject, what was signed, or the remote that was fetched from.
	Detail string `json:"detail,omitempty"`
	// Count is how often it was done, if more than once.
	Count uint64 `json:"count,omitempty"`
	// Mixed marks a count of deeds that were too many to list. Argv then has only
	// the program, and Path only the directory, if they have those in common.
	Mixed bool `json:"mixed,omitempty"`
}

// Activity returns what the unit has done, oldest first. If part of that cannot
// be read, it returns the rest along with the error. It verifies nothing.
func (u Unit) Activity() (all []Activity, damage error) {
	var d doings
	query := Query{SkipSettings: true, OnActivity: d.addStored, OnDamage: func(err error) { damage = cmp.Or(damage, err) }}
	err := query.Read([]Unit{u}, d.addRecord)
	return d.take(u), cmp.Or(err, damage)
}

// FollowActivity passes on what units do, some deeds of one unit at a time. It reads as Follow
// does. Of the query, only Labels, Since and OnDamage count.
func (q Query) FollowActivity(ctx context.Context, store Store, units []Unit, visit func(Unit, []Activity) error) error {
	var d doings
	var current Unit
	pass := func() error {
		recent := slices.DeleteFunc(d.take(current), func(a Activity) bool { return a.Time.Before(q.Since) })
		if len(recent) == 0 {
			return nil
		}
		return visit(current, recent)
	}
	turnTo := func(unit Unit) (err error) {
		if unit.Dir != current.Dir {
			err = pass()
			current = unit
		}
		return err
	}
	query := Query{Labels: q.Labels, SkipSettings: true, OnDamage: q.OnDamage, OnActivity: func(unit Unit, a *Activity) error {
		return errors.Join(turnTo(unit), d.addStored(unit, a))
	}}
	return query.Follow(ctx, store, units, func(unit Unit, r *Record) error { return errors.Join(turnTo(unit), d.addRecord(unit, r)) }, pass)
}

// doings joins the stored activity of one unit with the part that its records tell of.
type doings struct {
	all []Activity
	// hosts has the index of each connection, by the Seq of its first record.
	hosts map[uint64]int
}

func (d *doings) addStored(_ Unit, a *Activity) error {
	d.all = append(d.all, *a)
	return nil
}

func (d *doings) addRecord(_ Unit, r *Record) error {
	switch first, repeats := d.hosts[r.RepeatOf]; {
	case r.Start != nil:
		d.all = append(d.all, Activity{Time: r.Time, Kind: DidRun, Argv: r.Command})
		for _, gap := range unrecorded(r.Start) {
			d.all = append(d.all, Activity{Time: r.Time, Kind: DidUnknown, Detail: gap})
		}
	case r.Exit != nil && r.UnitExit < 0:
		// The command never ran.
		d.all = slices.DeleteFunc(d.all, func(a Activity) bool { return a.Seq == 0 })
		clear(d.hosts)
	case r.Kind == GitPushed:
		d.all = append(d.all, Activity{Time: r.Time, Kind: DidPush, Remote: r.Remote, Ref: r.Ref, Commit: r.Commit, Count: r.Count, Mixed: r.Mixed})
	case r.Kind != NetAllowed:
	case repeats:
		d.all[first].Count = max(d.all[first].Count, 1) + r.Times()
	default:
		if d.hosts == nil {
			d.hosts = map[uint64]int{}
		}
		d.hosts[cmp.Or(r.RepeatOf, r.Seq)] = len(d.all)
		a := Activity{Time: r.Time, Kind: DidConnect, Count: r.Count, Mixed: r.Mixed}
		if !r.Mixed {
			a.Host = r.Host
		}
		d.all = append(d.all, a)
	}
	return nil
}

// take returns the deeds so far in order, and starts afresh.
func (d *doings) take(unit Unit) []Activity {
	all := d.all
	*d = doings{}
	for i := range all {
		all[i].V, all[i].Unit = logfile.Version, unit.ID
	}
	slices.SortStableFunc(all, func(a, b Activity) int { return a.Time.Compare(b.Time) })
	return all
}

func unrecorded(start *Start) (gaps []string) {
	if start.Guard != "broker" && start.Guard != "writes" {
		gaps = append(gaps, "without the broker, further commands and changes to files are not recorded")
	}
	if start.Network == "host" {
		gaps = append(gaps, "on the host's network, connections are not recorded")
	}
	return gaps
}

// activityCursor is a place in one unit's stored activity.
type activityCursor struct {
	lines *reader
	size  int
	// broken says that no more can be read.
	broken bool
}

// advanceActivity visits the lines that have been written.
func (q Query) advanceActivity(unit Unit, c *activityCursor) error {
	for q.OnActivity != nil && !c.broken {
		line, err := c.next(unit)
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			c.broken = true
			q.report(err)
			return nil
		}
		var a Activity
		if err = json.Unmarshal(line, &a); err == nil || a.V != 0 {
			err = cmp.Or(state.CheckVersion("it", a.V, logfile.Version), err)
		}
		a.Unit, a.Seq = unit.ID, c.lines.line
		if err != nil {
			q.report(fmt.Errorf("%s:%d: %w", c.lines.file.Name(), c.lines.line, err))
		} else if !a.Time.Before(q.Since) {
			if err := q.OnActivity(unit, &a); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *activityCursor) next(unit Unit) (line []byte, err error) {
	if c.lines == nil {
		if c.lines, err = openLog(unit.path(logfile.ActivityName)); err != nil {
			return nil, err
		}
	}
	if c.size > 2*logfile.ActivityCap {
		return nil, fmt.Errorf("%s is larger than the supervisor ever writes it", c.lines.file.Name())
	}
	if line, err = c.lines.nextLine(); err == nil {
		c.size += len(line) + 1
	}
	return line, err
}
