package preset

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/policy"
)

const secretRemedy = "to pass that, put it in a variable and add --secret NAME"

// unitsOwn are the variables that describe the host, and that a unit has values of its own for.
var unitsOwn = strings.Fields(`HOME PATH PWD USER TMPDIR HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NODE_EXTRA_CA_CERTS SSL_CERT_FILE`)

// admitsValue says whether a text setting of the user's may stay.
func (v *vetter) admitsValue(path []string, value string) bool {
	key := path[len(path)-1]
	isVariable := slices.ContainsFunc(path[max(len(path)-2, 0):], func(name string) bool { return slices.Contains(known().VariableTables, name) })
	switch {
	case isVariable && (slices.Contains(unitsOwn, strings.ToUpper(key)) && path[0] == "env" || key == v.agent.HomeEnv):
		return false
	case v.asked(value) || credential.References(value) != nil:
	case credential.InSetting(key, value), v.anyUnasked(credential.InURLs(value)), isVariable && credential.InVariable(key, value):
		remedy := secretRemedy
		if slices.Contains(v.agent.KeyVariables(), key) {
			remedy = "export it on the host, and the supervisor adds it to each request"
		}
		v.notef("%s in %s is left out: it is a credential; %s", strings.Join(path, "."), v.short(v.file), remedy)
		return false
	case isVariable && slices.Contains(known().Clouds, key) && value != "0" && value != "":
		v.noteCloud(key + " in " + v.short(v.file))
	case strings.HasSuffix(strings.ToLower(strings.ReplaceAll(key, "_", "")), "baseurl"):
		return v.admitsEndpoint(path, value)
	}
	return true
}

// admitsEndpoint keeps an endpoint of the user's, so that their code goes to no other, unless a route leads to the same.
func (v *vetter) admitsEndpoint(path []string, endpoint string) bool {
	key := path[len(path)-1]
	if slices.ContainsFunc(v.site.Policy.Network.Routes, func(r policy.Route) bool { return strings.EqualFold(r.URLEnv, key) && leadsTo(r, endpoint) }) {
		return false
	}
	served := slices.ContainsFunc(v.site.Policy.Network.Routes, func(r policy.Route) bool { return r.OfPreset && leadsTo(r, endpoint) })
	if host, ok := v.reaches(endpoint); !ok && !served {
		v.notef("%s in %s names %s, which the unit cannot reach; make it the upstream of a route, or a credential's host, in a workload file", strings.Join(path, "."), v.short(v.file), host)
	}
	return true
}

func leadsTo(r policy.Route, endpoint string) bool {
	return strings.TrimRight(r.Upstream, "/") == strings.TrimRight(endpoint, "/")
}

// addVariables sets the agent's own, passes on the caller's that choose a model, and speaks of those that choose a service.
func (p *planner) addVariables() error {
	for name, value := range p.agent.Env {
		if strings.HasPrefix(value, "~/") {
			_, value = p.place(value)
		}
		p.Env[name] = value
	}
	for _, route := range p.site.Policy.Network.Routes {
		if endpoint := p.site.Getenv(p.agent.ProviderEnv); endpoint != "" && p.hasKey() && !leadsTo(route, endpoint) {
			return fmt.Errorf("your %s is not where the route %q would send your key, %s; set the route's upstream in a workload file", p.agent.ProviderEnv, route.Name, route.Upstream)
		}
		if endpoint := p.site.Getenv(route.URLEnv); endpoint != "" && !leadsTo(route, endpoint) {
			p.notef("your %s does not reach the unit, whose route %q leads to %s; to change that, set the route's upstream in a workload file", route.URLEnv, route.Name, route.Upstream)
		}
	}
	for _, name := range p.agent.Clouds {
		if value := p.site.Getenv(name); value != "" && value != "0" && !p.passes(name) {
			p.noteCloud("your " + name)
		}
	}
	for _, name := range p.agent.Inherited {
		if value, ok := p.site.Caller.LookupEnv(name); ok {
			p.Env[name] = value
		}
	}
	return nil
}

func (p *planner) noteCloud(what string) {
	if len(p.site.Policy.Secrets)+len(p.site.Policy.Credentials) == 0 {
		p.notef("%s chooses a cloud's service, which the preset does not set up; pass its variables with --env, and put its host and key under \"credentials\" in a workload file", what)
	}
}

// asked says whether text holds the value of a secret that the workload gives the unit anyway.
func (p *planner) asked(text string) bool {
	return slices.ContainsFunc(p.site.Policy.Secrets, func(source policy.Secret) bool {
		secret, err := secrets.Read(source, p.site.Caller.LookupEnv)
		return err == nil && secret.Value != "" && strings.Contains(text, secret.Value)
	})
}

func (p *planner) anyUnasked(credentials []string) bool {
	return slices.ContainsFunc(credentials, func(text string) bool { return !p.asked(text) })
}

// holdsCredential judges a command line, one of its words or a permission rule.
func (p *planner) holdsCredential(text string) bool { return p.anyUnasked(credential.InCommand(text)) }

// passes says whether the unit gets a variable.
func (p *planner) passes(name string) bool {
	return p.isGiven(name) || slices.Contains(unitsOwn, name) ||
		slices.ContainsFunc(p.site.Policy.Network.Routes, func(r policy.Route) bool { return r.KeyEnv == name })
}

// isGiven says whether the workload itself gives the unit a variable.
func (p *planner) isGiven(name string) bool {
	_, set := p.site.Policy.Env[name]
	return set || slices.ContainsFunc(p.site.Policy.Secrets, func(s policy.Secret) bool { return s.Env == name })
}

// missingVariables lists those that a server reads, and that the caller has but the unit has not.
func (p *planner) missingVariables(server table) []string {
	names := slices.Concat(texts(server["env_vars"]), texts(server["bearer_token_env_var"]))
	whole, _ := json.Marshal(server) // What cannot be written holds no reference.
	names = append(names, credential.References(string(whole))...)
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		_, set := p.site.Caller.LookupEnv(name)
		return !set || p.passes(name)
	})
}

var loopback = []string{"localhost", "127.0.0.1", "::1"}

func isLoopback(address string) bool {
	u, err := url.Parse(address)
	return err == nil && slices.Contains(loopback, strings.ToLower(u.Hostname()))
}

// reaches says whether the allow list has the host of an address, and gives it as that list takes it.
func (p *planner) reaches(address string) (host string, ok bool) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || strings.Contains(u.Host, "$") || p.site.Policy.Network.Mode == policy.HostNetwork {
		return "", true
	}
	name, port := strings.ToLower(u.Hostname()), cmp.Or(u.Port(), map[string]string{"http": "80"}[u.Scheme], "443")
	web := port == "80" || port == "443"
	host = name
	if !web {
		host = net.JoinHostPort(name, port)
	}
	// The preset's own entries lead only to its services.
	open := slices.DeleteFunc(slices.Clone(p.site.Policy.Network.Allow), func(h policy.Host) bool { return h.Origin.Implicit() })
	for _, c := range p.site.Policy.Credentials {
		open = append(open, c.Hosts...)
	}
	return host, slices.ContainsFunc(open, func(h policy.Host) bool {
		suffix, wild := strings.CutPrefix(h.Name, "*")
		named := h.Name == name || wild && strings.HasSuffix(name, suffix) || slices.Contains(loopback, h.Name) && slices.Contains(loopback, name)
		return named && (h.Port == 0 && web || strconv.Itoa(int(h.Port)) == port)
	})
}
