package job

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/policy"
)

// maxSecret is the most that Kubernetes keeps in one.
const maxSecret = 1 << 20

// SecretNames lists the keys that the pod looks for in its Secret.
func (w *Workload) SecretNames() []string {
	names := w.variables()
	for _, c := range w.Policy.Credentials {
		names = append(names, pod.CredentialKeys(c)[0])
	}
	if w.Policy.Remote != policy.RemoteNone {
		names = append(names, pod.LoginsKey)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// variables lists those of the caller that go as they are, if they are set.
func (w *Workload) variables() []string {
	agent := agents.Named(w.Policy.Preset)
	names := agent.KeyVariables()
	if agent.ProviderEnv != "" {
		names = append(names, agent.ProviderEnv)
	}
	for _, s := range w.Policy.Secrets {
		names = append(names, s.Env)
	}
	for _, route := range w.Policy.Network.Routes {
		names = append(names, route.KeyEnv)
	}
	// These may have been taken from the caller, in which case the order has only their names.
	for name, value := range w.Policy.Env {
		if own, set := w.Caller.LookupEnv(name); set && own == value {
			names = append(names, name)
		}
	}
	return names
}

// SecretValues reads the Secret's content here.
func (w *Workload) SecretValues(ctx context.Context, say func(string)) (map[string][]byte, error) {
	values := map[string][]byte{}
	for _, name := range w.variables() {
		if value, set := w.Caller.LookupEnv(name); set {
			values[name] = []byte(value)
		}
	}
	for _, source := range w.Policy.Secrets {
		secret, err := secrets.Read(source, w.Caller.LookupEnv)
		if err != nil {
			return nil, err
		}
		values[source.Env] = []byte(secret.Value)
	}
	for _, c := range w.Policy.Credentials {
		if err := w.addCredential(ctx, c, values, say); err != nil {
			return nil, fmt.Errorf("credential %s: %w", c.Name, err)
		}
	}
	logins, err := w.logins(ctx, say)
	if err != nil {
		return nil, err
	}
	if logins != "" {
		values[pod.LoginsKey] = []byte(logins)
	}
	if authorities := w.authorities(say); len(authorities) > 0 {
		values[pod.AuthoritiesKey] = authorities
	}
	return values, nil
}

func (w *Workload) addCredential(ctx context.Context, c policy.Credential, values map[string][]byte, say func(string)) error {
	if forge, ok := pod.ForgeOf(c); ok {
		server, err := w.addServer(forge, values)
		if err != nil {
			return err
		}
		if !c.From.IsSet() {
			if c.From.Env, err = w.tokenFor(forge, server); err != nil {
				return err
			}
		}
	}
	host := keys.Host{LookupEnv: w.Caller.LookupEnv, Writable: []string{w.Policy.Workspace}}
	value, err := keys.New(c.Name, "", c.From, host).Value(ctx)
	if failure, ok := errors.AsType[*program.Failure](err); ok && failure.Said != "" {
		return fmt.Errorf("%w: %s", err, failure.Said)
	} else if err != nil {
		return err
	}
	if c.From.Env == "" {
		say(fmt.Sprintf("the credential %s is read once, here, so it must last as long as the job", c.Name))
	}
	values[pod.CredentialKeys(c)[0]] = []byte(value)
	return nil
}

// addServer returns the forge's server as the pod will find it: in a remote's address, and with none of the caller's files.
func (w *Workload) addServer(forge pod.Forge, values map[string][]byte) (string, error) {
	known := []string{forge.Public}
	if name := w.firstSet(forge.Servers); name != "" {
		server := w.user().Getenv(name)
		values[name], known = []byte(server), append(known, hostOf(server))
	}
	for _, r := range w.remotes {
		for _, address := range []string{r.fetch, r.written, r.push} {
			if r.top && slices.Contains(known, hostOf(address)) {
				return hostOf(address), nil
			}
		}
	}
	return "", fmt.Errorf("no remote of yours is on %s; name another server in %s, since a pod has no settings of gh, glab or ssh", strings.Join(known, " or "), forge.Servers[0])
}

// tokenFor names the caller's variable that has the token for a server.
func (w *Workload) tokenFor(forge pod.Forge, server string) (string, error) {
	variables := forge.Tokens
	if forge.Private != nil && server != forge.Public && !strings.HasSuffix(server, ".ghe.com") {
		variables = forge.Private
	}
	if name := w.firstSet(variables); name != "" {
		return name, nil
	}
	return "", fmt.Errorf("a login that is stored here is not sent to a cluster; export %s with a token for %s", variables[0], server)
}

func (w *Workload) firstSet(variables []string) string {
	if i := slices.IndexFunc(variables, func(name string) bool { return w.user().Getenv(name) != "" }); i >= 0 {
		return variables[i]
	}
	return ""
}

// authorities returns the certificates that the caller's settings name, and not the keys that such files may hold too.
func (w *Workload) authorities(say func(string)) (all []byte) {
	p := w.Policy
	if len(p.Credentials) == 0 && len(p.Network.Routes) == 0 && p.Preset == "" && p.Remote == policy.RemoteNone {
		return nil
	}
	files := map[string]bool{}
	for _, variable := range []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"} {
		files[w.user().Getenv(variable)] = true
	}
	for _, r := range w.remotes {
		for _, s := range r.settings {
			if s.Name() == "http.sslcainfo" {
				files[w.user().Expand(s.Value)] = true
			}
		}
	}
	delete(files, "")
	seen := map[string]bool{}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		content, err := safefs.ReadFile(file, maxSecret)
		if err != nil {
			say(fmt.Sprintf("the pod does not get the authorities in %s: %v", file, safefs.Cause(err)))
		}
		for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				all = append(all, pem.EncodeToMemory(block)...)
			}
		}
	}
	return all
}
