package continuity

import (
	"os"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/outbox"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/supervisor/identity"
)

// judgement is a decision on the files as they are, or as a proposal would leave them.
type judgement struct {
	identity.Decision
	receipt.Comparison
	Change ledger.ChangeRef

	inputs     identity.Change
	policy     identity.Policy
	signatures map[string]string
	prior      prior
	now        observation
	// by is empty unless a run saw the change happen, or a command made it.
	by author
}

// prior is a state that has taken effect, whose settings judge the next change.
type prior struct {
	receipt.Snapshot
	addresses map[string]outbox.Address
}

// judge compares now with the ledger, which has a history.
func (a *Agent) judge(l *ledger.Ledger, now observation) (judgement, error) {
	before := prior{now.Snapshot, a.addresses}
	if now.digest != l.State {
		var err error
		if before, err = a.loadPrior(l.State); err != nil {
			return judgement{}, l.Damaged(err)
		}
	} else if now.memory == l.Memory && l.Halted == "" {
		return unchanged(l.Position, now), nil
	}
	change := l.To(now.digest)
	signatures := a.signatures(change, before.Settings.Parties)
	j := classify(change, before, now, change.AuthorizedBy(before.Settings.Parties, signatures))
	j.signatures = signatures
	return j, nil
}

func unchanged(at ledger.Position, now observation) judgement {
	return judgement{
		Decision: identity.Evaluate(identity.Change{}, identity.Policy{}),
		Change:   at.To(now.digest), prior: prior{Snapshot: now.Snapshot}, now: now,
	}
}

func classify(change ledger.ChangeRef, before prior, now observation, authorized bool) judgement {
	c := receipt.Compare(before.Snapshot, now.Snapshot)
	j := judgement{Comparison: c, Change: change, prior: before, now: now}
	j.inputs = identity.Change{
		ID: change.ID(), TouchesIdentity: c.Touches, ExpansionOnly: c.ExpansionOnly,
		Authorized: authorized, TightlyBounded: c.TightlyBounded, Parties: before.Settings.PartyNames(),
	}
	j.policy = identity.Policy{RequireNotice: !before.Settings.Halt && c.Replaces == "", AllowRefinement: true}
	j.Decision = identity.Evaluate(j.inputs, j.policy)
	return j
}

// signatures returns the good signatures for a change, by party.
func (a *Agent) signatures(change ledger.ChangeRef, parties []receipt.Party) map[string]string {
	good := map[string]string{}
	for _, party := range parties {
		signature, err := os.ReadFile(a.signaturePath(change, party.Name))
		if err == nil && change.SignedBy(party, string(signature)) == nil {
			good[party.Name] = string(signature)
		}
	}
	return good
}

func (a *Agent) signaturePath(change ledger.ChangeRef, party string) string {
	return a.location.path("signatures", keyDigest([]string{change.ID(), party})+".sig")
}

// blocks says that no unit may start. Where nobody relies on the agent, even a
// replacement does not block.
func (j judgement) blocks() bool {
	return j.Directive == identity.Halt && !j.prior.Settings.Unwatched() && !j.forgotten()
}

// forgotten says that the agent was ephemeral already, and keeps no history.
func (j judgement) forgotten() bool { return j.prior.Settings.Ephemeral && j.sameSettings() }

func (j judgement) sameSettings() bool {
	return receipt.SumJSON(j.prior.Settings) == receipt.SumJSON(j.now.Settings)
}

// unsigned lists the parties whose signatures the change still lacks.
func (j judgement) unsigned() []string {
	var names []string
	for _, name := range j.inputs.Parties {
		if j.signatures[name] == "" && j.Verdict == identity.NoticeRequired {
			names = append(names, name)
		}
	}
	return names
}

// patch is the unified diff of the text files that differ.
func (j judgement) patch() string { return j.Patch(j.prior.Snapshot, j.now.Snapshot) }
