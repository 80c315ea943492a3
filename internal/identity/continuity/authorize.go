package continuity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
)

// SigningNamespace is the namespace in which a party signs, as "ssh-keygen -Y sign -n" takes it.
const SigningNamespace = ledger.AuthorizationNamespace

// Authorization is a change that the parties can sign. Their signatures are kept for
// the run that meets this very change.
type Authorization struct {
	// ID names the change, and Message is what a party signs.
	ID, Message string
	// Text shows the change, safe for a terminal.
	Text string

	agent  *Agent
	change judgement
}

// Authorization returns the change that Diff shows, or says why there is none to sign.
func (a *Agent) Authorization(proposalID string) (*Authorization, error) {
	j, err := a.judgeNext(proposalID)
	switch {
	case err != nil:
		return nil, err
	case j.Change.Head == "":
		return nil, errors.New("the agent has no ledger, so there is no change to authorize; run \"supervisor identity init\"")
	case !j.Touches:
		return nil, errors.New("there is no change to authorize: the facets are as the ledger has them")
	case len(j.inputs.Parties) == 0:
		return nil, errors.New("the identity on record has no parties; own the change with \"supervisor identity transition\"")
	}
	return &Authorization{ID: j.Change.ID(), Message: j.Change.Message(), Text: j.statements(), agent: a, change: j}, nil
}

// Unsigned lists the parties whose signatures the change still lacks.
func (p *Authorization) Unsigned() []string { return p.change.unsigned() }

func (j judgement) party(name string) (receipt.Party, error) {
	i := slices.Index(j.inputs.Parties, name)
	if i < 0 {
		return receipt.Party{}, fmt.Errorf("%q is no party of the identity on record; use one of: %s", name, strings.Join(j.inputs.Parties, ", "))
	}
	party := j.prior.Settings.Parties[i]
	if party.Key == "" {
		return party, fmt.Errorf("the party %q has no key on record, so it can only get notice", name)
	}
	return party, nil
}

// Add checks and keeps a party's signature of Message.
func (p *Authorization) Add(name, signature string) error {
	j := p.change
	party, err := j.party(name)
	if err != nil {
		return err
	}
	if err := j.Change.SignedBy(party, signature); err != nil {
		return fmt.Errorf("this is not the signature of %q for change %.12s: %w; sign what --message prints now, with that party's key", name, j.inputs.ID, err)
	}
	j.signatures[name] = signature
	return ledger.WriteFile(p.agent.signaturePath(j.Change, name), []byte(signature))
}

// Sign is Add with a signature that ssh-keygen makes, since it knows
// passphrases, agents and hardware keys. It may ask at the terminal.
func (p *Authorization) Sign(ctx context.Context, name, keyFile string) error {
	if _, err := p.change.party(name); err != nil {
		return err
	}
	// With the message on its standard input, ssh-keygen would not ask for a passphrase.
	dir, err := os.MkdirTemp(p.agent.location.dir, "signing")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	message := filepath.Join(dir, "change")
	if err := os.WriteFile(message, []byte(p.Message), 0o600); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "ssh-keygen", "-q", "-Y", "sign", "-n", ledger.AuthorizationNamespace, "-f", keyFile, message)
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	if err := cmd.Run(); errors.Is(err, exec.ErrNotFound) {
		return errors.New("signing needs ssh-keygen; install openssh-client, or sign elsewhere and use --signature")
	} else if err != nil {
		return fmt.Errorf("ssh-keygen could not sign with %s; name the party's private key", keyFile)
	}
	signature, err := os.ReadFile(message + ".sig")
	if err != nil {
		return err
	}
	return p.Add(name, string(signature))
}
