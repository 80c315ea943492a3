package continuity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"agent-supervisor/supervisor/identity/ledger"
	"agent-supervisor/supervisor/identity/receipt"
)

// Proposal is what a unit asked its identity to become. Its ID is the unit's.
type Proposal struct {
	V     int            `json:"v"`
	ID    string         `json:"id"`
	Time  time.Time      `json:"time"`
	Files []ProposedFile `json:"files"`
	// Refused says what else the unit left, and why it was not taken.
	Refused []string `json:"refused,omitempty"`
}

// ProposedFile is one file of a proposal, redacted.
type ProposedFile struct {
	Path    string `json:"path"`
	Mode    string `json:"mode"`
	Content []byte `json:"content"`
	// Replaces is the digest of the file as the unit left it, if there was one.
	Replaces string `json:"replaces,omitempty"`
}

func (a *Agent) proposalPath(id string) string { return a.home.path("proposals", id+".json") }

// proposals lists those that wait, oldest first.
func (a *Agent) proposals() ([]Proposal, error) {
	files, err := os.ReadDir(a.home.path("proposals"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var proposals []Proposal
	for _, file := range files {
		if id, ok := strings.CutSuffix(file.Name(), ".json"); ok {
			p, err := a.proposal(id)
			if err != nil {
				return nil, err
			}
			proposals = append(proposals, p)
		}
	}
	return proposals, nil
}

func (a *Agent) proposal(id string) (Proposal, error) {
	if id != filepath.Base(id) {
		return Proposal{}, a.noProposal(id)
	}
	p, err := ledger.Load[Proposal](a.proposalPath(id))
	if errors.Is(err, fs.ErrNotExist) {
		return p, a.noProposal(id)
	}
	return p, err
}

func (a *Agent) noProposal(id string) error {
	return fmt.Errorf("the agent %q has no proposal %q; %s lists them", a.name(), id, a.command("proposals"))
}

// Review is a proposal as accepting it would be judged.
type Review struct {
	ID string
	Judgement
	// Problems say what was refused from it, and what stands in its way.
	Problems []string
}

// Review judges the proposals that wait. It writes nothing.
func (a *Agent) Review() ([]Review, error) {
	proposals, err := a.proposals()
	if err != nil || len(proposals) == 0 {
		return nil, err
	}
	now, err := a.lookAtFacets()
	if err != nil {
		return nil, err
	}
	var reviews []Review
	for _, p := range proposals {
		r := Review{ID: p.ID}
		for _, refusal := range p.Refused {
			r.Problems = append(r.Problems, "refused "+refusal)
		}
		stale := a.stale(now, p)
		if stale != nil {
			r.Problems = append(r.Problems, stale.Error())
		}
		if r.Judgement, err = a.Judge(p.ID); err != nil && stale == nil {
			return reviews, err
		}
		reviews = append(reviews, r)
	}
	return reviews, nil
}

// applied is the agent as the proposal would leave it.
func (a *Agent) applied(now sight, p Proposal) (sight, error) {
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
func (a *Agent) stale(now sight, p Proposal) error {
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
	p, err := a.proposal(id)
	if err != nil {
		return "", err
	}
	now, err := a.look()
	if err == nil {
		err = a.stale(now, p)
	}
	if err == nil {
		err = a.install(p)
	}
	if err == nil {
		err = a.settleProposal(id, "accepted")
	}
	if err != nil || l.Records == 0 {
		return "accepted " + id, err
	}
	j, err := a.judgeFiles(l, "")
	if err == nil {
		err = a.record(l, j, ruling{halt: j.Blocks()})
	}
	if j.Blocks() {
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
	return os.Rename(a.proposalPath(id), a.home.path("proposals", id+"."+fate))
}

func (a *Agent) install(p Proposal) error {
	if err := writeFiles(a.policy.Workspace, p.Files); err != nil {
		return err
	}
	return a.findRoots()
}
