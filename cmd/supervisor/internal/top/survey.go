package top

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/supervisor/internal/answer"
	"agent-supervisor/cmd/supervisor/internal/glance"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/state"
)

const (
	// remembered is how long an ended unit is listed for findings that nobody has reviewed.
	remembered = 72 * time.Hour
	// overnight is how long one without findings is listed for its work.
	overnight = 24 * time.Hour
	// A log is read again after rereading if it has grown, and after rechecking in any case, for a new branch.
	rereading  = 2 * time.Second
	rechecking = 15 * time.Second
	// answering bounds the wait for a unit's supervisor.
	answering = 2 * time.Second
)

// row is all that is known of one unit.
type row struct {
	state.Unit
	glance.Glance
	control.Inspection
	usage
	running bool
	// findings are those that nobody has reviewed, the most serious first.
	findings []*findings.Finding
	work     glance.Work
	// reviewed says that all of the unit has been acknowledged.
	reviewed bool
	// trouble says why something above is missing.
	trouble error
}

// awaitsReview says that an ended unit has findings, requests or recent work that nobody has acknowledged.
func (r row) awaitsReview() bool {
	return len(r.findings)+len(r.Requests) > 0 || r.work.Any() && !r.reviewed && time.Since(r.LastActive) < overnight
}

// surveyor reads the units' logs no more often than it must.
type surveyor struct {
	dir   state.Dir
	key   audit.PublicKey
	began time.Time
	known map[string]*reading
	meter meter
}

type reading struct {
	row
	at time.Time
	// noted is when a file last came into the unit's directory, as one does with a review or an answer.
	noted time.Time
}

// survey lists the running units, oldest first, and then the ended ones that are of interest:
// those with findings before the others, and the latest first.
func (s *surveyor) survey(ctx context.Context) ([]row, error) {
	units, err := s.dir.Units()
	var running, ended []row
	for _, unit := range units {
		live, last := unit.Running(), glance.LastActive(unit)
		if !live && time.Since(last) > remembered {
			continue
		}
		switch r := s.read(unit, live, last); {
		case live:
			running = append(running, r)
		case r.awaitsReview() || r.trouble != nil || last.After(s.began):
			ended = append(ended, r)
		}
	}
	var asking sync.WaitGroup
	for i := range running {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, answering)
			defer cancel()
			r := &running[i]
			var err error
			if r.Inspection, err = control.Inspect(ctx, r.Unit); !errors.Is(err, control.ErrNotRunning) {
				r.trouble = errors.Join(r.trouble, err)
			}
		})
	}
	asking.Wait()
	s.meter.measure(running)
	slices.Reverse(ended)
	slices.SortStableFunc(ended, func(a, b row) int { return min(len(b.findings), 1) - min(len(a.findings), 1) })
	return append(running, ended...), err
}

func (s *surveyor) read(unit state.Unit, running bool, last time.Time) row {
	var noted time.Time
	if info, err := os.Stat(unit.Dir); err == nil && !running {
		noted = info.ModTime()
	}
	if before := s.known[unit.ID]; before != nil && before.running == running && before.noted.Equal(noted) {
		age, settled := time.Since(before.at), !running && !before.awaitsReview()
		if age < rereading || last.Equal(before.LastActive) && (age < rechecking || settled) {
			return before.row
		}
	}
	r := row{Unit: unit, running: running}
	var glancing error
	r.Glance, glancing = glance.Of(unit)
	r.LastActive = last
	logged := audit.Unit{ID: unit.ID, Name: unit.Name, Workspace: unit.Workspace, Dir: unit.Dir}
	var working error
	r.work, working = glance.WorkOf(logged, r.Exit)
	survey, err := findings.Examine([]audit.Unit{logged}, audit.Query{}, s.key, nil)
	r.findings = slices.DeleteFunc(survey.Findings(), func(f *findings.Finding) bool { return f.Reviewed })
	r.trouble = errors.Join(glancing, working, err)
	for _, examined := range survey {
		r.reviewed = examined.Reviewed
		if !running {
			r.Requests = answer.Shown(examined.Requests)
		}
		if examined.Log.Status == audit.Tampered {
			r.trouble = errors.Join(r.trouble, errors.New("its log was tampered with; see \"supervisor audit verify\""))
		}
	}
	s.known[unit.ID] = &reading{r, time.Now(), noted}
	return r
}
