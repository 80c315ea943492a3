package continuity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/safefs"
)

// proposal is what a unit asked its identity to become. Its ID is the unit's.
type proposal struct {
	V     int            `json:"v"`
	ID    string         `json:"id"`
	Time  time.Time      `json:"time"`
	Files []proposedFile `json:"files"`
	// Refused says what else the unit left, and why it was not taken.
	Refused []string `json:"refused,omitempty"`
}

// proposedFile is one file of a proposal, redacted.
type proposedFile struct {
	Path    string `json:"path"`
	Mode    string `json:"mode"`
	Content []byte `json:"content"`
	// Replaces is the digest of the file as the unit left it, if there was one.
	Replaces string `json:"replaces,omitempty"`
}

func (a *Agent) proposalPath(id string) string { return a.location.path("proposals", id+".json") }

// proposals lists those that wait, oldest first.
func (a *Agent) proposals() ([]proposal, error) {
	files, err := os.ReadDir(a.location.path("proposals"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var proposals []proposal
	for _, file := range files {
		if id, ok := strings.CutSuffix(file.Name(), ".json"); ok {
			p, err := a.loadProposal(id)
			if err != nil {
				return nil, err
			}
			proposals = append(proposals, p)
		}
	}
	return proposals, nil
}

func (a *Agent) loadProposal(id string) (proposal, error) {
	if id != filepath.Base(id) {
		return proposal{}, a.noProposal(id)
	}
	p, err := ledger.Load[proposal](a.proposalPath(id))
	if errors.Is(err, fs.ErrNotExist) {
		return p, a.noProposal(id)
	}
	return p, err
}

func (a *Agent) noProposal(id string) error {
	return fmt.Errorf("the agent %q has no proposal %q; %s lists them", a.name(), id, a.command("proposals"))
}

// applied is the agent as the proposal would leave it.
func (a *Agent) applied(now observation, p proposal) (observation, error) {
	now.Snapshot = now.Clone()
	for _, file := range p.Files {
		facets, err := a.facetsOf(now, file.Path)
		if err != nil {
			return now, err
		}
		if len(facets) == 0 {
			return now, fmt.Errorf("%s is no longer in a facet; reject proposal %s", file.Path, p.ID)
		}
		for _, facet := range facets {
			now.Put(facet, file.Path, file.Mode, file.Content)
		}
	}
	now.digest = now.Digest()
	return now, nil
}

// stale says why the proposal cannot be accepted, if it cannot.
func (a *Agent) stale(now observation, p proposal) error {
	for _, file := range p.Files {
		// A file that is as proposed already is what an interrupted accept leaves.
		if old, _ := now.Find(file.Path); old.SHA256 != file.Replaces && old.SHA256 != receipt.Sum(file.Content) {
			return fmt.Errorf("%s has changed since proposal %s, and that change would be lost; merge them by hand, and reject the proposal", file.Path, p.ID)
		}
	}
	_, err := a.applied(now, p)
	return err
}

// Accept writes a proposal into the workspace, and records the change like any
// other. It returns a line for the operator.
func (a *Agent) Accept(id string) (string, error) {
	l, err := a.openLedger()
	if err != nil {
		return "", err
	}
	defer l.Close()
	p, err := a.loadProposal(id)
	if err != nil {
		return "", err
	}
	now, err := a.look()
	if err == nil {
		err = a.stale(now, p)
	}
	if err == nil {
		err = a.install(p.Files)
	}
	if err == nil {
		err = a.settleProposal(id, "accepted")
	}
	if err != nil || l.Records == 0 {
		return "accepted " + id, err
	}
	j, err := a.judgeFiles(l, "")
	if err == nil {
		if l.State == now.digest { // otherwise the record holds an earlier change too
			j.by = byHost
		}
		err = a.record(l, j, noticeTerms{halt: j.blocks()})
	}
	if j.blocks() {
		return "accepted " + id + ", which halts the agent: " + a.haltMessage(j), err
	}
	return "accepted " + id + ": " + j.summary(l.Epoch), err
}

// Reject takes a proposal off the list.
func (a *Agent) Reject(id string) error {
	if _, err := os.Stat(a.proposalPath(id)); id != filepath.Base(id) || errors.Is(err, fs.ErrNotExist) {
		return a.noProposal(id)
	}
	return a.settleProposal(id, "rejected")
}

func (a *Agent) settleProposal(id, fate string) error {
	return safefs.Rename(a.proposalPath(id), a.location.path("proposals", id+"."+fate))
}

// install follows no link, since a unit may have planted one on the way to
// a path that did not exist yet. It checks every place before it writes any.
func (a *Agent) install(files []proposedFile) error {
	root, err := safefs.OpenDir(a.policy.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	modes := make([]fs.FileMode, len(files))
	for i, file := range files {
		switch old, err := root.Stat(file.Path); {
		case errors.Is(err, unix.ENOENT):
			modes[i] = 0o644
		case err != nil || old.Mode&unix.S_IFMT != unix.S_IFREG:
			return fmt.Errorf("cannot write %s: a link or another kind of file is in the way; remove that, or reject the proposal", file.Path)
		default:
			modes[i] = fs.FileMode(old.Mode).Perm()
		}
		if file.Mode == receipt.Executable {
			modes[i] |= modes[i] & 0o444 >> 2
		}
	}
	for i, file := range files {
		err := root.MkdirAll(path.Dir(file.Path))
		if err == nil {
			err = root.WriteFile(file.Path, file.Content, modes[i])
		}
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", file.Path, err)
		}
	}
	return a.findRoots()
}
