package pod

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/policy"
)

// The keys of the pod's Secret that are for the warden alone.
const (
	// LoginsKey has an address with its login on each line, as ~/.git-credentials does. It is the submitter's variable too.
	LoginsKey = "SUPERVISOR_GIT_LOGINS"
	// AuthoritiesKey has certificates in PEM, which vouch for APIs and git servers.
	AuthoritiesKey = "ca.crt"
)

// Forge is a ready-made credential that needs only variables and the repository's remotes.
type Forge struct {
	// Public is its usual server, and Servers are the variables that name another.
	Public  string
	Servers []string
	// Tokens are the variables with its token, the best first. Private take their place for a company's own server.
	Tokens, Private []string
}

// ForgeOf fails for any other credential.
func ForgeOf(c policy.Credential) (Forge, bool) {
	switch {
	case !c.ReadyMade():
	case c.Name == "github":
		return Forge{"github.com", []string{"GH_HOST"}, []string{"GH_TOKEN", "GITHUB_TOKEN"}, []string{"GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"}}, true
	case c.Name == "gitlab":
		return Forge{"gitlab.com", []string{"GITLAB_HOST", "GITLAB_URI", "GL_HOST"}, []string{"GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "OAUTH_TOKEN"}, nil}, true
	}
	return Forge{}, false
}

// CredentialKeys lists the keys that may have a credential's value.
func CredentialKeys(c policy.Credential) []string {
	if forge, ok := ForgeOf(c); ok && !c.From.IsSet() {
		return slices.Concat(forge.Tokens, forge.Private)
	}
	// With its dot, this is the name of no variable that a unit could be given.
	return []string{cmp.Or(c.From.Env, "credential."+c.Name)}
}

// IsHTTPS says whether an address is one that a warden's git can reach.
func IsHTTPS(address string) bool {
	u, err := url.Parse(address)
	return err == nil && strings.HasPrefix(address, "https://") && u.Host != "" && !strings.ContainsAny(address, " ?#")
}

// ParseLogins reads the value of LoginsKey. Its error quotes none of it.
func ParseLogins(text string) (logins []*url.URL, err error) {
	for i, line := range strings.Fields(text) {
		u, _ := url.Parse(line)
		if !IsHTTPS(line) || u.User == nil {
			return nil, fmt.Errorf("entry %d of %s is not https://USER:PASSWORD@HOST; write special characters as %%XX", i+1, LoginsKey)
		}
		logins = append(logins, u)
	}
	return logins, nil
}
