package ocsf

import (
	"strconv"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// Exporter makes each event one line of JSON, without its newline.
type Exporter struct {
	hostname string
	// users has an entry for each unit that has not been seen to end. It is nil if the log names none.
	users map[string]*user
}

// NewExporter is for units that ran on the named host.
func NewExporter(hostname string) *Exporter { return &Exporter{hostname, map[string]*user{}} }

// Record returns the event for a record.
func (x *Exporter) Record(unit audit.Unit, e *audit.Event) ([]byte, error) {
	out := convert(x.hostname, unit, e)
	out.Actor.User = x.userOf(unit)
	if e.Exit != nil {
		delete(x.users, unit.Dir)
	}
	return text.JSON(out)
}

// Activity returns the event for a line of stored activity.
func (x *Exporter) Activity(unit audit.Unit, a *audit.Activity) ([]byte, error) {
	out := convertDeed(x.hostname, unit, a)
	out.Actor.User = x.userOf(unit)
	return text.JSON(out)
}

// userOf reads unit.start by itself, since a filter may leave that record out.
func (x *Exporter) userOf(unit audit.Unit) *user {
	found, known := x.users[unit.Dir]
	if known {
		return found
	}
	// The reader of the records reports a log that is damaged.
	if start, err := unit.Start(); err == nil && start.User != nil {
		found = &user{Name: start.User.Name}
		if uid := start.User.UID; uid != nil {
			found.UID = strconv.Itoa(*uid)
		}
	}
	x.users[unit.Dir] = found
	return found
}
