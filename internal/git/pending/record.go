package pending

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

const (
	recordVersion = 1
	// recordsDir is in the state directory. It has a file for each unit whose pending work has not been judged, or not been told of.
	recordsDir = "pending"
)

// header is the first line of a record. Each later line is an entry.
type header struct {
	V         int           `json:"v"`
	Workspace safefs.Name   `json:"workspace"`
	Home      safefs.Name   `json:"home"`
	Writable  []safefs.Name `json:"writable"`
	// Guarded holds patterns for the guarded paths.
	Guarded []safefs.Name `json:"guarded"`
	// Judged says that the work has been taken back, and Events what the next run there is to say of that.
	Judged bool          `json:"judged,omitempty"`
	Events []audit.Event `json:"events,omitempty"`
}

// entry replaces any earlier one of its file.
type entry struct {
	Dir   safefs.Name `json:"dir"`
	Name  safefs.Name `json:"name"`
	Own   bool        `json:"own,omitempty"`
	Clone bool        `json:"clone,omitempty"`
	// Host is null if the file would not exist without the unit.
	Host []byte `json:"host"`
	// Left is the beginning of the SHA-256 of what the unit left. It is absent while the unit may be writing.
	Left []byte `json:"left,omitempty"`
}

// record lets another process do the judging if the supervisor dies.
type record struct {
	file *os.File
	heir *exec.Cmd
	// started is closed once the heir runs, or could not be started.
	started chan struct{}
}

// add comes before the unit's change, and again when that is whole.
func (r *record) add(s *Set, f *file) error {
	if r.file == nil {
		if err := r.begin(s); err != nil {
			return err
		}
	}
	e := entry{Dir: safefs.Name(f.Dir), Name: safefs.Name(f.Name), Own: f.Own, Clone: f.Clone, Host: f.host}
	if !s.open[f] {
		e.Left = f.left[:]
	}
	return json.NewEncoder(r.file).Encode(e)
}

func names(paths []string) (all []safefs.Name) {
	for _, path := range paths {
		all = append(all, safefs.Name(path))
	}
	return all
}

func (r *record) begin(s *Set) error {
	dir := s.Site.State.Path(recordsDir)
	// The broker's threads have the unit's umask.
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700)); err != nil {
		return err
	}
	file, err := os.OpenFile(dir+"/"+s.Site.Unit.ID, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	h := header{V: recordVersion, Workspace: safefs.Name(s.Workspace), Home: safefs.Name(s.Site.User.Home), Writable: names(s.Site.Writable), Guarded: names(s.Guarded())}
	if err := errors.Join(file.Chmod(0o600), json.NewEncoder(file).Encode(h)); err != nil {
		return errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	r.file, r.started = file, make(chan struct{})
	r.heir = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{heirName, string(s.Site.State), s.Site.Unit.ID}, Env: []string{"PATH=" + os.Getenv("PATH")}, Dir: "/",
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	go func() {
		defer close(r.started)
		_ = r.heir.Start() // Without it, the next run does its work.
	}()
	return nil
}

// touch is the supervisor's sign of life, while the unit has a file open.
func (r *record) touch() {
	if r.file != nil {
		_ = os.Chtimes(r.file.Name(), time.Time{}, time.Now()) // The deadline has room to spare.
	}
}

// end is for when all has been judged.
func (r *record) end() {
	if r.file == nil {
		return
	}
	_ = os.Remove(r.file.Name()) // Judging twice does no harm.
	<-r.started
	if r.heir.Process != nil {
		_ = r.heir.Process.Kill() // It has nothing left to do.
	}
}

func (r *record) close() {
	if r.file == nil {
		return
	}
	r.file.Close()
	r.file = nil
	go func() {
		<-r.started
		_ = r.heir.Wait() // It only must not stay a zombie.
	}()
}
