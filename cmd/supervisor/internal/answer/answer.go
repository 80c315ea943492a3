// Package answer lists a unit's requests and answers them, whether it runs or has ended.
package answer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/state"
)

// List returns a unit's open requests, and says whether it has ended.
func List(ctx context.Context, dir state.Dir, unit state.Unit) (list []control.Request, ended bool, err error) {
	inspection, err := control.Inspect(ctx, unit)
	if !errors.Is(err, control.ErrNotRunning) {
		return inspection.Requests, false, err
	}
	left, err := leftBy(dir, unit)
	return Shown(left), true, err
}

// Shown gives the requests in a log the form of those of a running unit.
func Shown(left []*findings.Request) (list []control.Request) {
	for _, r := range left {
		shown := requests.For(r.Want)
		shown.Reason, shown.First, shown.Count = r.Reason, r.First, int(r.Count)
		list = append(list, shown)
	}
	return list
}

// Command is the one that allows a request in a unit's log. It is safe to show.
func Command(u *findings.Unit, r *findings.Request) string {
	if u.Log.Status == audit.Running {
		return requests.Command(u.ID, r.Want)
	}
	return requests.Next(u.ID, r.Want)
}

func logOf(unit state.Unit) audit.Unit {
	return audit.Unit{ID: unit.ID, Name: unit.Name, Workspace: unit.Workspace, Dir: unit.Dir}
}

// leftBy reads the open requests from a unit's log.
func leftBy(dir state.Dir, unit state.Unit) ([]*findings.Request, error) {
	logged, asked := []audit.Unit{logOf(unit)}, false
	// Most units ask for nothing, and their logs need not be verified.
	err := audit.Query{Kinds: []audit.Kind{audit.RequestMade}}.Read(logged, func(audit.Unit, *audit.Record) error {
		asked = true
		return nil
	})
	if err != nil || !asked {
		return nil, err
	}
	key, err := audit.Store(dir).Key()
	if err != nil {
		return nil, err
	}
	survey, err := findings.Examine(logged, audit.Query{}, key, nil)
	if err != nil {
		return nil, err
	}
	if survey[0].Log.Status == audit.Tampered {
		return nil, fmt.Errorf("the log of unit %s was tampered with, so its requests are not listed; see \"supervisor audit verify\"", unit.ID)
	}
	return survey[0].Requests, nil
}

// Give passes an update to a running unit. For one that has ended, it saves what is allowed and closes the requests.
func Give(ctx context.Context, dir state.Dir, unit state.Unit, update control.Update) (notes []string, err error) {
	notes, err = control.Apply(ctx, unit, update)
	switch {
	case !errors.Is(err, control.ErrNotRunning), update.Action == control.Revoke:
		return notes, err
	case update.Action == control.Allow && !update.Save:
		return nil, fmt.Errorf("%w; add --save to write this to its workload, for the next run", err)
	}
	left, err := leftBy(dir, unit)
	if err != nil {
		return nil, err
	}
	if update.Action == control.Refuse {
		return nil, refuse(dir, unit, left, update)
	}
	allowance, notes, err := save(unit, update)
	if err != nil {
		return nil, err
	}
	granted := slices.DeleteFunc(left, func(r *findings.Request) bool { return !grants(allowance, r.Want) })
	return notes, record(dir, unit, granted, audit.Allowed)
}

func refuse(dir state.Dir, unit state.Unit, left []*findings.Request, update control.Update) error {
	var refused []*findings.Request
	for _, want := range requests.Named(update) {
		i := slices.IndexFunc(left, func(r *findings.Request) bool { return requests.Same(r.Want, want) })
		if i < 0 {
			return requests.NotAsked(want)
		}
		refused = append(refused, left[i])
	}
	return record(dir, unit, refused, audit.Refused)
}

func record(dir state.Dir, unit state.Unit, answered []*findings.Request, answer audit.Answer) error {
	if len(answered) == 0 {
		return nil
	}
	key, err := logfile.SigningKey(dir)
	if err != nil {
		return err
	}
	var answers []logfile.Answer
	for _, r := range answered {
		answers = append(answers, logfile.Answer{Seq: r.Seq, Time: time.Now().UTC(), Answer: string(answer)})
	}
	return logfile.AddAnswers(unit.Dir, unit.ID, key, answers)
}
