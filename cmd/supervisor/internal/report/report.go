// Package report writes an audit as one HTML file that needs nothing else.
package report

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/supervisor/internal/answer"
	"agent-supervisor/cmd/supervisor/internal/glance"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

var (
	//go:embed report.html
	layout string
	//go:embed report.css
	style string
	//go:embed report.js
	script string
)

// page is what the layout shows.
type page struct {
	Survey    findings.Survey
	Timelines map[string]*timeline
	Deeds     map[string]deeds
	Work      map[string]glance.Work
	Diffs     map[string]diff
	Allowed   map[string]glance.Allowed
	Made      time.Time
	Key       string
	Filtered  bool
	Levels    []findings.Level
	Kinds     []audit.Kind
	Style     template.CSS
	Script    template.JS
	// Policy lets the page run its own script and style, and load nothing.
	Policy string
}

// Write examines the units that the query covers, and writes their report.
func Write(ctx context.Context, w io.Writer, dir state.Dir, units []audit.Unit, query audit.Query, key audit.PublicKey) error {
	p := page{
		Timelines: map[string]*timeline{}, Deeds: map[string]deeds{}, Work: map[string]glance.Work{}, Diffs: map[string]diff{},
		Allowed: map[string]glance.Allowed{}, Made: time.Now(), Key: key.Fingerprint(), Levels: findings.Levels(), Kinds: audit.Kinds(),
		Filtered: len(query.Kinds)+len(query.Actors)+len(query.Labels) > 0 || query.Severity != "" || !query.Since.IsZero(),
		Style:    template.CSS(style), Script: template.JS(script),
		Policy: fmt.Sprintf("default-src 'none'; base-uri 'none'; form-action 'none'; style-src %s; script-src %s", source(style), source(script)),
	}
	sources := map[string]audit.Unit{}
	for _, unit := range units {
		sources[unit.ID] = unit
		p.Timelines[unit.ID] = newTimeline()
	}
	var err error
	if p.Survey, err = findings.Examine(units, query, key, func(unit audit.Unit, e *audit.Event) { p.Timelines[unit.ID].add(e) }); err != nil {
		return err
	}
	for _, u := range p.Survey {
		p.Deeds[u.ID] = deedsOf(sources[u.ID], query)
		p.Allowed[u.ID], _ = glance.AllowedOf(sources[u.ID])
		p.Work[u.ID], _ = glance.WorkOf(sources[u.ID], u.Exit) // deedsOf has reported what cannot be read.
	}
	p.addDiffs(ctx, dir)
	t, err := template.New("report").Funcs(template.FuncMap{
		"ending":      Ending,
		"wants":       func(w audit.Want) string { return requests.For(w).Wants() },
		"toAllow":     answer.Command,
		"event":       audittext.Event,
		"tokens":      audittext.Total,
		"activity":    audittext.Activity,
		"process":     audittext.Process,
		"commandLine": audittext.CommandLine,
		"line":        text.Line,
		"command":     text.Command,
		"cut":         text.Cut,
		"clock":       func(t time.Time) string { return t.UTC().Format("15:04:05.000") },
		"date":        func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
	}).Parse(layout)
	if err != nil {
		return err
	}
	return t.Execute(w, p)
}

// addDiffs gives the page's room to the most serious units first.
func (p *page) addDiffs(ctx context.Context, dir state.Dir) {
	room := bytesOfAPage
	for _, u := range p.Survey {
		work := p.Work[u.ID]
		if work.Changes != nil && work.Changes.Total() == 0 {
			continue
		}
		review, err := openReview(ctx, dir, u.ID)
		if err != nil {
			p.Diffs[u.ID] = diff{Missing: err.Error()}
			continue
		}
		if work.Changes == nil {
			work.Changes = glance.Sum(review)
			p.Work[u.ID] = work
		}
		p.Diffs[u.ID] = diffOf(review, min(room, bytesOfADiff))
		room -= p.Diffs[u.ID].size
		review.Close()
	}
}

func openReview(ctx context.Context, dir state.Dir, id string) (*changes.Review, error) {
	unit, err := dir.Find(id)
	if err != nil {
		return nil, err
	}
	return glance.Review(ctx, unit)
}

func source(inline string) string {
	sum := sha256.Sum256([]byte(inline))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Ending says how a unit ended.
func Ending(u *findings.Unit) string {
	switch {
	case u.Exit != nil:
		return fmt.Sprintf("%s (%d)", u.Exit.Reason, u.Exit.Status)
	case u.Log.Status == audit.Running:
		return "running"
	}
	return "unknown"
}
