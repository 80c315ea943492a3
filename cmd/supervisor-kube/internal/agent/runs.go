package agent

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/cmd/supervisor-kube/internal/warden"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// The names in a run's directory. The warden sees only its state and its tools.
const (
	runName   = "run.json"
	stateName = "state"
	toolsName = "usr"
	crashName = "stderr"
)

// run is one container's supervision. Its directory is locked while its warden lives.
type run struct {
	V     int   `json:"v"`
	Owner owner `json:"owner"`
	// Relayed counts the bytes of the log that have gone to the agent's stdout, and Judged says that unit.exit has.
	Relayed int64 `json:"relayed"`
	Judged  bool  `json:"judged,omitempty"`
	// Ended and Size are set once the warden is gone and all is relayed.
	Ended time.Time `json:"ended,omitzero"`
	Size  int64     `json:"size,omitempty"`

	dir string
}

func (r *run) path(names ...string) string { return filepath.Join(r.dir, filepath.Join(names...)) }

func (r *run) running() bool { return state.Unit{Dir: r.dir}.Running() }

// unitDir is empty unless the warden has published a unit.
func (r *run) unitDir() string {
	found, _ := filepath.Glob(r.path(stateName, "units", "*", pod.UnitName))
	if len(found) == 0 {
		return ""
	}
	return filepath.Dir(found[0])
}

func (a *Agent) listRuns() []*run {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.runs)
}

func (a *Agent) loadRuns() error {
	entries, err := os.ReadDir(a.path("runs"))
	for _, entry := range entries {
		r := &run{dir: a.path("runs", entry.Name())}
		if err := load(r.path(runName), r, &r.V); errors.Is(err, fs.ErrNotExist) {
			_ = os.RemoveAll(r.dir) // An agent was killed while it made or removed it.
		} else if err != nil {
			slog.Error("cannot take over a run", "error", err)
		} else {
			a.runs = append(a.runs, r)
		}
	}
	return err
}

func (a *Agent) newRun(o owner, p *peer) (r *run, lock *os.File, err error) {
	if slices.ContainsFunc(a.listRuns(), func(r *run) bool { return r.Owner.UID == o.UID && r.running() }) {
		return nil, nil, errors.New("its pod has a unit already")
	}
	r = &run{V: storedVersion, Owner: o}
	if r.dir, err = os.MkdirTemp(a.path("runs"), o.UID+"."); err != nil {
		return nil, nil, err
	}
	if lock, err = safefs.Lock(r.dir, safefs.Exclusive); err == nil {
		err = r.create(p, a.tools())
	}
	if err != nil {
		lock.Close()
		return nil, nil, errors.Join(err, os.RemoveAll(r.dir))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.runs = append(a.runs, r)
	return r, lock, nil
}

// create fills the run's directory. Its record comes last, since one without is thrown away.
func (r *run) create(p *peer, tools string) error {
	uid, uidErr := strconv.Atoi(p.uid)
	gid, gidErr := strconv.Atoi(p.gid)
	if err := cmp.Or(uidErr, gidErr); err != nil {
		return err
	}
	if err := os.Mkdir(r.path(stateName), 0o700); err != nil {
		return err
	}
	if err := os.Chown(r.path(stateName), uid, gid); err != nil {
		return err
	}
	if err := linkTree(tools, r.path(toolsName)); err != nil {
		return err
	}
	return save(r.path(runName), r)
}

func linkTree(from, to string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.Mkdir(filepath.Join(to, name), 0o755)
		}
		return os.Link(filepath.Join(from, name), filepath.Join(to, name))
	})
}

// results lists the files that go home, by their names there.
func (r *run) results() map[string]string {
	unit := r.unitDir()
	if unit == "" {
		return nil
	}
	files := map[string]string{}
	for _, name := range []string{pod.KeyName, pod.ChangesName, pod.BaseName, pod.ScreeningName, pod.TranscriptsName} {
		files[name] = r.path(stateName, name)
	}
	for _, name := range append([]string{pod.UnitName}, pod.LogNames...) {
		files[name] = filepath.Join(unit, name)
	}
	return files
}

// showResults links into dir what the ended units of a job have left, if they ran in the asker's namespace.
func (a *Agent) showResults(asker owner, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, r := range a.listRuns() {
		if r.Owner.Namespace != asker.Namespace || r.Owner.Job != asker.Job || r.running() {
			continue
		}
		target := filepath.Join(dir, filepath.Base(r.unitDir()))
		for name, source := range r.results() {
			if err := os.MkdirAll(target, 0o755); err != nil {
				return err
			}
			if err := a.link(source, filepath.Join(target, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// tend relays records, and keeps what is stored within its bounds.
func (a *Agent) tend(ctx context.Context) {
	for tick := time.Tick(500 * time.Millisecond); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-tick:
		}
		var ended []*run
		runs := a.listRuns()
		for _, r := range runs {
			if err := a.follow(r); err != nil {
				slog.Error("cannot relay a unit's records", "namespace", r.Owner.Namespace, "pod", r.Owner.Pod, "error", err)
			}
			if !r.Ended.IsZero() {
				ended = append(ended, r)
			}
		}
		doomed, kept := surplus(ended, a.MaxBytes, time.Now().Add(-a.MaxAge))
		a.metrics.running.Set(float64(len(runs) - len(ended)))
		a.metrics.stored.Set(float64(kept))
		a.remove(doomed)
	}
}

func (a *Agent) remove(doomed []*run) {
	a.mu.Lock()
	a.runs = slices.DeleteFunc(a.runs, func(r *run) bool { return slices.Contains(doomed, r) })
	a.mu.Unlock()
	for _, r := range doomed {
		if err := os.RemoveAll(r.dir); err != nil {
			slog.Error("cannot remove a run", "error", err)
		}
	}
}

// surplus picks the runs to delete. Space is taken from the namespace that has
// the most, so that one tenant cannot push out another's results.
func surplus(runs []*run, maxBytes int64, oldest time.Time) (doomed []*run, kept int64) {
	sizes := map[string]int64{}
	runs = slices.DeleteFunc(slices.Clone(runs), func(r *run) bool {
		if r.Ended.Before(oldest) {
			doomed = append(doomed, r)
			return true
		}
		sizes[r.Owner.Namespace], kept = sizes[r.Owner.Namespace]+r.Size, kept+r.Size
		return false
	})
	for kept > maxBytes {
		first := slices.MinFunc(runs, func(a, b *run) int {
			return cmp.Or(cmp.Compare(sizes[b.Owner.Namespace], sizes[a.Owner.Namespace]), a.Ended.Compare(b.Ended))
		})
		runs, doomed = slices.DeleteFunc(runs, func(r *run) bool { return r == first }), append(doomed, first)
		sizes[first.Owner.Namespace], kept = sizes[first.Owner.Namespace]-first.Size, kept-first.Size
	}
	return doomed, kept
}

// relayed is a line of the agent's stdout.
type relayed struct {
	owner
	Record json.RawMessage `json:"record,omitempty"`
	// Lost says that the unit's supervisor died before its verdict.
	Lost bool `json:"lost,omitempty"`
}

// follow relays a record at least once: an agent that is killed may repeat the last few.
func (a *Agent) follow(r *run) error {
	if !r.Ended.IsZero() {
		return nil
	}
	running, before, unit := r.running(), r.Relayed, r.unitDir()
	var err error
	if unit != "" {
		err = a.relay(r, filepath.Join(unit, logfile.RecordsName))
	}
	if !running {
		if unit != "" && !r.Judged {
			a.metrics.lost.Inc()
			err = errors.Join(err, json.NewEncoder(a.Records).Encode(relayed{owner: r.Owner, Lost: true}))
		}
		if crash, _ := os.ReadFile(r.path(crashName)); len(crash) > 0 {
			slog.Error("a supervisor failed", "namespace", r.Owner.Namespace, "pod", r.Owner.Pod, "error", string(crash[:min(len(crash), 4096)]))
		}
		// With the signing key gone, the log cannot be written anew.
		err = errors.Join(err, os.RemoveAll(r.path(stateName, "audit.key")), os.RemoveAll(r.path(toolsName)))
		// An agent's own history is not redacted, and a warden that was killed leaves the user's files too.
		err = errors.Join(err, os.RemoveAll(r.path(stateName, state.AgentsDir)))
		if unit != "" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(unit, state.ScratchDir)))
		}
		r.Ended, r.Size = time.Now(), warden.Size(r.dir)
	}
	if !running || r.Relayed != before {
		err = errors.Join(err, save(r.path(runName), r))
	}
	return err
}

func (a *Agent) relay(r *run, path string) error {
	log, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	lines, out := bufio.NewReader(io.NewSectionReader(log, r.Relayed, math.MaxInt64-r.Relayed)), json.NewEncoder(a.Records)
	out.SetEscapeHTML(false)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // The rest of a line is still to come.
		} else if err != nil {
			return err
		}
		r.Relayed += int64(len(line))
		var record struct{ Kind audit.Kind }
		if err := json.Unmarshal(line, &record); err != nil {
			return err
		}
		r.Judged = r.Judged || record.Kind == audit.UnitExit
		a.metrics.records.WithLabelValues(string(record.Kind)).Inc()
		if err := out.Encode(relayed{owner: r.Owner, Record: line}); err != nil {
			return err
		}
	}
}
