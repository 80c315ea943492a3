package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/policy"
)

// storedVersion is that of the files in which one agent leaves volumes and runs to the next.
const storedVersion = 1

// owner is a pod. The kubelet vouches for all but Job, which only counts within the namespace.
type owner struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	UID       string `json:"pod_uid"`
	Job       string `json:"job"`
}

// volume is a published volume.
type volume struct {
	V       int               `json:"v"`
	ID      string            `json:"id"`
	Dir     string            `json:"dir"`
	Owner   owner             `json:"owner"`
	Source  pod.Source        `json:"source"`
	Order   string            `json:"order"`
	File    string            `json:"file"`
	Secrets map[string]string `json:"secrets"`
	// Submitter and Image are the pod's own word, which the chart's admission policies check.
	Submitter string `json:"submitter,omitempty"`
	Image     string `json:"image,omitempty"`

	listener *os.File
	// admitted is the process that last got a warden.
	admitted int
}

func save[T any](path string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return safefs.WriteFile(path, content, 0o600)
}

// load reads a file into value, of which version is a field.
func load[T any](path string, value *T, version *int) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, value); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return state.CheckVersion(path, *version, storedVersion)
}

func (a *Agent) volumeFile(id string) string { return filepath.Join(a.RunDir, id+".json") }

// loadVolumes takes over from an earlier agent. One bad volume must not keep the node's other pods from starting.
func (a *Agent) loadVolumes() error {
	files, err := filepath.Glob(a.volumeFile("*"))
	for _, file := range files {
		v := &volume{}
		err := load(file, v, &v.V)
		if err == nil {
			err = a.listen(v)
		}
		if errors.Is(err, fs.ErrNotExist) {
			err = os.Remove(file) // Its pod has gone.
		}
		if err != nil {
			slog.Error("cannot take over a volume", "error", err)
		}
	}
	return err
}

// publish may be repeated, as it is when the kubelet restarts.
func (a *Agent) publish(v *volume) error {
	a.mu.Lock()
	_, known := a.volumes[v.ID]
	a.mu.Unlock()
	if known {
		return nil
	}
	if err := os.MkdirAll(v.Dir, 0o755); err != nil {
		return err
	}
	a.label(v.Dir)
	if err := a.link(a.program(), filepath.Join(v.Dir, pod.ProgramName)); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(v.Dir, pod.SourceName), []byte(v.Source), 0o644); err != nil {
		return err
	}
	if v.Source == pod.Results {
		return a.showResults(v.Owner, filepath.Join(v.Dir, pod.ResultsName))
	}
	if err := save(a.volumeFile(v.ID), v); err != nil {
		return err
	}
	return a.listen(v)
}

// link shows a file in a volume.
func (a *Agent) link(source, target string) error {
	if err := os.Link(source, target); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	a.label(target)
	return nil
}

func (a *Agent) unpublish(id, dir string) error {
	a.mu.Lock()
	if v := a.volumes[id]; v != nil {
		v.listener.Close()
		delete(a.volumes, id)
	}
	a.mu.Unlock()
	return errors.Join(os.RemoveAll(a.volumeFile(id)), os.RemoveAll(dir))
}

func (a *Agent) listen(v *volume) (err error) {
	socket := filepath.Join(v.Dir, pod.SocketName)
	_ = os.Remove(socket) // an earlier agent's
	if v.listener, err = wire.Listen(socket); err != nil {
		return err
	}
	if err := os.Chmod(socket, 0o666); err != nil {
		return errors.Join(err, v.listener.Close())
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.volumes[v.ID] = v
	a.serving.Go(func() { a.serve(v) })
	return nil
}

// serve takes one connection at a time, and rests after each, so that a pod cannot keep the agent busy.
func (a *Agent) serve(v *volume) {
	for ; ; time.Sleep(100 * time.Millisecond) {
		connection, pid, err := wire.Accept(v.listener)
		if _, closed := v.listener.Stat(); closed != nil {
			connection.Close()
			return
		}
		if err == nil {
			err = a.admit(v, connection, pid)
		}
		if err != nil {
			a.metrics.refused.Inc()
			slog.Warn("refused a container", "namespace", v.Owner.Namespace, "pod", v.Owner.Pod, "error", err)
			_ = connection.SetWriteDeadline(time.Now().Add(time.Second))
			_ = wire.New[pod.Verdict, pod.Word](connection).Send(pod.Verdict{Refusal: "the node agent refused this container: " + err.Error()})
		}
		connection.Close()
	}
}

func (a *Agent) admit(v *volume, connection *os.File, pid int) error {
	if pid == v.admitted {
		return errors.New("it has had its unit")
	}
	began := time.Now()
	p, err := identify(pid, v.Owner.UID)
	if err != nil {
		return err
	}
	defer p.close()
	managed, err := policy.ReadManaged()
	if err != nil {
		return err
	}
	r, lock, err := a.newRun(v.Owner, p)
	if err != nil {
		return err
	}
	defer lock.Close()
	cmd, err := a.launch(v, p, r, managed, connection, lock)
	if err != nil {
		return err
	}
	v.admitted = pid
	a.metrics.launch.Observe(time.Since(began).Seconds())
	// The container cannot end before its warden is reaped. If the agent goes first, the warden's next parent does it.
	go cmd.Wait() //nolint:errcheck // the log has the verdict
	return nil
}
