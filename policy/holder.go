package policy

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/held"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// holder undoes in a policy what got looser from one version of the files to
// the version that a unit left. Whatever the user has changed since stays.
type holder struct {
	was, left, now *Policy
	caller         Caller
	held           []string
}

func (h *holder) note(format string, args ...any) {
	if words := text.Line(fmt.Sprintf(format, args...)); !slices.Contains(h.held, words) {
		h.held = append(h.held, words)
	}
}

func (h *holder) hold() {
	h.holdPaths()
	h.holdGrants()
	h.holdNetwork()
	h.holdChoices()
	h.holdLimits()
	h.holdIdentity()
}

// lacking returns the entries of one list that none of the others has.
func lacking[T any, K comparable](key func(T) K, all []T, others ...[]T) (lacked []T) {
	known := map[K]bool{}
	for _, entry := range slices.Concat(others...) {
		known[key(entry)] = true
	}
	for _, entry := range all {
		if !known[key(entry)] {
			known[key(entry)], lacked = true, append(lacked, entry)
		}
	}
	return lacked
}

func itself[T any](value T) T { return value }

func ruleKey(r Rule) Rule { return Rule{Pattern: r.Pattern, Unless: r.Unless, AnyCase: r.AnyCase} }

// protectKey tells a rule that follows git from one that does not.
func protectKey(r Rule) Rule {
	key := ruleKey(r)
	if r.Origin.Implicit() {
		key.Origin.Source = DefaultSource
	}
	return key
}

func (h *holder) holdPaths() {
	keep := func(verb string, now *[]Rule, lost []Rule) {
		for _, rule := range lost {
			if rule.Origin.Line > 0 {
				rule.Origin = Origin{Source: rule.Origin.String() + held.Origin, Agent: rule.Origin.Agent}
			}
			*now = append(*now, rule)
			h.note("%s %s", verb, rule.Pattern)
		}
	}
	was, left, now := h.was, h.left, h.now
	keep("hide", &now.Hide, lacking(ruleKey, was.Hide, left.Hide, now.Hide))
	lost := lacking(protectKey, was.Protect, left.Protect, now.Protect)
	keep("protect", &now.Protect, lost)
	now.Except = append(now.Except, lacking(ruleKey, was.Except, left.Except, now.Except)...)
	for _, canary := range lacking(itself, was.Canaries, left.Canaries, now.Canaries) {
		now.Canaries = append(now.Canaries, canary)
		h.note("the canary %s", cmp.Or(canary.Env, canary.File))
	}
	for _, call := range lacking(itself, was.Seccomp.Deny, left.Seccomp.Deny, now.Seccomp.Deny) {
		now.Seccomp.Deny = append(now.Seccomp.Deny, call)
		h.note("deny %s", call)
	}
	for _, secret := range lacking(itself, was.Secrets, left.Secrets, now.Secrets) {
		if _, err := os.Stat(secret.File); secret.Env == "" && err == nil {
			now.Secrets = append(now.Secrets, secret)
			h.note("redact %s", secret.File)
		}
	}
	for _, m := range lacking(mountKey, was.Mounts, left.Mounts, now.Mounts) {
		if !m.Writable && safefs.Within(now.Workspace, m.Target) {
			now.Mounts = append(now.Mounts, m)
			h.note("the read-only mount at %s", m.Target)
		}
	}
}

func mountKey(m Mount) Mount { return Mount{Source: m.Source, Target: m.Target, Writable: m.Writable} }

// credentialKey is all that a credential says, but for the lines that say it.
func credentialKey(c Credential) string {
	var hosts []Host
	for _, host := range c.Hosts {
		hosts = append(hosts, Host{Name: host.Name, Port: host.Port})
	}
	return fmt.Sprintf("%#v", Credential{Name: c.Name, Hosts: hosts, From: c.From, Env: c.Env, Allow: c.Allow})
}

// withhold takes out of a list what the unit's version added to it.
func withhold[T any, K comparable](h *holder, list func(*Policy) *[]T, key func(T) K, describe func(T) string) {
	gained := lacking(key, *list(h.left), *list(h.was))
	*list(h.now) = slices.DeleteFunc(slices.Clone(*list(h.now)), func(entry T) bool {
		words := describe(entry)
		withheld := words != "" && slices.ContainsFunc(gained, func(other T) bool { return key(other) == key(entry) })
		if withheld {
			h.note("no %s", words)
		}
		return withheld
	})
}

func (h *holder) holdGrants() {
	withhold(h, func(p *Policy) *[]Mount { return &p.Mounts }, mountKey, func(m Mount) string { return "mount of " + m.Source })
	withhold(h, func(p *Policy) *[]string { return &p.Devices }, itself, func(name string) string { return "device " + name })
	withhold(h, func(p *Policy) *[]string { return &p.Lifted }, itself, func(name string) string { return "unprotect " + name })
	withhold(h, func(p *Policy) *[]string { return &p.Seccomp.Allow }, itself, func(name string) string { return "system call " + name })
	withhold(h, func(p *Policy) *[]Rule { return &p.Expect }, ruleKey, func(r Rule) string { return "expect " + r.Pattern })
	withhold(h, func(p *Policy) *[]Secret { return &p.Secrets }, itself, func(s Secret) string {
		if s.Env == "" {
			return "" // It is only redacted.
		}
		return "secret " + s.Env
	})
	withhold(h, func(p *Policy) *[]Credential { return &p.Credentials }, credentialKey, func(c Credential) string { return "credential " + c.Name })
	h.now.Env = maps.Clone(h.now.Env)
	for _, name := range slices.Sorted(maps.Keys(h.left.Env)) {
		own, set := h.caller.lookupEnv(name)
		if set && h.now.Env[name] == own && h.left.Env[name] == own && h.was.Env[name] != own {
			delete(h.now.Env, name)
			h.note("no variable %s", name)
		}
	}
}

// restore puts a setting back if the unit's version made it looser, and says whether it did.
func restore[T any](h *holder, key string, field func(*Policy) *T, looser func(was, left T) bool) bool {
	was, left, now := *field(h.was), *field(h.left), field(h.now)
	if !looser(was, left) || !looser(was, *now) {
		return false
	}
	*now = was
	maps.DeleteFunc(h.now.Origins, func(set string, _ []Origin) bool { return set == key || strings.HasPrefix(set, key+".") })
	h.note("the earlier %s", key)
	return true
}

// ranked orders choices from the strictest.
func ranked[T comparable](order ...T) func(was, left T) bool {
	return func(was, left T) bool { return slices.Index(order, left) > slices.Index(order, was) }
}

func (h *holder) holdNetwork() {
	hostKey := func(host Host) Host { return Host{Name: host.Name, Port: host.Port} }
	if h.was.Network.Mode != HostNetwork {
		withhold(h, func(p *Policy) *[]Host { return &p.Network.Allow }, hostKey, func(host Host) string { return "host " + host.Name })
		withhold(h, func(p *Policy) *[]Download { return &p.Network.Downloads }, Download.String, func(d Download) string { return "downloads from " + d.Host })
		restore(h, "network.ask", func(p *Policy) *bool { return &p.Network.Ask }, ranked(false, true))
	}
	h.holdPorts()
	restore(h, "network.routes", func(p *Policy) *[]Route { return &p.Network.Routes }, func(was, left []Route) bool {
		return len(lacking(itself, left, was)) > 0
	})
	shared := h.now.Network.Mode == HostNetwork
	if restore(h, "network.mode", func(p *Policy) *NetworkMode { return &p.Network.Mode }, ranked(NoNetwork, ProxyNetwork, HostNetwork)) && shared {
		h.now.Network.Allow, h.now.Network.Downloads = h.was.Network.Allow, h.was.Network.Downloads
	}
}

// holdPorts withholds a port of the host that the unit's version added, or led elsewhere.
func (h *holder) holdPorts() {
	was, left, now := h.was.Network.Ports(), h.left.Network.Ports(), h.now.Network.Ports()
	h.now.Network.Publish = slices.DeleteFunc(slices.Clone(h.now.Network.Publish), func(port uint16) bool {
		gained := now[port] == left[port] && left[port] != was[port]
		if gained {
			h.note("no port %s", h.now.Network.pairOf(port))
		}
		return gained
	})
}

func (h *holder) holdChoices() {
	restore(h, "mode", func(p *Policy) *Mode { return &p.Mode }, ranked(Staged, Direct))
	restore(h, "guard", func(p *Policy) *Guard { return &p.Guard }, ranked(BrokerGuard, WritesGuard, MountsGuard))
	restore(h, "git.follow", func(p *Policy) *Follow { return &p.Follow }, ranked(FollowNone, FollowDefaults, FollowAll))
	restore(h, "git.remote", func(p *Policy) *Remote { return &p.Remote }, ranked(RemoteNone, RemoteFetch, RemotePush))
	restore(h, "git.branches", func(p *Policy) *[]string { return &p.Branches }, func(was, left []string) bool {
		return len(lacking(itself, left, was)) > 0 || len(was) > 0 && len(left) == 0
	})
	restore(h, "git.sign", func(p *Policy) *bool { return &p.Sign }, ranked(false, true))
	restore(h, "protection of .git", func(p *Policy) *bool { return &p.Git }, ranked(true, false))
	restore(h, "stop_on_leak", func(p *Policy) *bool { return &p.StopOnLeak }, ranked(true, false))
	restore(h, "image", func(p *Policy) *string { return &p.Image }, func(was, left string) bool { return left != was })
	if restore(h, "services", func(p *Policy) *[]Service { return &p.Services }, widerServices) {
		// A run checks that none of the files which they came from is hidden by now.
		h.now.Compose = slices.Concat(h.now.Compose, h.was.Compose)
	}
	// A preset brings a login.
	restore(h, "preset", func(p *Policy) *string { return &p.Preset }, func(was, left string) bool { return left != was && left != "" })
	restore(h, "undo", func(p *Policy) *Undo { return &p.Undo }, func(was, left Undo) bool { return left != was && !was.Disabled })
}

// above says whether a limit has risen. Zero is none.
func above[T int64 | float64 | time.Duration](was, left T) bool {
	return was != 0 && (left == 0 || left > was)
}

func (h *holder) holdLimits() {
	restore(h, "limits.memory", func(p *Policy) *int64 { return &p.Limits.Memory }, above)
	restore(h, "limits.cpus", func(p *Policy) *float64 { return &p.Limits.CPUs }, above)
	restore(h, "limits.pids", func(p *Policy) *int64 { return &p.Limits.Pids }, above)
	restore(h, "limits.timeout", func(p *Policy) *time.Duration { return &p.Limits.Timeout }, above)
	restore(h, "limits.tokens", func(p *Policy) *int64 { return &p.Limits.Tokens }, above)
}

func (h *holder) holdIdentity() {
	facets := func(id Identity) []string {
		return slices.Concat(id.Values, id.Goals, id.Commitments, id.Policies, id.Capabilities, id.Architecture)
	}
	restore(h, "identity", func(p *Policy) *Identity { return &p.Identity }, func(was, left Identity) bool {
		return was.Agent != left.Agent || was.Halt && !left.Halt || left.Ephemeral && !was.Ephemeral || !reflect.DeepEqual(was.Parties, left.Parties) ||
			len(lacking(itself, left.Memory, was.Memory)) > 0 || was.Declared && len(lacking(itself, facets(was), facets(left))) > 0
	})
}
