package pending

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes/undo"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// heirName is the first argument of a process that waits for a supervisor to die.
const heirName = "agent-supervisor-heir"

// afterlife is how long a unit may go on writing to its open files after its supervisor's last sign of life.
const afterlife = 5 * time.Second

// Wanted says whether this process was started as an heir.
func Wanted() bool { return len(os.Args) == 3 && os.Args[0] == heirName }

// Main takes back a unit's pending work as soon as its supervisor has died, since the user's next command may be git.
func Main() int {
	dir := state.Dir(os.Args[1])
	unit := state.Unit{ID: os.Args[2], Dir: dir.Path("units", os.Args[2])}
	if err := unit.Outwait(); err != nil {
		return 1
	}
	if _, err := inherit(context.Background(), dir, unit, ""); err != nil {
		return 1
	}
	return 0
}

// Recover takes back the pending work of the units whose supervisors died, unless their heirs have.
// It returns, once, what there is to say of those that worked in a workspace.
func Recover(ctx context.Context, dir state.Dir, workspace string) (events []audit.Event, err error) {
	records, _ := os.ReadDir(dir.Path(recordsDir)) // There is seldom one.
	for _, record := range records {
		unit := state.Unit{ID: record.Name(), Dir: dir.Path("units", record.Name())}
		if record.Name()[0] == '.' || unit.Running() {
			continue
		}
		found, failure := inherit(ctx, dir, unit, workspace)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("what unit %s left in git's directories could not be judged: %w", unit.ID, failure))
		}
		events = append(events, found...)
	}
	return events, err
}

// inherit judges a dead unit's record. It hands the events over to a run in the unit's workspace.
func inherit(ctx context.Context, dir state.Dir, unit state.Unit, workspace string) ([]audit.Event, error) {
	turn, err := safefs.WaitLock(ctx, dir.Path(recordsDir), safefs.Exclusive)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	name := dir.Path(recordsDir, unit.ID)
	file, err := os.Open(name)
	if safefs.Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var h header
	lines := json.NewDecoder(file)
	if lines.Decode(&h) != nil {
		return nil, os.Remove(name) // The unit's first change had not been made.
	}
	if err := state.CheckVersion(name, h.V, recordVersion); err != nil {
		return nil, err
	}
	judged := h.Judged
	if !judged {
		if h.Events, err = h.judge(ctx, dir, unit, file, lines); err != nil {
			return nil, err
		}
	}
	switch h.Judged = true; {
	case len(h.Events) == 0 || string(h.Workspace) == workspace:
		return h.Events, os.Remove(name)
	case judged:
		return nil, nil
	}
	return nil, state.Save(name, h)
}

func (h header) judge(ctx context.Context, dir state.Dir, unit state.Unit, record *os.File, lines *json.Decoder) (events []audit.Event, err error) {
	info, err := record.Stat()
	if err != nil || safefs.Trace(string(h.Workspace)).Err != nil {
		return nil, err
	}
	guards, err := h.guards(ctx, unit)
	if err != nil {
		return nil, err
	}
	if safefs.Trace(unit.Dir).Err != nil {
		unit.Dir = os.TempDir() // Its log has been pruned, and git needs room for scratch files.
	}
	site := history.Site{User: gitdir.User{Home: string(h.Home), LookupEnv: os.LookupEnv}, State: dir, Unit: unit}
	for _, writable := range h.Writable {
		site.Writable = append(site.Writable, string(writable))
	}
	revert, done := undo.Reverter(unit)
	s := New(Options{
		Site: site, Workspace: string(h.Workspace), Guards: guards, Revert: revert,
		Now: func(path string) string { return path }, Repo: func(string) *history.Repo { return nil },
		Record: func(e audit.Event) {
			e.Detail += "; unit " + unit.ID + " left it when its supervisor died"
			// It is not the next unit's doing.
			e.Severity = audit.Info
			if e.Kind == audit.PathLeft {
				e.Severity, e.By = audit.Warning, unit.ID
			}
			events = append(events, e)
		},
	})
	s.restore(lines, info.ModTime().Add(afterlife))
	err = s.judge(ctx, s.takeBack)
	return events, errors.Join(err, done())
}

// guards stands in for the unit's plan.
func (h header) guards(ctx context.Context, unit state.Unit) (func(string) bool, error) {
	p := &policy.Policy{Workspace: string(h.Workspace), Git: true}
	for _, pattern := range h.Guarded {
		p.Protect = append(p.Protect, policy.Rule{Pattern: string(pattern)})
	}
	for _, dir := range h.Writable[min(1, len(h.Writable)):] {
		if safefs.Trace(string(dir)).Err == nil {
			p.Mounts = append(p.Mounts, policy.Mount{Source: string(dir), Target: string(dir), Writable: true})
		}
	}
	unprotected, err := mounts.LoadUnprotected(unit.Dir)
	if err != nil {
		return nil, err
	}
	layout, err := mounts.Lay(p, mounts.Options{Home: string(h.Home), Broker: true, Unprotected: unprotected})
	if err != nil {
		return nil, err
	}
	plan, err := layout.Plan(ctx)
	if err != nil {
		return nil, err
	}
	return func(host string) bool {
		r, guarded := plan.At(filepath.Clean(host)).Refusal()
		return guarded && r.Kind != mounts.Pin
	}, nil
}

// restore reads the entries of a record. It leaves out the files that the host has changed since the unit did.
func (s *Set) restore(lines *json.Decoder, deadline time.Time) {
	for {
		var e entry
		if lines.Decode(&e) != nil {
			return // The last line may be cut short.
		}
		f := &file{Spot: Spot{Dir: string(e.Dir), Name: string(e.Name), Own: e.Own, Clone: e.Clone}, host: e.Host}
		f.Kind = rules.KindOf(f.Name)
		s.files[f.path()] = f
		var st unix.Stat_t
		late := unix.Lstat(f.path(), &st) == nil && time.Unix(st.Ctim.Unix()).After(deadline)
		if now, _ := s.read(f); judges[f.Kind] == nil || late || e.Left != nil && f.Kind != rules.Index && !sumOf(now).is(e.Left) {
			delete(s.files, f.path())
		}
	}
}
