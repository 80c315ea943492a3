package home

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	core "k8s.io/api/core/v1"

	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

const (
	submittedDir   = "submitted"
	submissionName = "submission.json"
	version        = 1
	// Kept is how long a job waits to be fetched.
	Kept = 30 * 24 * time.Hour
)

// Submission remembers a job that was sent a workspace. Its empty stage holds
// the rules and the state of the workspace at that moment.
type Submission struct {
	V         int         `json:"v"`
	Workspace safefs.Name `json:"workspace"`
	// Pod and Nodes let results be fetched after the pods have been deleted.
	Pod   core.PodSpec `json:"pod"`
	Nodes []string     `json:"nodes,omitempty"`
	// Chosen says that the user has just named the workspace, so that changes staged in another move to it.
	Chosen bool `json:"-"`

	unit state.Unit
	// late says that it was made for one fetch, and knows nothing of how the workspace was when the job began.
	late bool
}

func place(dir state.Dir, namespace, job string) state.Unit {
	return state.Unit{Dir: dir.Path(submittedDir, namespace+"."+job)}
}

// Submit notes the state of the workspace, before it is packed.
func Submit(dir state.Dir, namespace, job string, p *policy.Policy, spec core.PodSpec) (*Submission, error) {
	entries, _ := os.ReadDir(dir.Path(submittedDir))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > Kept {
			_ = state.Remove(dir.Path(submittedDir, entry.Name())) // The next submission tries again.
		}
	}
	spec.Volumes = nil
	s := &Submission{V: version, Workspace: safefs.Name(p.Workspace), Pod: spec, unit: place(dir, namespace, job)}
	if err := os.MkdirAll(s.unit.Dir, 0o700); err != nil {
		return nil, err
	}
	_, err := stage.Dir(s.unit.Dir).Create(p)
	if err == nil {
		err = s.save()
	}
	if err != nil {
		return nil, errors.Join(err, s.Withdraw())
	}
	return s, nil
}

// Borrow makes a submission for a job that was sent from another workspace. Withdraw must follow.
func Borrow(dir state.Dir, p *policy.Policy) (*Submission, error) {
	s, err := Submit(dir, "borrowed", rand.Text(), p, core.PodSpec{})
	if err == nil {
		s.late = true
	}
	return s, err
}

// Withdraw forgets the submission.
func (s *Submission) Withdraw() error { return state.Remove(s.unit.Dir) }

// IsFrom says whether a directory is the workspace that was sent.
func (s *Submission) IsFrom(dir string) bool {
	named, err := os.Stat(dir)
	sent, sentErr := os.Stat(string(s.Workspace))
	return err == nil && sentErr == nil && os.SameFile(named, sent)
}

// Ran notes a node on which one of the job's pods ran.
func (s *Submission) Ran(node string) error {
	if slices.Contains(s.Nodes, node) {
		return nil
	}
	s.Nodes = append(s.Nodes, node)
	return s.save()
}

func (s *Submission) save() error {
	content, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return safefs.WriteFile(s.unit.Path(submissionName), content, 0o600)
}

// Find returns nil for a job that was sent no workspace from here.
func Find(dir state.Dir, namespace, job string) (*Submission, error) {
	s := &Submission{unit: place(dir, namespace, job)}
	content, err := os.ReadFile(s.unit.Path(submissionName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(content, s)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", s.unit.Path(submissionName), err)
	}
	return s, state.CheckVersion(s.unit.Path(submissionName), s.V, version)
}
