package continuity

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/supervisor/identity/ledger"
	"agent-supervisor/supervisor/identity/receipt"
)

// Signable says why there is nothing for a party to sign, if so.
func (j Judgement) Signable() error {
	switch {
	case j.Change.Head == "":
		return errors.New("the agent has no ledger, so there is no change to authorize; run \"supervisor identity init\"")
	case !j.Touches:
		return errors.New("there is no change to authorize: the facets are as the ledger has them")
	case len(j.inputs.Parties) == 0:
		return errors.New("the identity on record has no parties; own the change with \"supervisor identity transition\"")
	}
	return nil
}

func (j Judgement) party(name string) (receipt.Party, error) {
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

// Authorize keeps a party's signature of a signable change, in j and for the
// run that meets this very change.
func (a *Agent) Authorize(j Judgement, name, signature string) error {
	party, err := j.party(name)
	if err != nil {
		return err
	}
	if err := j.Change.SignedBy(party, signature); err != nil {
		return fmt.Errorf("this is not the signature of %q for change %.12s: %w; sign what --message prints now, with that party's key", name, j.inputs.ID, err)
	}
	j.signatures[name] = signature
	return ledger.WriteFile(a.signaturePath(j.Change, name), []byte(signature))
}

// AuthorizeWithKey leaves the signing to ssh-keygen, which knows passphrases,
// agents and hardware keys.
func (a *Agent) AuthorizeWithKey(j Judgement, name, keyFile string) error {
	if _, err := j.party(name); err != nil {
		return err
	}
	// With the message on its standard input, ssh-keygen would not ask for a passphrase.
	dir, err := os.MkdirTemp(a.home.dir, "signing")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	message := filepath.Join(dir, "change")
	if err := os.WriteFile(message, []byte(j.Change.Message()), 0o600); err != nil {
		return err
	}
	cmd := exec.Command("ssh-keygen", "-q", "-Y", "sign", "-n", ledger.AuthorizationNamespace, "-f", keyFile, message)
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
	return a.Authorize(j, name, string(signature))
}
