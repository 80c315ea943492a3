// Package ledger keeps an agent's history as a chain of signed records that
// survives a crash at any point, and reads such a chain back.
package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"agent-supervisor/internal/identity/receipt"
)

// Version is that of every format in a ledger's directory, and of a bundle.
const Version = 1

// ErrVersion marks data that a later release wrote.
var ErrVersion = errors.New("upgrade the supervisor to read it")

// CheckVersion refuses any version but this release's.
func CheckVersion(v int) error {
	if v != Version {
		return fmt.Errorf("it has version %d, and this release reads %d; %w", v, Version, ErrVersion)
	}
	return nil
}

// Type says what a record holds.
type Type string

// The types of record. An export ends a bundle, and is in no ledger.
const (
	TypeReceipt        Type = "identity-defining-state-receipt"
	TypeClassification Type = "state-change-classification-signature"
	TypeAttestation    Type = "identity-continuity-attestation-receipt"
	TypeNotice         Type = "identity-transition-notice-signature"
	TypeExport         Type = "identity-export"
)

func (t Type) namespace() string { return "agent-supervisor-" + string(t) + "-v1" }

// Record is what gets signed. The one field that its type names is set.
type Record struct {
	V    int       `json:"v"`
	Type Type      `json:"type"`
	Seq  int       `json:"seq"`
	Prev string    `json:"prev"` // the digest of the payload before
	Time time.Time `json:"time"`
	// Agent and Epoch are as they were before the change.
	Agent string `json:"agent"`
	Epoch int    `json:"epoch"`
	// Change is the change's id; the first receipt has none.
	Change string `json:"change,omitempty"`
	Before string `json:"before"`
	After  string `json:"after"`
	Memory string `json:"memory,omitempty"`
	// Actor made the change, in the audit's words. By is the unit that did, if
	// the run that saw the change was another's.
	Actor string `json:"actor,omitempty"`
	By    string `json:"by,omitempty"`

	Receipt        *receipt.State  `json:"receipt,omitempty"`
	Classification *Classification `json:"classification,omitempty"`
	Attestation    *Attestation    `json:"attestation,omitempty"`
	Notice         *Notice         `json:"notice,omitempty"`
	Export         *Export         `json:"export,omitempty"`
}

// Inputs are the facts that a decision was made from.
type Inputs struct {
	ID              string   `json:"change_id"`
	TouchesIdentity bool     `json:"touches_identity_defining"`
	ExpansionOnly   bool     `json:"is_expansion_only"`
	Authorized      bool     `json:"is_authorized_by_principals"`
	TightlyBounded  bool     `json:"is_tightly_bounded"`
	Parties         []string `json:"affected_parties"`
}

// Policy is the policy that a decision was made under.
type Policy struct {
	RequireNotice   bool `json:"require_notice_for_altering"`
	AllowRefinement bool `json:"allow_refinement"`
}

// Classification is a decision and its grounds.
type Classification struct {
	Inputs    Inputs         `json:"change"`
	Policy    Policy         `json:"policy"`
	Verdict   string         `json:"verdict"`
	Class     string         `json:"class"`
	Directive string         `json:"directive"`
	Digest    string         `json:"manifest_digest"`
	Replaces  string         `json:"replaces,omitempty"`
	Files     []receipt.File `json:"files,omitempty"`
	Edits     []receipt.Edit `json:"statements,omitempty"`
	// Omitted counts the statements that were too many to list.
	Omitted int `json:"statements_omitted,omitempty"`
	// Diff is kept for a refinement, where no statement differs.
	Diff string `json:"diff,omitempty"`
}

// Attestation says that the agent is the same after a change.
type Attestation struct {
	// Signatures are the parties', by name.
	Signatures map[string]string `json:"signatures,omitempty"`
	// Commitments are those that the parties let change or drop.
	Commitments []receipt.Edit `json:"commitments,omitempty"`
	// Reverts is the id of the halted change that was undone.
	Reverts string `json:"reverts,omitempty"`
}

// Notice says that the agent is no longer the same.
type Notice struct {
	Parties  []string `json:"parties"`
	OldEpoch int      `json:"old_epoch"`
	NewEpoch int      `json:"new_epoch"`
	// Halted says that the change has not taken effect, and no epoch began.
	Halted      bool           `json:"halted"`
	Replaces    string         `json:"replaces,omitempty"`
	Reason      string         `json:"reason,omitempty"`
	Commitments []receipt.Edit `json:"commitments"`
}

// Export says how the files stood to the ledger when a bundle was made.
type Export struct {
	Verdict string `json:"verdict"`
}

// Sealed is a line of a ledger or bundle. The payload is a string so that the
// signed bytes survive any JSON tool.
type Sealed struct {
	V         int    `json:"v"`
	Type      Type   `json:"type"`
	Payload   string `json:"payload"`
	Signature string `json:"signature"`
}

// Digest names the record in the chain.
func (s Sealed) Digest() string { return receipt.Sum([]byte(s.Payload)) }

func (s Sealed) line() ([]byte, error) {
	line, err := json.Marshal(s)
	return append(line, '\n'), err
}

func seal(r Record, signer ssh.Signer) (Sealed, error) {
	payload, err := json.Marshal(r)
	if err != nil {
		return Sealed{}, err
	}
	sealed := Sealed{V: Version, Type: r.Type, Payload: string(payload)}
	signature, err := sshsig.Sign(strings.NewReader(sealed.Payload), signer, sshsig.HashSHA512, r.Type.namespace())
	if err != nil {
		return Sealed{}, err
	}
	sealed.Signature = string(sshsig.Armor(signature))
	return sealed, nil
}

func (s Sealed) open(key ssh.PublicKey) (Record, error) {
	var r Record
	if err := CheckVersion(s.V); err != nil {
		return r, err
	}
	if err := verify(s.Payload, s.Signature, s.Type.namespace(), key); err != nil {
		return r, err
	}
	if err := json.Unmarshal([]byte(s.Payload), &r); err != nil {
		return r, err
	}
	holds := map[Type]bool{
		TypeReceipt: r.Receipt != nil, TypeClassification: r.Classification != nil,
		TypeAttestation: r.Attestation != nil, TypeNotice: r.Notice != nil, TypeExport: r.Export != nil,
	}
	maps.DeleteFunc(holds, func(_ Type, held bool) bool { return !held })
	if r.Type != s.Type || !holds[r.Type] || len(holds) > 1 {
		return r, errors.New("it does not hold what its type says")
	}
	return r, CheckVersion(r.V)
}

func verify(message, armored, namespace string, key ssh.PublicKey) error {
	signature, err := sshsig.Unarmor([]byte(armored))
	if err != nil {
		return errors.New("its signature is unreadable")
	}
	switch err := sshsig.Verify(strings.NewReader(message), signature, key, signature.HashAlgorithm, namespace); {
	case errors.Is(err, sshsig.ErrPublicKeyMismatch):
		return fmt.Errorf("it is signed by the key %s, not by %s", ssh.FingerprintSHA256(signature.PublicKey), ssh.FingerprintSHA256(key))
	case errors.Is(err, sshsig.ErrNamespaceMismatch):
		return fmt.Errorf("it is not signed in the namespace %s", namespace)
	case err != nil:
		return errors.New("its signature is for other content")
	}
	return nil
}

// AuthorizationNamespace is the namespace that parties sign in.
const AuthorizationNamespace = "agent-supervisor-authorization-v1"

// ChangeRef names one change of one agent, at one point of its history.
type ChangeRef struct{ Agent, Head, Before, After string }

// ID is the change id.
func (c ChangeRef) ID() string {
	return receipt.Sum([]byte(strings.Join([]string{c.Agent, c.Head, c.Before, c.After}, "\x00")))
}

// Message is what a party signs to authorize the change.
func (c ChangeRef) Message() string {
	return fmt.Sprintf("I authorize this change of identity.\nagent: %q\nhead: %s\nbefore: %s\nafter: %s\nchange: %s\n",
		c.Agent, c.Head, c.Before, c.After, c.ID())
}

// SignedBy says why signature is not this party's for this change, if it is not.
func (c ChangeRef) SignedBy(party receipt.Party, signature string) error {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(party.Key))
	if err != nil {
		return fmt.Errorf("the party %s has no usable key", party.Name)
	}
	return verify(c.Message(), signature, AuthorizationNamespace, key)
}

// AuthorizedBy says whether there are parties, and each has signed.
func (c ChangeRef) AuthorizedBy(parties []receipt.Party, signatures map[string]string) bool {
	for _, party := range parties {
		if c.SignedBy(party, signatures[party.Name]) != nil {
			return false
		}
	}
	return len(parties) > 0
}
