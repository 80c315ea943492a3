package attest

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	statementType = "https://in-toto.io/Statement/v1"
	predicateType = "urn:agent-supervisor:unit:v1"
	// maxFile has room for as many commits as a log names.
	maxFile = 64 << 20
)

// statement is an in-toto Statement.
type statement[Predicate any] struct {
	Type          string    `json:"_type"`
	Subject       []subject `json:"subject"`
	PredicateType string    `json:"predicateType"`
	Predicate     Predicate `json:"predicate"`
}

type subject struct {
	Digest struct {
		GitCommit string `json:"gitCommit"`
	} `json:"digest"`
	// Identity is set if it is not the predicate's.
	Identity Identity `json:"annotations,omitzero"`
}

// Sign returns the attestation of a unit's work.
func (w *Work) Sign(key ed25519.PrivateKey) (Envelope, error) {
	switch {
	case w.Log.Status == audit.Running:
		return Envelope{}, fmt.Errorf("unit %s still runs, and has no verdict yet; attest it once it has ended", w.Unit)
	case w.Log.Status != audit.Intact:
		return Envelope{}, fmt.Errorf("unit %s has %s, so its commits were never checked and it has no verdict to attest", w.Unit, w.Log.Status)
	case len(w.Commits) == 0:
		return Envelope{}, fmt.Errorf("unit %s is not known to have made a commit, so there is nothing to attest", w.Unit)
	}
	s := statement[Account]{statementType, make([]subject, len(w.Commits)), predicateType, w.Account}
	for i, commit := range w.Commits {
		s.Subject[i].Digest.GitCommit = commit.ID
		if commit.Identity != w.Identity {
			s.Subject[i].Identity = commit.Identity
		}
	}
	payload, err := text.JSON(s)
	return seal(payload, key), err
}

// Verify returns what the attestations in a file say, if the key has signed every one.
func Verify(file io.Reader, key audit.PublicKey) (all []*Work, err error) {
	content, err := safefs.ReadAll(text.WithoutBOM(file), maxFile)
	if err != nil {
		return nil, err
	}
	content = bytes.TrimSpace(content)
	if len(content) == 0 {
		return nil, errors.New("it is empty")
	}
	for in := json.NewDecoder(bytes.NewReader(content)); in.InputOffset() < int64(len(content)); {
		envelope, err := nextEnvelope(in)
		if err != nil {
			return nil, fmt.Errorf("it is not an attestation: %w", err)
		}
		payload, err := envelope.open(key)
		if err != nil {
			return nil, err
		}
		work, err := parseStatement(payload)
		if err != nil {
			return nil, err
		}
		all = append(all, work)
	}
	return all, nil
}

func parseStatement(payload []byte) (*Work, error) {
	var s statement[json.RawMessage]
	if err := json.Unmarshal(payload, &s); err != nil || s.Type != statementType {
		return nil, errors.New("its payload is not an in-toto statement of version 1")
	}
	if s.PredicateType != predicateType {
		return nil, fmt.Errorf("its predicateType is %q, and this release reads only %q", text.Cut(s.PredicateType, 256), predicateType)
	}
	w := &Work{}
	if err := json.Unmarshal(s.Predicate, &w.Account); err != nil {
		return nil, fmt.Errorf("its predicate cannot be read: %w", err)
	}
	for _, subject := range s.Subject {
		w.Commits = append(w.Commits, Commit{subject.Digest.GitCommit, cmp.Or(subject.Identity, w.Identity)})
	}
	return w, nil
}
