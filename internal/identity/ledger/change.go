package ledger

import (
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"

	"agent-supervisor/internal/identity/receipt"
)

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
