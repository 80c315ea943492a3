package continuity

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/outbox"
	"agent-supervisor/supervisor/identity"
)

// Status is how the files stand to the ledger.
type Status struct {
	identity.Decision
	Agent string `json:"agent"`
	Epoch int    `json:"epoch"`
	// Ledger is the ledger's directory; empty if there is no history.
	Ledger      string `json:"ledger"`
	StateDigest string `json:"state_digest"`
	ChangeID    string `json:"change_id,omitempty"`
	Change      string `json:"change,omitempty"`
	// Halted says that a run would be refused.
	Halted      bool          `json:"halted"`
	Unsigned    []string      `json:"unsigned,omitempty"`
	Undelivered []Undelivered `json:"undelivered"`
	Proposals   int           `json:"proposals"`
}

// Undelivered is a notice that its party does not have yet.
type Undelivered struct {
	ID       string    `json:"id"`
	Party    string    `json:"party"`
	Queued   time.Time `json:"queued"`
	Attempts int       `json:"attempts"`
	Error    string    `json:"error,omitempty"`
}

// Pin is what a counterparty keeps.
type Pin struct {
	Agent       string `json:"agent"`
	Epoch       int    `json:"epoch"`
	Key         string `json:"public_key"`
	StateDigest string `json:"state_digest"`
	Head        string `json:"ledger_head"`
	// WebhookKey is Key as Standard Webhooks spells it.
	WebhookKey string `json:"webhook_key"`
}

// judgeFiles judges the files as they are or, given its ID, with a proposal
// applied. With no history, the files as they are stand in for the ledger.
func (a *Agent) judgeFiles(l *ledger.Ledger, id string) (judgement, error) {
	files, err := a.look()
	now := files
	if err == nil && id != "" {
		var p proposal
		if p, err = a.loadProposal(id); err == nil {
			now, err = a.applied(files, p)
		}
	}
	if err != nil {
		return judgement{}, err
	}
	if l.Records > 0 {
		return a.judge(l, now)
	}
	at := ledger.Position{Agent: a.name(), State: files.digest}
	if now.digest == files.digest {
		return unchanged(at, now), nil
	}
	return classify(at.To(now.digest), prior{Snapshot: files.Snapshot}, now, false), nil
}

// judgeNext says what the next run would decide: of the files or, given its ID,
// of the files with a proposal applied. It writes nothing.
func (a *Agent) judgeNext(proposal string) (judgement, error) {
	l, err := a.openLedger()
	if err != nil {
		return judgement{}, err
	}
	defer l.Close()
	return a.judgeFiles(l, proposal)
}

// Status compares the files with the ledger. It writes nothing.
func (a *Agent) Status() (Status, error) {
	l, err := a.openLedger()
	if err != nil {
		return Status{}, err
	}
	defer l.Close()
	j, err := a.judgeFiles(l, "")
	if err != nil {
		return Status{}, err
	}
	s := Status{
		Decision: j.Decision, Agent: j.Change.Agent, Epoch: max(1, l.Epoch), StateDigest: j.now.digest,
		ChangeID: j.inputs.ID, Halted: j.blocks(), Unsigned: j.unsigned(), Undelivered: []Undelivered{},
	}
	if l.Records > 0 {
		s.Ledger = l.Dir
	}
	if j.Touches {
		s.Change = j.grounds()
	}
	items, outboxErr := outbox.Pending(l)
	for _, item := range items {
		m := item.Message
		s.Undelivered = append(s.Undelivered, Undelivered{m.ID, m.Party, m.Timestamp, item.Tries.Count, item.Tries.Error})
	}
	proposals, err := a.proposals()
	s.Proposals = len(proposals)
	return s, errors.Join(outboxErr, err)
}

// Init begins the ledger with the files as they are. It never starts afresh
// while there is a history, and is harmless if that is at these very files.
func (a *Agent) Init() (Pin, error) {
	now, err := a.look()
	if err == nil {
		err = ledger.MakeDir(a.location.dir)
	}
	if err != nil {
		return Pin{}, err
	}
	l, err := a.lockLedger()
	if err != nil {
		return Pin{}, err
	}
	defer l.Close()
	switch {
	case l.Records == 0:
		err = a.startLedger(l, now)
	case l.State == now.digest:
		err = a.location.bind()
	default:
		err = fmt.Errorf("the agent %q has a ledger already, and the files differ from it; %s shows how, and the next run records it",
			l.Agent, a.command("diff"))
	}
	if err != nil {
		return Pin{}, err
	}
	return pinOf(l), nil
}

// Pin describes the last state that took effect.
func (a *Agent) Pin() (Pin, error) {
	l, err := a.openHistory()
	if err != nil {
		return Pin{}, err
	}
	defer l.Close()
	return pinOf(l), nil
}

func pinOf(l *ledger.Ledger) Pin {
	public, _ := l.Key.Public().(ed25519.PublicKey)
	return Pin{
		Agent: l.Agent, Epoch: l.Epoch, StateDigest: l.State, Head: l.Head,
		Key:        strings.TrimSpace(string(ssh.MarshalAuthorizedKey(l.PublicKey()))),
		WebhookKey: "whpk_" + base64.StdEncoding.EncodeToString(public),
	}
}

// Export returns a bundle for identity.Verify.
func (a *Agent) Export() ([]byte, error) {
	l, err := a.openHistory()
	if err != nil {
		return nil, err
	}
	defer l.Close()
	j, err := a.judgeFiles(l, "")
	if err != nil {
		return nil, err
	}
	return l.Bundle(j.now.State, ledger.Export{Verdict: string(j.Verdict)})
}

// Transition owns a change that nobody authorized: it takes effect, in a new
// epoch. It returns a line for the operator.
func (a *Agent) Transition(reason string) (string, error) {
	if strings.TrimSpace(reason) == "" {
		return "", errors.New("a transition needs a reason, which the parties will read; give one with --reason")
	}
	l, err := a.openHistory()
	if err != nil {
		return "", err
	}
	defer l.Close()
	j, err := a.judgeFiles(l, "")
	if err != nil {
		return "", err
	}
	if j.Verdict != identity.NoticeRequired || j.forgotten() {
		return "", fmt.Errorf("the agent %q has no change that needs a transition; it can run as it is", l.Agent)
	}
	if err := a.location.bind(); err != nil {
		return "", err
	}
	err = a.record(l, j, noticeTerms{reason: reason})
	return j.summary(l.Epoch), err
}

// Deliver tries every notice that waits, gives the attempts their full time,
// and returns how many still wait.
func (a *Agent) Deliver() (int, error) {
	l, err := a.openHistory()
	if err != nil {
		return 0, err
	}
	err = a.post(l, true)
	l.Close()
	return a.sender.Close(4 * outbox.Patience), err
}
