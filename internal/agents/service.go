package agents

import "slices"

// Service is a vendor's API that an agent reaches by its real name, through the gateway.
// Of two that a unit could have at one host, it gets the first.
type Service struct {
	// Route, if set, is the preset's route that it stands for. A workload that changes the route gets a local URL instead.
	Route string
	// Entry, if set, is the host on the preset's allow list without which it is closed.
	Entry string
	// Argument, if set, is a word that the unit's command must have.
	Argument string

	Hosts []string
	// Model says that a request there is the agent's turn.
	Model bool
	// Calls are all that may pass, each a method and a path, parted by white space.
	Calls string
	// Declined are the calls that the agent makes by itself and does well without. Their refusal is no finding.
	Declined string

	// Variables and Logins hold the credentials that it takes.
	Variables []Variable
	Logins    []Login

	// Token and Revoke are the paths of the OAuth endpoints for the first of its logins.
	Token, Revoke string
	// Mint, if set, is how a sign-in ends that yields an API key.
	Mint *Mint
}

// Variable is one of the unit's that holds the dummy of a key of the caller's.
type Variable struct {
	Name string
	// Or are the caller's variables that the agent would fall back on.
	Or []string
	// HostEnv are the caller's variables that, unless they name Host, show that the key is another server's.
	HostEnv []string
	Host    string
}

// Sources lists the caller's variables that the key may come from, the best first.
func (v Variable) Sources() []string { return append([]string{v.Name}, v.Or...) }

// Login is a set of tokens that an agent gets in a unit, and that the supervisor keeps for it.
type Login struct {
	Name string
	// File is where the agent saves it: one of the preset's LoginFiles, or a settings file.
	File string
	// Access, Refresh and Identity are the dotted keys of its tokens in that file.
	Access, Refresh, Identity string
	// Env is the variable in which later units get it, if there is no file.
	Env string
}

// Mint is a call that makes an API key with a login's token.
type Mint struct {
	Path string
	// Field has the key in the reply.
	Field string
	Login Login
}

// Organization says where an agent fetches the settings that its user's organization manages.
type Organization struct {
	// Route is the preset's route with which it does.
	Route string
	URL   string
	// Headers has, by the name of a variable or login, the header for its token. Bearer has more for an Authorization header.
	Headers, Bearer map[string]string
	// Client is the agent's OAuth client, for a login that has expired.
	Client string
	// Rules are the settings that hold path rules, and Silencers those that turn the preset's hooks off.
	Rules, Silencers []string
}

// KeyVariables lists the caller's variables that the preset takes keys from, and those that say whose they are.
func (a Agent) KeyVariables() []string {
	var names []string
	for _, s := range a.Services {
		for _, v := range s.Variables {
			names = slices.Concat(names, v.Sources(), v.HostEnv)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Logins lists those of all its services.
func (a Agent) Logins() []Login {
	var logins []Login
	for _, s := range a.Services {
		for _, l := range s.Logins {
			if !slices.Contains(logins, l) {
				logins = append(logins, l)
			}
		}
	}
	return logins
}
