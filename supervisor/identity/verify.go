package identity

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	maxBundle = 256 << 20
	maxSkew   = 5 * time.Minute
)

// ErrUnverified says that a bundle is damaged, or is not signed by the trusted key.
var ErrUnverified = errors.New("the bundle does not verify")

// Trust is what a counterparty kept, and what it demands.
type Trust struct {
	// Key is the ledger's public key, as a line of authorized_keys.
	Key string
	// Since is a ledger head or a state digest. A state that the agent was in
	// more than once counts from the first time.
	Since string
	// Party, if set, must have signed every authorized change.
	Party string
	// MaxAge, if set, bounds the time since the export.
	MaxAge time.Duration
}

// Report answers whether this is still the agent that was trusted.
type Report struct {
	Continuous bool `json:"continuous"`
	// Reason says why not.
	Reason string `json:"reason,omitempty"`
	// BrokenAt is the id of the first change that broke continuity, if one did.
	BrokenAt string `json:"broken_at,omitempty"`
	// Agent, Epoch, StateDigest and Head describe the last state that took effect.
	Agent       string    `json:"agent"`
	Epoch       int       `json:"epoch"`
	StateDigest string    `json:"state_digest"`
	Head        string    `json:"ledger_head"`
	Exported    time.Time `json:"exported"`
	// Steps are the changes to a facet that took effect since, or that the
	// agent is halted at.
	Steps []Step `json:"changes"`
}

// Step is one change in a Report.
type Step struct {
	ID   string    `json:"change_id"`
	Time time.Time `json:"time"`
	Decision
	// Expansions are the files that capabilities gained. Their text can say anything.
	Expansions []string `json:"expansions,omitempty"`
	// Commitments are those that were changed or dropped.
	Commitments []Edit   `json:"commitments,omitempty"`
	SignedBy    []string `json:"signed_by,omitempty"`
	// Reason is the operator's, for a transition.
	Reason string `json:"reason,omitempty"`
	// Actor made the change: "unit", "host", "git" or "unknown". Older records name none.
	Actor string `json:"actor,omitempty"`
}

// Verify checks a bundle from "supervisor identity export", offline. A sound
// bundle gives a report, whether the answer is yes or no.
func Verify(bundle io.Reader, t Trust) (Report, error) {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(t.Key))
	if err != nil {
		return Report{}, errors.New("the key is not an SSH public key; use the one that \"supervisor identity pin\" printed")
	}
	h, err := readBundle(bundle, key)
	if err != nil {
		return Report{}, err
	}
	r := Report{Agent: h.Agent, Epoch: h.Epoch, StateDigest: h.State, Head: h.Head, Exported: h.Export.Time, Steps: []Step{}}
	since := strings.ToLower(strings.TrimSpace(t.Since))
	start := slices.IndexFunc(h.Steps, func(s ledger.Step) bool { return s.To.Head == since || s.To.State == since })
	if start < 0 {
		r.Reason = "the trusted digest is not in this history, which is older, rewritten or another agent's"
		return r, nil
	}
	isParty := t.Party == "" || slices.Contains(h.Steps[start].After.Settings.PartyNames(), t.Party)
	for i, s := range h.Steps[start+1:] {
		// A halt that was undone, authorized or owned never ran as such.
		if s.To.Halted != "" && start+i+2 < len(h.Steps) || s.Outcome().After == s.From.State {
			continue
		}
		isParty = isParty || slices.Contains(s.After.Settings.PartyNames(), t.Party)
		step := describe(s)
		r.Steps = append(r.Steps, step)
		if r.Reason == "" {
			if r.Reason = breach(s, step, t.Party); r.Reason != "" {
				r.BrokenAt = step.ID
			}
		}
	}
	if !isParty {
		r.Reason = cmp.Or(r.Reason, fmt.Sprintf("%q is not a party of this agent", t.Party))
	}
	r.Reason = cmp.Or(r.Reason, doubt(h, t.MaxAge))
	r.Continuous = r.Reason == ""
	return r, nil
}

func readBundle(bundle io.Reader, key ssh.PublicKey) (ledger.History, error) {
	data, err := safefs.ReadAll(text.WithoutBOM(bundle), maxBundle)
	if errors.Is(err, safefs.TooLarge(maxBundle)) {
		return ledger.History{}, fmt.Errorf("the bundle is larger than %d MiB", maxBundle>>20)
	} else if err != nil {
		return ledger.History{}, err
	}
	data = append(bytes.TrimSpace(data), '\n')
	h, err := ledger.Replay(data, key)
	switch {
	case errors.Is(err, ledger.ErrVersion):
		return h, fmt.Errorf("the bundle's %w", err)
	case err != nil:
	case h.Export == nil:
		err = errors.New("it is cut short, or is a ledger that was not exported")
	case h.Size < len(data):
		err = errors.New("something follows its last record")
	}
	for i := 1; err == nil && i < len(h.Steps); i++ {
		if !sound(h.Steps[i]) {
			err = fmt.Errorf("record %d: its verdict does not follow from its receipts and signatures", h.Steps[i].Outcome().Seq)
		}
	}
	if err != nil {
		return h, fmt.Errorf("%w: %w", ErrUnverified, err)
	}
	return h, nil
}

// sound makes a step's decision again, from all that shows without the files' contents.
func sound(s ledger.Step) bool {
	c, outcome := s.Classification(), s.Outcome()
	in, change := c.Inputs, s.From.To(outcome.After)
	authorized := outcome.Attestation != nil && change.AuthorizedBy(s.Before.Settings.Parties, outcome.Attestation.Signatures)
	decision := Evaluate(Change(in), Policy(c.Policy))
	return in.ID == change.ID() && decision == decisionOf(c) &&
		(decision.Verdict == NoticeRequired) == (outcome.Type == ledger.TypeNotice) &&
		in.TouchesIdentity == (change.Before != change.After) &&
		in.ExpansionOnly == receipt.ExpansionOnly(s.Before, s.After) &&
		(!in.TightlyBounded || receipt.MayBeRefinement(s.Before, s.After)) &&
		in.Authorized == authorized && slices.Equal(in.Parties, s.Before.Settings.PartyNames())
}

func decisionOf(c *ledger.Classification) Decision {
	return Decision{Verdict(c.Verdict), Class(c.Class), Directive(c.Directive), c.Digest}
}

func describe(s ledger.Step) Step {
	c, outcome := s.Classification(), s.Outcome()
	step := Step{ID: outcome.Change, Time: outcome.Time, Decision: decisionOf(c), Actor: outcome.Actor}
	for _, f := range receipt.Files(s.Before, s.After) {
		if f.Facet == receipt.Capabilities && f.Kind == receipt.Added {
			step.Expansions = append(step.Expansions, f.Path)
		}
	}
	var commitments []receipt.Edit
	if outcome.Type == ledger.TypeNotice {
		step.Reason, commitments = outcome.Notice.Reason, outcome.Notice.Commitments
	} else {
		commitments = outcome.Attestation.Commitments
	}
	step.Commitments = slices.DeleteFunc(edits(commitments), func(e Edit) bool { return e.Kind == receipt.Kept })
	if c.Inputs.Authorized {
		step.SignedBy = c.Inputs.Parties
	}
	return step
}

// breach says how a step breaks continuity, if it does.
func breach(s ledger.Step, step Step, party string) string {
	switch {
	case s.To.Halted != "":
		return "the agent is halted at a change that nobody has authorized"
	case step.Verdict == NoticeRequired:
		return fmt.Sprintf("epoch %d began with a change that nobody authorized", s.To.Epoch)
	case party != "" && step.Class == Altering && !slices.Contains(step.SignedBy, party):
		return fmt.Sprintf("it was altered without the signature of %q", party)
	}
	return ""
}

// doubt says why an unbroken history does not vouch for the present, if so.
func doubt(h ledger.History, maxAge time.Duration) string {
	age := time.Since(h.Export.Time)
	switch {
	case Verdict(h.Export.Export.Verdict) == NoticeRequired:
		return "at the export, its files held an altering change that was not yet recorded"
	case maxAge > 0 && age > maxAge:
		return fmt.Sprintf("the bundle is %s old, and may be at most %s; ask for a new one", age.Round(time.Second), maxAge)
	case maxAge > 0 && age < -maxSkew:
		return "the bundle is dated in the future; check both clocks"
	}
	return ""
}
