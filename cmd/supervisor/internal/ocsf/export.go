package ocsf

import (
	"strconv"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// Exporter makes each event one line of JSON, without its newline.
type Exporter struct {
	hostname string
	// starts has an entry for each unit that has not been seen to end.
	starts map[string]start
}

// start is what each event repeats of unit.start.
type start struct {
	user   *user
	labels map[string]string
}

// NewExporter is for units that ran on the named host.
func NewExporter(hostname string) *Exporter { return &Exporter{hostname, map[string]start{}} }

// Record returns the event for a record.
func (x *Exporter) Record(unit audit.Unit, e *audit.Event) ([]byte, error) {
	if e.Start != nil {
		x.starts[unit.Dir] = startOf(e.Start)
	}
	unit, user := x.asLogged(unit)
	out := convert(x.hostname, unit, e)
	out.Actor.User = user
	if e.Exit != nil {
		delete(x.starts, unit.Dir)
	}
	return text.JSON(out)
}

// Activity returns the event for a line of stored activity.
func (x *Exporter) Activity(unit audit.Unit, a *audit.Activity) ([]byte, error) {
	unit, user := x.asLogged(unit)
	out := convertDeed(x.hostname, unit, a)
	out.Actor.User = user
	return text.JSON(out)
}

// asLogged gives a unit the labels of its log, since those of a listing are neither redacted nor signed.
func (x *Exporter) asLogged(unit audit.Unit) (audit.Unit, *user) {
	found, known := x.starts[unit.Dir]
	if !known {
		// A filter has left unit.start out. The reader of the records reports a log that is damaged.
		if logged, err := unit.Start(); err == nil {
			found = startOf(logged)
		}
		x.starts[unit.Dir] = found
	}
	unit.Labels = found.labels
	return unit, found.user
}

func startOf(logged *audit.Start) start {
	s := start{labels: logged.Labels}
	if logged.User != nil {
		s.user = &user{Name: logged.User.Name}
		if uid := logged.User.UID; uid != nil {
			s.user.UID = strconv.Itoa(*uid)
		}
	}
	return s
}
