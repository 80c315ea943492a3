package policy

import (
	"cmp"
	"io/fs"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// lister finds the uses in a resolved policy, so that it sees them however they got there.
type lister struct {
	*Policy
	caller Caller
	uses   []use
}

// uses lists all that a policy gives a unit and that needs trust.
func (p *Policy) uses(c Caller) []use {
	l := lister{Policy: p, caller: c}
	l.workspace()
	l.lifted()
	return append(l.uses, p.grants(c)...)
}

// grants lists the uses that add to a default, and so can be found in a part of a policy too.
func (p *Policy) grants(c Caller) []use {
	l := lister{Policy: p, caller: c}
	for _, list := range []func(){l.choices, l.guard, l.mounts, l.variables, l.network, l.credentials, l.services, l.identity} {
		list()
	}
	return l.uses
}

func (l *lister) add(u use) { l.uses = append(l.uses, u) }

// has notes the values that are not empty.
func (l *lister) has(key string, from Origin, values ...string) {
	for _, value := range values {
		if value != "" {
			l.add(useOf(key, value, from))
		}
	}
}

func (l *lister) hasIf(holds bool, key string, value string) {
	if holds {
		l.has(key, Origin{}, value)
	}
}

// wrote notes the values of a key that leaves no trace in a policy.
func (l *lister) wrote(key string, but ...string) {
	for _, w := range l.spec.written(key) {
		if !slices.Contains(but, w.text) {
			l.has(key, w.at, w.text)
		}
	}
}

// workspace counts the current directory too, or "cd" would get round the bound.
func (l *lister) workspace() {
	u := useOf("workspace", l.Workspace, builder{Policy: l.Policy, caller: l.caller}.workspaceOrigin())
	u.usual = u.from == currentDirectory
	l.add(u)
}

func (b builder) workspaceOrigin() Origin {
	from := b.originOf("workspace", "")
	if from == byProgram && safefs.Within(b.Workspace, safefs.Trace(b.caller.Dir).Path) {
		return currentDirectory
	}
	return from
}

// lifted goes by the default protections that are missing.
func (l *lister) lifted() {
	kept := make(map[string]bool, len(l.Protect))
	kept[gitDefault] = l.Git
	for _, rule := range l.Protect {
		kept[rule.Pattern] = kept[rule.Pattern] || rule.Unless == ""
	}
	for _, pattern := range slices.Concat(defaults(), fileNames) {
		l.hasIf(!kept[pattern], "unprotect", pattern)
	}
	for _, rule := range l.Except {
		l.hasIf(!slices.ContainsFunc(agents.All(), func(a agents.Agent) bool { return a.Worktrees == rule.Pattern }), "unprotect", rule.Pattern)
	}
	l.has("unprotect", Origin{}, l.Lifted...)
}

func (l *lister) choices() {
	l.has("extends", l.presetOrigin(), l.Preset)
	l.hasIf(l.Image != HostImage, "image", l.Image)
	for _, rule := range l.Expect {
		if !rule.Origin.isPreset() {
			l.has("expect", rule.Origin, rule.Pattern)
		}
	}
	l.wrote("stop_on_leak", "true")
	l.hasIf(l.Remote != RemoteNone, "git.remote", string(l.Remote))
	l.has("git.branches", Origin{}, l.Branches...)
	l.hasIf(l.Sign, "git.sign", "true")
}

func (l *lister) presetOrigin() Origin {
	if from := l.originOf("extends", ""); from != byProgram || l.spec == nil {
		return from
	}
	return Origin{Source: "the command line"}
}

// fileless are the refused system calls that are known to reach no file and no network.
const fileless = "perf_event_open userfaultfd modify_ldt process_madvise migrate_pages move_pages adjtimex clock_adjtime add_key request_key keyctl ptrace"

// guard has what weakens the path rules, or undo.
func (l *lister) guard() {
	l.hasIf(l.Guard != BrokerGuard, "guard", string(l.Guard))
	if l.Follow == FollowAll {
		l.add(useOf("git.follow", string(l.Follow), Origin{}).or("protect", anything))
	}
	for _, call := range l.Seccomp.Allow {
		u := useOf("seccomp.allow", call, Origin{})
		switch {
		case strings.HasPrefix(call, "socket"): // Some kinds of socket leave the unit's network.
			u = u.or("network.allow", anything)
		case !slices.Contains(strings.Fields(fileless), call):
			u = u.or("hide", anything).or("protect", anything)
		}
		l.add(u)
	}
	l.hasIf(l.Undo.Disabled, "undo.disabled", "true")
	// With too little room or time, undo is as good as off.
	room := func(key, value string, scant bool) {
		if u := useOf(key, value, Origin{}); scant {
			l.add(u.or("undo.disabled", "true"))
		} else {
			l.add(u)
		}
	}
	if l.Undo.Size != 0 {
		room("undo.size", spellSize(l.Undo.Size), l.Undo.Size < DefaultUndoSize)
	}
	if l.Undo.Age != 0 {
		room("undo.age", l.Undo.Age.String(), l.Undo.Age < DefaultUndoAge)
	}
}

func (l *lister) mounts() {
	for _, m := range l.Mounts {
		l.mount(m)
	}
	for _, device := range l.Devices {
		u := useOf("devices", device, Origin{})
		// No path rule guards the files on a disk.
		if info, err := os.Stat(device); err != nil || info.Mode()&fs.ModeCharDevice == 0 {
			u = u.or("hide", anything).or("protect", anything).or("mounts", spellMount(device, true)).or("mounts.source", device)
		}
		l.add(u)
	}
}

func (l *lister) mount(m Mount) {
	u := useOf("mounts", spellMount(m.Source, m.Writable), m.Origin)
	// What listens on a socket may lead anywhere.
	if info, err := os.Stat(m.Source); err == nil && info.Mode()&fs.ModeSocket != 0 {
		u = u.or("mounts.source", m.Source).or("network.allow", anything)
	}
	l.add(u)
	l.has("mounts.source", m.Origin, m.Source)
	l.has("mounts.target", m.Origin, m.Target)
	if m.Writable {
		l.has("mounts.writable", m.Origin, "true")
	}
}

func (l *lister) variables() {
	var specs map[envName]envValue
	if l.spec != nil {
		specs = l.spec.Env
	}
	for name, from := range l.passed(l.Env, specs) {
		l.add(useOf("env", name, from).or("secrets.env", name).or("secrets", name))
	}
	for _, s := range l.Secrets {
		if s.File == "" {
			from := l.originOf("secrets.env", s.Env)
			l.add(useOf("secrets", s.Env, from).or("secrets.env", s.Env).or("env", s.Env))
			l.has("secrets.env", from, s.Env)
			continue
		}
		u := useOf("secrets", s.File, l.originOf("secrets.file", s.File)).or("secrets.file", s.File)
		// With no variable, the file is only redacted.
		if s.Env != "" && !safefs.Within(l.Workspace, s.File) {
			u = u.or("mounts", spellMount(s.File, false)).or("mounts.source", s.File)
		}
		l.add(u)
		l.has("secrets.file", u.from, s.File)
		l.has("secrets.env", Origin{}, s.Env)
	}
}

// passed yields the variables that have the caller's value, and that no file or flag spelt out.
func (l *lister) passed(env map[string]string, specs map[envName]envValue) iter.Seq2[string, Origin] {
	return func(yield func(string, Origin) bool) {
		for _, name := range slices.Sorted(maps.Keys(env)) {
			s := specs[envName(name)]
			own, set := l.caller.lookupEnv(name)
			spells := func(s envValue) bool { return s.isSet() && !s.inherit && string(s.value) == env[name] }
			spelt := spells(s) || slices.ContainsFunc(l.Managed.all(), func(m *layer) bool { return spells(m.require.Env[envName(name)]) })
			if (s.inherit || set && own == env[name]) && !spelt && !yield(name, cmp.Or(s.at, byProgram)) {
				return
			}
		}
	}
}

// network leaves out a preset's own hosts and routes. They only open its vendor's services, and come with "extends".
func (l *lister) network() {
	n := l.Network
	if u := useOf("network.mode", string(n.Mode), Origin{}); n.Mode == HostNetwork {
		l.add(u.or("network.allow", anything).or("network.publish", anything))
	} else if n.Mode != NoNetwork && n.Mode != "" {
		l.add(u)
	}
	for _, host := range n.Allow {
		if !host.Origin.Implicit() {
			l.has("network.allow", host.Origin, host.String())
		}
	}
	for _, d := range n.Downloads {
		l.has("network.allow", d.Origin, d.String())
	}
	l.wrote("network.disallow")
	l.hasIf(n.Ask, "network.ask", "true")
	for _, port := range n.Publish {
		l.has("network.publish", Origin{}, n.pairOf(port))
	}
	for _, route := range n.Routes {
		if route.OfPreset {
			continue
		}
		from := l.originOf("network.routes", route.Upstream)
		u := useOf("network.routes", route.Name, from)
		// A route with any other key than a model's is a credential by another name.
		if route.KeyEnv != "" && !slices.Contains((&Policy{Preset: l.Preset}).modelKeys(), route.KeyEnv) {
			u = u.or("network.routes.key_env", route.KeyEnv).or("network.routes.upstream", route.Upstream).or("credentials", anything)
		}
		l.add(u)
		l.has("network.routes.upstream", from, route.Upstream)
		l.has("network.routes.url_env", from, route.URLEnv)
		l.has("network.routes.key_env", from, route.KeyEnv)
		l.has("network.routes.header", from, route.Header)
	}
}

func (l *lister) credentials() {
	for _, c := range l.Credentials {
		name := c.Name
		// A name that the administrator knows must not stand for something else.
		if slices.Contains(ReadyMadeCredentials(), name) && (!c.ReadyMade() || len(c.Allow) > 0) {
			name += " (with hosts or calls of its own)"
		}
		l.has("credentials", c.Origin, name)
		for _, host := range c.Hosts {
			host.Port = cmp.Or(host.Port, 443)
			l.has("credentials.hosts", host.Origin, host.String())
		}
		for _, call := range c.Allow {
			l.has("credentials.allow", c.Origin, call.String())
		}
		l.has("credentials.env", c.Origin, c.Env)
		l.has("credentials.from.env", c.Origin, c.From.Env)
		l.has("credentials.from.file", c.Origin, c.From.File)
		l.has("credentials.from.command", c.Origin, text.Command(c.From.Command))
		l.hasIf(c.From.Lifetime != 0, "credentials.from.lifetime", c.From.Lifetime.String())
	}
}

func (l *lister) services() {
	for _, file := range l.Compose[:min(1, len(l.Compose))] {
		l.has("compose", Origin{}, file.Path)
	}
	for _, s := range l.Services {
		l.has("services", s.Origin, s.Name)
		if s.Image != HostImage {
			l.add(useOf("services.image", s.Image, s.Origin).or("image", s.Image))
		}
		if l.spec != nil {
			for name, from := range l.passed(s.Env, l.spec.Services[serviceName(s.Name)].Env) {
				// A Compose file spells its variables out, or takes them from the unit's.
				if from != byProgram {
					l.add(useOf("services.env", name, from).or("env", name).or("secrets.env", name).or("secrets", name))
				}
			}
		}
		for _, view := range s.Views {
			if !safefs.Within(l.Workspace, safefs.Trace(view.Source).Path) {
				l.mount(view)
			}
		}
	}
}

func (l *lister) identity() {
	id := l.Identity
	l.has("identity.agent", Origin{}, id.Agent)
	l.has("identity.memory", Origin{}, id.Memory...)
	l.wrote("identity.on_altering")
	l.hasIf(id.Ephemeral, "identity.ephemeral", "true")
	for _, party := range id.Parties {
		from := l.originOf("identity.parties.name", party.Name)
		l.has("identity.parties", from, party.Name)
		l.has("identity.parties.name", from, party.Name)
		l.has("identity.parties.key", from, party.Key)
		l.has("identity.parties.notify.file", from, party.Notify.File)
		l.has("identity.parties.notify.command", from, text.Command(party.Notify.Command))
		l.has("identity.parties.notify.webhook", from, party.Notify.Webhook)
		l.has("identity.parties.notify.secret_env", from, party.Notify.SecretEnv)
	}
}
