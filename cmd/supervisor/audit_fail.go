package main

import (
	"errors"
	"fmt"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/internal/text"
)

// failedCheck is the status of a run that fails a check.
const failedCheck = 123

// judge passes the units only if their logs prove that no new finding reaches the level.
func (s auditSelection) judge(level findings.Level) error {
	key, err := s.store.Key()
	if err != nil {
		return err
	}
	s.query.OnDamage = nil // It has been reported, and does not verify.
	survey, err := findings.Examine(s.units, s.query, key, nil)
	if err != nil {
		return err
	}
	var failures []string
	for _, err := range s.unlisted {
		failures = append(failures, text.Line(err.Error()))
	}
	sources := s.byID()
	for _, u := range survey {
		if why := whyFails(u, audit.Verifier{Key: key}.Verify(sources[u.ID]), level); why != "" {
			failures = append(failures, text.Line(fmt.Sprintf("%s (%s): %s", u.Name, u.ID, why)))
		}
	}
	if len(survey)+len(failures) == 0 {
		return errors.New("--fail-on has no unit to judge; check the filters, and that this user and state directory ran the units")
	}
	if len(failures) == 0 {
		return nil
	}
	if more := len(failures) - auditScreenUnits; more > 0 {
		failures = append(failures[:auditScreenUnits], fmt.Sprintf("and %d more", more))
	}
	return cli.WithStatus(failedCheck, fmt.Errorf("fail-on %s FAILED:\n  %s", level, strings.Join(failures, "\n  ")))
}

// whyFails takes a verdict that covers the output too, which a survey reads only where it quotes it.
func whyFails(u *findings.Unit, log audit.Verdict, level findings.Level) string {
	switch reached := u.Reaching(level); {
	case log.Status == audit.Tampered || log.Status == audit.Unverified || log.Status == audit.Crashed && !u.Reviewed:
		return fmt.Sprintf("log %s: %s", log.Status, log.Detail)
	case reached != "":
		return reached
	case u.Log.Status == audit.Running:
		return "it is still running, and the last checks come when it ends"
	}
	return ""
}
