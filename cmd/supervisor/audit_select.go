package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/internal/text"
)

// auditFilters are the flags that select records.
type auditFilters struct {
	kinds, actors, labels []string
	since, severity       string
}

func (f *auditFilters) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.kinds, "kind", nil, "only events of this `kind`, such as write.blocked (repeatable)")
	flags.StringSliceVar(&f.actors, "actor", nil, "only changes made by this `actor`: unit, host, git or unknown (repeatable)")
	flags.StringArrayVar(&f.labels, "label", nil, "only units with this label, as `KEY=VALUE` (repeatable)")
	flags.StringVar(&f.since, "since", "", "only events since this `time`: 90m, 2d, 2026-01-31 or RFC 3339")
	flags.StringVar(&f.severity, "severity", "", "only events of at least this `level`: info, warning or critical")
	var kinds []string
	for _, kind := range audit.Kinds() {
		kinds = append(kinds, string(kind))
	}
	_ = cmd.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}

// choosesRecords says whether a filter is set that only records have a field for.
func (f *auditFilters) choosesRecords() bool {
	return len(f.kinds)+len(f.actors) > 0 || f.severity != ""
}

// auditSelection is what a command's filters and UNIT select.
type auditSelection struct {
	store audit.Store
	units []audit.Unit
	query audit.Query
	// newcomers is where following finds more units, unless one was asked for.
	newcomers audit.Store
	// unlisted tells of the units that are missing from units, since they cannot be read or were hidden.
	unlisted []error
}

func (s auditSelection) byID() map[string]audit.Unit {
	units := map[string]audit.Unit{}
	for _, unit := range s.units {
		units[unit.ID] = unit
	}
	return units
}

// read visits the selected records, calling idle whenever following has caught up.
func (s auditSelection) read(ctx context.Context, follow bool, idle func() error, visit audit.Visit) error {
	if follow {
		return s.query.Follow(ctx, s.newcomers, s.units, visit, idle)
	}
	return s.query.Read(s.units, visit)
}

func (f *auditFilters) resolve(cmd *cobra.Command, args []string) (s auditSelection, err error) {
	if s.query, err = f.query(); err != nil {
		return s, err
	}
	s.query.OnDamage = damageWarner(cmd.ErrOrStderr())
	if s.store, err = audit.DefaultStore(); err != nil {
		return s, err
	}
	if len(args) > 0 {
		unit, err := s.store.Find(args[0])
		s.units = []audit.Unit{unit}
		return s, err
	}
	s.newcomers = s.store
	if s.units, err = s.store.Units(); err != nil {
		s.unlisted = append(s.unlisted, err)
	}
	for _, v := range s.store.Unlisted() {
		s.unlisted = append(s.unlisted, fmt.Errorf("unit %s: %s", v.Unit, v.Detail))
	}
	for _, err := range s.unlisted {
		s.query.OnDamage(err)
	}
	return s, nil
}

func (f *auditFilters) query() (q audit.Query, err error) {
	for _, kind := range f.kinds {
		if !slices.Contains(audit.Kinds(), audit.Kind(kind)) {
			return q, fmt.Errorf("--kind %q: use one of %v", kind, audit.Kinds())
		}
		q.Kinds = append(q.Kinds, audit.Kind(kind))
	}
	for _, actor := range f.actors {
		if !slices.Contains([]audit.Actor{audit.ByUnit, audit.ByHost, audit.ByGit, audit.ByUnknown}, audit.Actor(actor)) {
			return q, fmt.Errorf("--actor %q: use unit, host, git or unknown", actor)
		}
		q.Actors = append(q.Actors, audit.Actor(actor))
	}
	if q.Labels, err = cli.Labels(f.labels); err != nil {
		return q, err
	}
	q.Severity = audit.Severity(f.severity)
	if f.severity != "" && q.Severity.Rank() < 0 {
		return q, fmt.Errorf("--severity %q: use info, warning or critical", f.severity)
	}
	if f.since != "" {
		q.Since, err = parseAuditSince(f.since, time.Now())
	}
	return q, err
}

// parseAuditSince reads an age or a moment. One with no zone is local time.
func parseAuditSince(value string, now time.Time) (time.Time, error) {
	if age, err := time.ParseDuration(value); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	if number, ok := strings.CutSuffix(value, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.AddDate(0, 0, -int(days)), nil
		}
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if moment, err := time.ParseInLocation(layout, strings.Replace(value, " ", "T", 1), now.Location()); err == nil {
			return moment, nil
		}
	}
	return time.Time{}, fmt.Errorf("--since %q: use an age such as 90m or 2d, a date such as 2026-01-31, or an RFC 3339 time", value)
}

// damageWarner prints the first few warnings, since junk can hold millions of lines.
func damageWarner(w io.Writer) func(error) {
	const most = 20
	count := 0
	return func(damage error) {
		count++
		if count <= most {
			fmt.Fprintln(w, "supervisor:", text.Line(damage.Error()))
		} else if count == most+1 {
			fmt.Fprintln(w, "supervisor: more cannot be read; the rest is skipped without a message")
		}
	}
}

// printBuffered runs write with a buffer in front of the command's stdout.
func printBuffered(cmd *cobra.Command, write func(*bufio.Writer) error) error {
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	err := write(out)
	flushErr := out.Flush()
	return cmp.Or(err, flushErr)
}

// printAuditJSON is printJSON for values that hold a unit's text.
func printAuditJSON[T any](out io.Writer, value T) error {
	line, err := text.JSON(value)
	if err == nil {
		_, err = out.Write(append(line, '\n'))
	}
	return err
}

func printAuditLine(out *bufio.Writer, line []byte) error {
	if _, err := out.Write(line); err != nil {
		return err
	}
	return out.WriteByte('\n')
}
